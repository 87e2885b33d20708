#include "engine/scheduler.h"

#include <log.h>

#include <algorithm>
#include <map>
#include <utility>

namespace reprise::engine {
namespace {

// How much of a prompt is computed between two tokens of another stream.
constexpr size_t kChunkBesideStreams = 128;

bool has_ended(const std::unique_ptr<Job>& job) { return job->slot == nullptr; }

}  // namespace

Scheduler::Scheduler(model::Model& model, Caches& caches, Slots& slots, OnStart on_start)
    : model_(model), caches_(caches), slots_(slots), on_start_(std::move(on_start)) {}

void Scheduler::step() {
    drop_cancelled();
    for (const auto stage : {&Scheduler::admit, &Scheduler::decode, &Scheduler::prefill}) {
        std::erase_if(running_, has_ended);
        park_until_all_fit();
        (this->*stage)();
    }
    std::erase_if(running_, has_ended);
}

void Scheduler::abandon_all(const std::string& reason) {
    for (const auto& job : running_) {
        stop(*job);
        job->send(Failed{reason, Failed::Fault::timing});
    }
    for (const auto& job : waiting_) job->send(Failed{reason, Failed::Fault::timing});
    running_.clear();
    waiting_.clear();
}

void Scheduler::save_progress() {
    for (const auto& job : running_) job->recorder->save();
}

void Scheduler::drop_cancelled() {
    std::erase_if(waiting_, [](const auto& job) { return job->channel->cancelled(); });
    for (const auto& job : running_) {
        if (!job->channel->cancelled()) continue;
        LOG_INF("slot %d: cancelled after %zu of %zu tokens\n", job->stats.slot, job->recorder->done(),
                job->prompt.keys.size());
        stop(*job);
    }
}

// In order of arrival, so that a long prompt is not passed over for ever by short ones that fit sooner.
void Scheduler::admit() {
    // Room for answers to grow, without which a parked job would come back only to be parked again.
    const size_t headroom = std::min<size_t>(256, model_.capacity() / 16);
    bool is_full = false;
    for (auto next = waiting_.begin(); next != waiting_.end();) {
        Job& job = **next;
        const size_t keys = running_keys() + job.prompt.keys.size();
        // Asked even when there is no room, so that the prefix is ready when there is.
        const bool waits = waits_for_shared_prefix(job);
        is_full |= !running_.empty() && keys + headroom * (running_.size() + 1) > model_.capacity();
        job.slot = is_full || waits ? nullptr : slots_.take(job.prompt.scope, job.prompt.keys, job.wanted_slot);
        if (job.slot == nullptr) {
            ++next;
            continue;
        }
        running_.push_back(std::move(*next));
        next = waiting_.erase(next);
        slots_.make_room(keys);
        start(job);
    }
}

// True if a running job is about to compute a prefix of this one, which is then computed once.
bool Scheduler::waits_for_shared_prefix(const Job& job) {
    if (!job.use_cache) return false;
    const KeySpan reusable = KeySpan(job.prompt.keys).first(job.prompt.keys.size() - 1);
    bool waits = false;
    for (const auto& leader : running_) {
        if (has_ended(leader) || !leader->recorder->is_recording() || leader->prompt.scope != job.prompt.scope)
            continue;
        const size_t shared = shared_length(leader->prompt.keys, reusable);
        if (shared <= caches_.memory().match(job.prompt.scope, reusable).resume + cache::kNearEnough) continue;
        leader->recorder->save();
        if (leader->is_generating() || shared <= leader->recorder->done()) continue;
        leader->recorder->hold_open(shared);
        waits = true;
    }
    return waits;
}

void Scheduler::start(Job& job) {
    const bool is_new = job.stats.started == 0;
    if (is_new) job.stats.started = ggml_time_us();
    job.stats.slot = job.slot->sequence;
    try {
        const auto purpose = job.use_cache ? Recorder::Purpose::answer : Recorder::Purpose::answer_afresh;
        const Recorder::Resumed resumed =
            job.recorder.emplace(model_, caches_, *job.slot, job.prompt, purpose).resume();
        if (!is_new) return;
        job.stats.reused = resumed.keys;
        job.stats.reused_from_disk = resumed.from_disk;
        on_start_(job);
        job.send(Progress{resumed.keys});
    } catch (const std::exception& error) {
        fail(job, error.what());
    }
}

void Scheduler::park_until_all_fit() {
    while (running_keys() > model_.capacity()) {
        stop(*running_.back());
        waiting_.push_front(std::move(running_.back()));
        running_.pop_back();
    }
    slots_.make_room(running_keys());
}

// Several streams already share the cost of reading the weights, so only a lone one drafts.
Keys Scheduler::draft_for(Job& job) {
    const size_t most =
        std::min({job.longest_draft, job.answer.most_to_come() - 1, model_.batch_size() - 1, model::kLongestDraft});
    const size_t keys = job.prompt.keys.size() + model::kLongestDraft;
    if (running_.size() > 1 || most == 0 || keys > model_.capacity() || !model_.can_draft()) return {};
    slots_.make_room(keys);
    return job.drafter.draft(model_, job.slot->sequence, job.prompt.keys, most);
}

// Samples for as long as the draft turns out right.
void Scheduler::check_draft(Job& job, Keys draft) {
    const size_t first = job.recorder->done();
    job.stats.drafted += draft.size();
    draft.insert(draft.begin(), job.prompt.keys.back());
    const int64_t start = ggml_time_us();
    model_.try_draft(job.slot->sequence, first, draft);
    caches_.note_batch(draft.size(), start);
    size_t right = 0;
    do {
        job.stats.accepted += right > 0 ? 1 : 0;
        if (!sample(job, static_cast<int>(right++))) return;
    } while (right < draft.size() && !job.answer.finished() && job.prompt.keys.back() == draft[right]);
    job.drafter.note_result(draft.size() - 1, right - 1);

    const size_t kept = right == draft.size() ? right : model_.keep_of_draft(job.slot->sequence, first, right);
    job.carried = right - kept;
    if (kept > 0) job.recorder->note_decoded(kept);
    // There will be no next batch, and the whole answer should be in the cache.
    if (job.carried > 0 && job.answer.finished()) job.recorder->prefill(job.carried);
}

void Scheduler::decode() {
    std::map<model::AdapterScales, std::vector<Job*>> batches;
    for (const auto& job : running_) {
        if (job->is_generating()) batches[job->prompt.adapters].push_back(job.get());
    }
    for (const auto& [adapters, streams] : batches) {
        try {
            model_.use_adapters(adapters);
            Keys draft = draft_for(*streams.front());
            draft.empty() ? decode_together(streams) : check_draft(*streams.front(), std::move(draft));
        } catch (const std::exception& error) {
            for (Job* job : streams) {
                if (job->slot != nullptr) fail(*job, error.what());
            }
        }
        for (Job* job : streams) end_if_finished(*job);
    }
}

void Scheduler::decode_together(const std::vector<Job*>& streams) {
    std::vector<model::Step> steps;
    steps.reserve(streams.size());
    for (const Job* job : streams)
        steps.push_back({job->slot->sequence, job->recorder->done(), job->prompt.keys.back()});
    const int64_t start = ggml_time_us();
    model_.decode(steps);
    caches_.note_batch(steps.size(), start);
    for (Job* job : streams) job->recorder->note_decoded();
    for (size_t output = 0; output < streams.size(); ++output) sample(*streams[output], static_cast<int>(output));
}

// Takes turns between the shortest prompt, which is soonest answered, and the oldest, which must not starve.
void Scheduler::prefill() {
    Job* chosen = nullptr;
    size_t chunk = model_.batch_size();
    oldest_prompt_next_ = !oldest_prompt_next_;
    for (const auto& job : running_) {
        if (job->is_generating()) {
            chunk = std::min(chunk, kChunkBesideStreams);
        } else if (chosen == nullptr || (!oldest_prompt_next_ && job->remaining() < chosen->remaining())) {
            chosen = job.get();
        }
    }
    if (chosen == nullptr) return;
    Job& job = *chosen;
    const size_t before = job.recorder->done();
    try {
        job.recorder->prefill(std::min({chunk, job.largest_batch, job.remaining()}));
    } catch (const std::exception& error) {
        return fail(job, error.what());
    }
    const bool ends_with_own_token = job.remaining() == 0 && job.stats.generated > 0;
    const size_t computed = job.recorder->done() - before - (ends_with_own_token ? 1 : 0);
    const size_t carried = std::min(computed, job.carried);
    job.carried -= carried;
    job.stats.computed += computed - carried;
    if (job.stats.generated == 0) job.send(Progress{job.recorder->done()});
    if (job.remaining() == 0 && sample(job, 0)) end_if_finished(job);
}

// False if the job has failed.
bool Scheduler::sample(Job& job, int output) {
    std::optional<Token> token;
    try {
        if (!job.answer.finished()) token = job.answer.next(model_, output);
    } catch (const std::exception& error) {
        fail(job, std::string("cannot sample with these settings: ") + error.what(), Failed::Fault::request);
        return false;
    }
    job.stats.last_token = ggml_time_us();
    if (job.stats.generated == 0) job.stats.first_token = job.stats.last_token;
    if (token) {
        ++job.stats.generated;
        job.prompt.keys.push_back(token->chosen.token);
        job.send(std::move(*token));
    }
    return true;
}

void Scheduler::end_if_finished(Job& job) {
    if (job.slot == nullptr || !job.answer.finished()) return;
    job.send(*job.answer.finished());
    stop(job);
}

void Scheduler::stop(Job& job) {
    try {
        job.recorder->close();
    } catch (const std::exception& error) {
        LOG_WRN("slot %d: its state was not cached: %s\n", job.stats.slot, error.what());
    }
    job.recorder.reset();
    job.slot->conversation = {job.slot->resident};
    slots_.give_back(*std::exchange(job.slot, nullptr));
}

void Scheduler::fail(Job& job, const std::string& reason, Failed::Fault fault) {
    // What is wrong with a request may quote it.
    if (fault == Failed::Fault::server) LOG_ERR("slot %d: %s\n", job.stats.slot, reason.c_str());
    job.recorder.reset();
    slots_.clear(*job.slot);
    job.slot->conversation.clear();
    slots_.give_back(*std::exchange(job.slot, nullptr));
    job.send(Failed{reason, fault});
}

size_t Scheduler::running_keys() const {
    size_t keys = 0;
    for (const auto& job : running_) keys += job->prompt.keys.size();
    return keys;
}

}  // namespace reprise::engine
