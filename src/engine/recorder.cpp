#include "engine/recorder.h"

#include <algorithm>
#include <utility>

namespace reprise::engine {

using cache::Placement;
using cache::Role;

Recorder::Recorder(model::Model& model, Caches& caches, Slot& slot, const Prompt& prompt, Purpose purpose)
    : model_(model),
      caches_(caches),
      slot_(slot),
      prompt_(prompt),
      purpose_(purpose),
      prompt_end_(prompt.keys.size()),
      branches_(prompt.likely_branches) {}

Recorder::Resumed Recorder::resume() {
    model_.place_images(slot_.sequence, prompt_.images);
    const KeySpan reusable =
        KeySpan(prompt_.keys).first(purpose_ == Purpose::answer_afresh ? 0 : last_stop(prompt_end_ - 1));
    const size_t same = last_stop(std::min(slot_.shares(prompt_.scope, reusable), slot_.reusable));
    const bool can_rewind = same > 0 && model_.memory().can_rewind(slot_.sequence, same);
    const size_t in_memory = std::max(caches_.memory().match(prompt_.scope, reusable).resume, can_rewind ? same : 0);
    if (cache::DiskTier* disk = caches_.disk()) {
        if (purpose_ == Purpose::answer) disk->note_request(prompt_.scope, reusable);
        if (in_memory < reusable.size()) disk->load(prompt_.scope, reusable);
    }

    cache::Match match = caches_.memory().match(prompt_.scope, reusable);
    match.resume = last_stop(match.resume);
    if (can_rewind && same >= match.resume) {
        resumed_at_ = same;
        model_.memory().rewind(slot_.sequence, same);
    } else {
        resumed_at_ = match.resume;
        restore(resumed_at_, std::min(same, resumed_at_));
    }
    // Whoever has the scope may save the conversation.
    if (slot_.scope != prompt_.scope) slot_.conversation.clear();
    slot_.scope = prompt_.scope;
    slot_.reusable = model_.chunk() > 1 ? last_stop(prompt_end_) : SIZE_MAX;
    slot_.resident.assign(reusable.begin(), reusable.begin() + static_cast<ptrdiff_t>(resumed_at_));
    if (match.shared < reusable.size()) branches_.push_back(match.shared);
    last_snapshot_ = std::min(match.resume, resumed_at_);
    on_disk_ = resumed_at_;

    // The slot can be ahead of the cache, which then gets the rows between if the slot still has them.
    cursor_.emplace(caches_.memory().open(prompt_.scope, slot_.resident, purpose_ == Purpose::answer));
    if (cursor_->position() < done() && !model_.memory().holds_rows(slot_.sequence, cursor_->position()))
        cursor_.reset();
    save_rows(done());
    return {resumed_at_, resumed_at_ - std::min(resumed_at_, in_memory)};
}

// The last place, at most `keys` in, from which this prompt could go on. An image moves all the fixed chunks after it.
size_t Recorder::last_stop(size_t keys) const {
    const model::Image* image = image_from(prompt_, model_.chunk() > 1 ? 0 : keys);
    if (image != nullptr) keys = std::min(keys, image->place.first);
    return keys - keys % model_.chunk();
}

void Recorder::restore(size_t position, size_t same) {
    if (position == 0) return model_.memory().clear(slot_.sequence);
    const cache::Path path = caches_.memory().path(prompt_.scope, KeySpan(prompt_.keys).first(position));
    model::SavedState state = {position};
    for (const cache::Rows& rows : path.rows) state.rows.push_back({rows.first, rows.count, rows.bytes.bytes()});
    if (!path.snapshots.empty()) state.snapshot = path.snapshots.back().state.bytes();
    model_.memory().restore(slot_.sequence, state, same);
}

void Recorder::hold_open(size_t position) {
    if (std::ranges::find(held_open_, position) == held_open_.end()) held_open_.push_back(position);
}

void Recorder::prefill(size_t most) {
    const size_t first = done();
    size_t end = batch_end(most);
    std::vector<Placement> due = snapshots_due(end);
    std::vector<kernels::Tap> taps;
    if (model_.has_taps()) {
        for (const Placement& placement : due) {
            if (const cache::Snapshot* snapshot = reserve(placement))
                taps.push_back({static_cast<int32_t>(placement.position - first), snapshot->state.data.get()});
        }
        due.clear();
    } else if (!due.empty()) {
        end = due.front().position;
    }

    compute(end, taps);
    advance(end);
    if (!due.empty()) take_snapshot(due.front().role);
    if (can_put_off_saving()) return;
    save();
    constexpr size_t kKeysBetweenSaves = 4096;
    if (done() >= on_disk_ + kKeysBetweenSaves) save_to_disk();
}

size_t Recorder::batch_end(size_t most) const {
    const size_t end = model_.chunk() > 1 ? std::min(done() + model_.chunk(), prompt_.keys.size()) : done() + most;
    const model::Image* image = image_from(prompt_, done());
    if (image == nullptr) return end;
    if (done() < image->place.first) return std::min(end, image->place.first);
    return image->is_two_way ? image->place.end() : std::min(end, image->place.end());
}

void Recorder::compute(size_t end, std::span<const kernels::Tap> taps) {
    const KeySpan keys = KeySpan(prompt_.keys).subspan(done(), end - done());
    const bool logits = end == prompt_.keys.size();
    model_.use_adapters(prompt_.adapters);
    const model::Image* image = is_media(keys.front()) ? image_from(prompt_, done()) : nullptr;
    if (image != nullptr && done() == image->place.first)
        embeddings_ = caches_.encodings().of(prompt_.scope, *image, purpose_ != Purpose::answer_afresh);
    const int64_t start = ggml_time_us();
    if (image == nullptr) {
        model_.prefill(slot_.sequence, done(), keys, logits, taps);
    } else {
        const size_t width = model_.input_width();
        const auto part = floats_in(embeddings_).subspan((done() - image->place.first) * width, keys.size() * width);
        model_.prefill(slot_.sequence, done(), *image, part, logits, taps);
        if (end == image->place.end()) embeddings_ = {};
    }
    caches_.note_batch(keys.size(), start);
}

void Recorder::note_decoded(size_t keys) {
    advance(done() + keys);
    if (!cursor_ || done() > slot_.reusable) return;
    if (answer_fillers_.empty()) answer_fillers_.push_back(last_snapshot_);
    const bool wants_filler =
        model_.memory().needs_snapshots() && done() >= answer_fillers_.back() + cache::answer_interval(caches_.costs());
    if (wants_filler) {
        take_snapshot(Role::filler);
        answer_fillers_.push_back(done());
        for (const size_t position : cache::shed_fillers(answer_fillers_)) drop_filler(position);
    }
    // Copying rows a few at a time would cost the tree many nodes.
    constexpr size_t kMostUnsaved = 256;
    const bool is_due = wants_filler || done() >= cursor_->position() + kMostUnsaved || is_about_to_lose_rows();
    if (is_due && !can_put_off_saving()) save();
}

// Each snapshot goes in before the rows after it, so that it survives if they are what exhausts the budget.
void Recorder::save() {
    for (cache::Snapshot& snapshot : std::exchange(unsaved_, {})) {
        save_rows(snapshot.position);
        if (cursor_) caches_.memory().add_snapshot(*cursor_, std::move(snapshot));
    }
    save_rows(done());
}

void Recorder::close() {
    save();
    // One key past a snapshot, another is not worth its bytes.
    if (model_.memory().needs_snapshots() && done() > last_snapshot_ + 1) take_snapshot(Role::end);
    save();
    cursor_.reset();
    save_to_disk();
}

bool Recorder::is_about_to_lose_rows() const { return model_.memory().about_to_lose(cursor_->position(), done()); }

// Reading from a device makes it wait, so that is left until the answer is over, or the cache has to make room.
bool Recorder::can_put_off_saving() const {
    if (!model_.uses_devices() || !cursor_ || !held_open_.empty() || is_about_to_lose_rows()) return false;
    size_t bytes = (done() - cursor_->position()) * model_.memory().row_bytes();
    for (const cache::Snapshot& snapshot : unsaved_) bytes += snapshot.state.size;
    return bytes < caches_.memory().budget() / 4;
}

// Planned afresh for each batch, so that the plan for the prompt's end uses the costs measured on the way there.
std::vector<Placement> Recorder::snapshots_due(size_t end) const {
    if (!cursor_ || !model_.memory().needs_snapshots()) return {};
    std::vector<Placement> due =
        cache::place_snapshots({resumed_at_, prompt_end_, prompt_.message_starts, branches_}, caches_.costs());
    for (const size_t position : held_open_) {
        if (std::ranges::find(due, position, &Placement::position) == due.end())
            due.push_back({position, Role::branch});
    }
    // The next prompt may have another image here, or another question about this one.
    for (const auto& image : prompt_.images) {
        due.push_back({image->place.first, Role::boundary});
        if (image->place.end() < prompt_end_) due.push_back({image->place.end(), Role::branch});
    }
    for (Placement& placement : due) placement.position = last_stop(placement.position);
    std::erase_if(due,
                  [&](const Placement& placement) { return placement.position <= done() || placement.position > end; });
    std::ranges::sort(due, {}, [](const Placement& placement) {
        return std::pair(placement.position, -static_cast<int>(placement.role));
    });
    due.erase(std::ranges::unique(due, {}, &Placement::position).begin(), due.end());
    for (Placement& placement : due) {
        // Until a client confirms it, the real turn is the one before.
        if (purpose_ == Purpose::anticipate && placement.role == Role::turn) placement.role = Role::end;
    }
    return due;
}

const cache::Snapshot* Recorder::reserve(Placement placement) {
    // The next prompt goes on from the turn, and would lose all the way back to where this one resumed.
    const size_t before = placement.role >= Role::turn ? std::min(resumed_at_, last_snapshot_) : last_snapshot_;
    const std::optional<store::Blob> state = caches_.reserve_snapshot(model_.memory().snapshot_bytes(slot_.sequence),
                                                                      placement.role, placement.position - before);
    if (!state) return nullptr;
    last_snapshot_ = placement.position;
    return &unsaved_.emplace_back(cache::Snapshot{placement.position, *state, placement.role});
}

void Recorder::advance(size_t end) {
    const KeySpan keys = KeySpan(prompt_.keys).subspan(done(), end - done());
    slot_.resident.insert(slot_.resident.end(), keys.begin(), keys.end());
}

void Recorder::save_rows(size_t end) {
    end = std::min(end, slot_.reusable);
    if (!cursor_ || end <= cursor_->position()) return;
    const KeySpan keys = KeySpan(slot_.resident).subspan(cursor_->position(), end - cursor_->position());
    const bool fitted =
        caches_.memory().append(*cursor_, keys, [&](size_t first, size_t count, std::span<std::byte> rows) {
            model_.memory().copy_rows(slot_.sequence, first, count, rows);
        });
    if (!fitted) cursor_.reset();
}

void Recorder::take_snapshot(Role role) {
    if (!cursor_ || done() > slot_.reusable || last_stop(done()) != done()) return;
    if (const cache::Snapshot* snapshot = reserve({done(), role}))
        model_.memory().copy_snapshot(slot_.sequence, snapshot->state.bytes());
}

void Recorder::drop_filler(size_t position) {
    std::erase_if(unsaved_, [&](const cache::Snapshot& snapshot) {
        return snapshot.position == position && snapshot.role == Role::filler;
    });
    caches_.memory().drop_filler(*cursor_, position);
}

void Recorder::save_to_disk() {
    on_disk_ = done();
    if (cache::DiskTier* disk = caches_.disk()) disk->save(prompt_.scope, slot_.resident);
}

}  // namespace reprise::engine
