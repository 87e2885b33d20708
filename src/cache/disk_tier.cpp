#include "cache/disk_tier.h"

#include <algorithm>

#include "cache/placement.h"
#include "cache/records.h"

namespace reprise::cache {
namespace {

using Clock = std::chrono::steady_clock;
using store::DiskStore;
using store::PrefixNames;
using store::RecordType;

DiskStore::Time now() {
    return std::chrono::time_point_cast<DiskStore::Time::duration>(std::chrono::system_clock::now());
}

// The end of an answer is written only if it saves this many keys over the turn before it.
constexpr size_t kLeastGainAtEnd = 256;

bool fills_a_file(const std::vector<Rows>& runs, size_t bytes) {
    constexpr size_t kBytes = size_t{4} << 20;
    constexpr size_t kKeys = 4096;
    constexpr size_t kRecords = 64;
    return bytes >= kBytes || runs.size() >= kRecords ||
           (!runs.empty() && runs.back().end() - runs.front().first >= kKeys);
}

}  // namespace

DiskTier::DiskTier(DiskOptions options, PrefixCache& cache, const store::Warn& warn)
    : options_(std::move(options)),
      cache_(cache),
      warn_(warn),
      reader_(options_.folder, warn),
      writer_(options_.folder, warn) {
    const auto traces = std::make_shared<std::promise<std::vector<store::Trace>>>();
    traces_ = traces->get_future();
    // First, since the first request waits for them.
    tasks_.emplace_back([this, traces] {
        std::vector<store::Trace> read;
        attempt([&] { writer_.use_index([&](store::Database& index) { read = store::read_traces(index); }); });
        traces->set_value(std::move(read));
    });
    tasks_.emplace_back([this] {
        writer_.sweep();
        writer_.prune(options_.budget);
    });
    thread_ = std::thread([this] { write_until_stopped(); });
}

DiskTier::~DiskTier() {
    post([this] {
        const std::scoped_lock lock(mutex_);
        stopping_ = true;
    });
    thread_.join();
}

void DiskTier::load(const Scope& scope, KeySpan keys) {
    attempt([&] {
        // Each failure removes an entry, so that the next try settles for less.
        constexpr int kTries = 8;
        for (int tries = 0; tries < kTries && !try_load(scope, keys);) ++tries;
    });
    for (std::string& name : reader_.take_lost()) post([this, name = std::move(name)] { writer_.drop(name); });
}

bool DiskTier::try_load(const Scope& scope, KeySpan keys) {
    const size_t in_memory = cache_.match(scope, keys).resume;
    if (in_memory == keys.size()) return true;
    DiskStore::Chain chain = reader_.find(root_of(scope), keys);
    const bool needs_snapshot = cache_.shape().needs_snapshots;
    found_ = {chain.covered(), chain.covered()};
    if (needs_snapshot) found_.resume = chain.snapshots.empty() ? 0 : chain.snapshots.back().end;
    for (size_t end = chain.covered();; chain.snapshots.pop_back()) {
        if (needs_snapshot) end = chain.snapshots.empty() ? 0 : chain.snapshots.back().end;
        // Reading a snapshot takes longer than computing a few tokens.
        if (end <= in_memory + (needs_snapshot && in_memory > 0 ? kNearEnough : 0)) return true;

        RecordLoader loader(cache_, scope, keys.first(end));
        const auto load_records = [&](store::RecordReader& file) {
            for (store::RecordHead head = file.next(); head.type != RecordType::end; head = file.next()) {
                if (head.type == RecordType::keys) {
                    file.read_keys();
                } else {
                    loader.load(file, head);
                }
            }
        };
        for (const DiskStore::Entry& rows : chain.rows) {
            if (rows.start > loader.position() || std::min(rows.end, end) <= loader.position()) continue;
            loader.stop_at(rows.end);
            if (!reader_.read(rows.name, load_records)) return false;
        }
        // Failing that, memory is too small or the snapshot is lost, and an earlier one may do.
        if (!needs_snapshot || (loader.position() == end && reader_.read(chain.snapshots.back().name, load_records)))
            return true;
    }
}

void DiskTier::note_request(const Scope& scope, KeySpan keys) {
    const store::Digest root = root_of(scope);
    found_ = {};
    const std::scoped_lock lock(mutex_);
    for (WaitingSnapshot& waiting : snapshots_) {
        if (waiting.prompt.root != root || waiting.role == Role::branch) continue;
        const size_t shared = shared_length(*waiting.prompt.keys, keys);
        // The end of an answer is of no use to a conversation that has gone on from before it.
        if (shared >= waiting.turn) waiting.least_gain = shared >= waiting.position ? kMostLag : SIZE_MAX;
    }
}

void DiskTier::save(const Scope& scope, KeySpan keys) {
    // A disk that cannot keep up must not make its queue eat memory. A later save writes what this one would have.
    constexpr size_t kMostWaitingKeys = size_t{1} << 20;
    Path path = cache_.path(scope, keys);
    if (path.rows.empty() || waiting_keys_ > kMostWaitingKeys) return;
    // Of a conversation too long for the disk, the start is kept, with room left for the snapshots that make it useful.
    const size_t for_snapshots = path.snapshots.empty() ? 0 : 2 * path.snapshots.back().state.size;
    const size_t room = options_.budget / 10 * 9;
    const size_t fitting = (room - std::min(room, for_snapshots)) / (cache_.shape().row_bytes + sizeof(Key));
    if (fitting < keys.size()) {
        ++cut_short_;
        path = cache_.path(scope, keys = keys.first(fitting));
    }
    const Prompt prompt = {root_of(scope), std::make_shared<Keys>(keys.begin(), keys.end())};
    std::vector<WeakRows> rows;
    rows.reserve(path.rows.size());
    for (const Rows& run : path.rows) rows.push_back({run.first, run.count, store::WeakBlob(run.bytes)});
    waiting_keys_ += keys.size();
    post([this, prompt, rows = std::move(rows)] {
        waiting_keys_ -= prompt.keys->size();
        store_rows(prompt, rows);
    });

    const auto last_turn =
        std::ranges::find(path.snapshots.rbegin(), path.snapshots.rend(), Role::turn, &Snapshot::role);
    const std::scoped_lock lock(mutex_);
    for (const Snapshot& snapshot : path.snapshots) {
        const bool wanted =
            snapshot.role == Role::branch || (last_turn != path.snapshots.rend() && &snapshot == &*last_turn);
        if (!wanted && &snapshot != &path.snapshots.back()) continue;
        const size_t turn = last_turn != path.snapshots.rend() ? last_turn->position : snapshot.position;
        snapshots_.push_back({prompt, snapshot.position, turn, snapshot.role, store::WeakBlob(snapshot.state),
                              wanted ? 1 : kLeastGainAtEnd, Clock::now() + options_.quiet});
    }
    wake_.notify_one();
}

void DiskTier::erase(const Scope& scope, KeySpan keys) {
    post_and_wait([&] { writer_.erase(writer_.find(root_of(scope), keys)); });
}

TierUsage DiskTier::usage() const {
    const std::scoped_lock lock(mutex_);
    return {usage_.bytes, options_.budget, usage_.evictions, usage_.refusals + cut_short_};
}

void DiskTier::inspect(const Scope& scope, const std::function<void(DiskStore&, const store::Digest&)>& look) {
    post_and_wait([&] { look(writer_, root_of(scope)); });
}

void DiskTier::leave_trace(store::Trace trace) {
    // As for rows, a disk that cannot keep up must not make its queue eat memory.
    if (const std::scoped_lock lock(mutex_); tasks_.size() > store::kMostTraces) return;
    post([this, trace = std::move(trace)] {
        writer_.use_index([&](store::Database& index) { store::add_trace(index, trace, now()); });
    });
}

store::Digest DiskTier::root_of(const Scope& scope) const {
    return store::digest_of(std::string(options_.identity.begin(), options_.identity.end()) + scope);
}

void DiskTier::post(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    wake_.notify_one();
}

void DiskTier::post_and_wait(std::function<void()> task) {
    const auto done = std::make_shared<std::promise<void>>();
    const std::future<void> waiting = done->get_future();
    post(std::move(task));
    post([done] { done->set_value(); });
    waiting.wait();
}

void DiskTier::attempt(const std::function<void()>& task) {
    try {
        task();
    } catch (const std::runtime_error& error) {
        constexpr std::chrono::minutes kBetweenWarnings(10);
        const std::scoped_lock lock(mutex_);
        if (Clock::now() < silent_until_) return;
        silent_until_ = Clock::now() + kBetweenWarnings;
        warn_(std::string("the disk cache is not being kept up: ") + error.what());
    }
}

void DiskTier::write_until_stopped() {
    std::unique_lock lock(mutex_);
    while (true) {
        std::function<void()> task;
        if (!tasks_.empty()) {
            task = std::move(tasks_.front());
            tasks_.pop_front();
        } else if (!snapshots_.empty() && (stopping_ || snapshots_.front().due <= Clock::now())) {
            task = [this, snapshot = std::move(snapshots_.front())] { store_snapshot(snapshot); };
            snapshots_.pop_front();
        } else if (stopping_) {
            return;
        } else if (snapshots_.empty()) {
            wake_.wait(lock);
        } else {
            wake_.wait_until(lock, Clock::time_point(snapshots_.front().due));
        }
        if (!task) continue;
        lock.unlock();
        attempt(task);
        attempt([this] { update_usage(); });
        lock.lock();
    }
}

void DiskTier::update_usage() {
    const size_t bytes = writer_.bytes();
    const std::scoped_lock lock(mutex_);
    usage_ = {bytes, options_.budget, writer_.evictions(), writer_.refusals()};
}

// What the disk holds of a prompt, with its rows marked as used so that making room for more cannot evict them.
DiskStore::Chain DiskTier::renew(const Prompt& prompt, size_t length, DiskStore::Time now) {
    DiskStore::Chain chain = writer_.find(prompt.root, KeySpan(*prompt.keys).first(length));
    for (const std::string& name : writer_.take_lost()) writer_.drop(name);
    std::vector<std::string> names;
    names.reserve(chain.rows.size() + 1);
    for (const DiskStore::Entry& rows : chain.rows) names.push_back(rows.name);
    if (!chain.snapshots.empty()) names.push_back(chain.snapshots.back().name);
    writer_.touch(names, now);
    return chain;
}

void DiskTier::store_rows(const Prompt& prompt, const std::vector<WeakRows>& rows) {
    const DiskStore::Time used = now();
    PrefixNames names(prompt.root, *prompt.keys);
    DiskStore::Chain chain = renew(prompt, prompt.keys->size(), used);
    while (true) {
        const size_t start = chain.covered();
        std::vector<Rows> runs;
        size_t bytes = 0;
        auto next = std::ranges::find_if(rows, [&](const WeakRows& run) { return run.first + run.count > start; });
        for (; next != rows.end() && !fills_a_file(runs, bytes); ++next) {
            const std::optional<store::Blob> blob = next->bytes.lock();
            if (!blob) break;  // evicted meanwhile
            runs.push_back(rows_from({next->first, next->count, *blob}, start));
            bytes += runs.back().bytes.size;
        }
        if (runs.empty()) return;

        const KeySpan keys = KeySpan(*prompt.keys).subspan(start, runs.back().end() - start);
        const DiskStore::NewEntry added = {{DiskStore::rows_name(names, start), start, runs.back().end()},
                                           chain.rows.empty() ? "" : chain.rows.back().name,
                                           options_.model,
                                           bytes + keys.size_bytes(),
                                           used};
        const bool stored = writer_.add(added, options_.budget, [&](store::RecordWriter& file) {
            write_keys(file, start, keys);
            for (const Rows& run : runs) write_rows(file, run);
        });
        if (stored) {
            chain.rows.push_back(added.entry);
        } else {
            chain = renew(prompt, prompt.keys->size(), used);
            if (chain.covered() <= start) return;  // there is no room; otherwise another process was first
        }
    }
}

void DiskTier::store_snapshot(const WaitingSnapshot& snapshot) {
    const DiskStore::Time used = now();
    const DiskStore::Chain chain = renew(snapshot.prompt, snapshot.position, used);
    const size_t gain = snapshot.position - (chain.snapshots.empty() ? 0 : chain.snapshots.back().end);
    const std::optional<store::Blob> state = snapshot.state.lock();
    if (!state || gain < snapshot.least_gain || chain.covered() < snapshot.position) return;
    PrefixNames names(snapshot.prompt.root, *snapshot.prompt.keys);
    const DiskStore::NewEntry added = {
        {DiskStore::snapshot_name(names, snapshot.position), snapshot.position, snapshot.position},
        chain.rows.back().name,
        options_.model,
        state->size,
        used};
    writer_.add(added, options_.budget,
                [&](store::RecordWriter& file) { write_snapshot(file, {snapshot.position, *state, snapshot.role}); });
}

}  // namespace reprise::cache
