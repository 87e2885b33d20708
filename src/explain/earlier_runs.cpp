#include "explain/earlier_runs.h"

#include "cache/placement.h"
#include "explain/budget.h"
#include "explain/text.h"

namespace reprise::explain {
namespace {

// Of the client's text up to each place where an earlier request may have ended: after each message, or else each step.
std::vector<uint64_t> fingerprints(const Sent& sent, const Scope& owner) {
    constexpr size_t kStep = 64;
    const Outline& outline = sent.outline;
    const auto add = [](uint64_t hash, const Part& part) {
        return hash_of(std::as_bytes(std::span(&part.hash, 1)), hash);
    };
    std::vector<uint64_t> all;
    all.reserve(outline.messages.size());
    uint64_t hash = hash_of(owner, outline.options);
    for (const Part& tool : outline.tools) hash = add(hash, tool);
    for (const Part& message : outline.messages) all.push_back(hash = add(hash, message));
    if (outline.is_chat()) return all;
    const auto bytes =
        outline.text.empty() ? std::as_bytes(std::span(sent.keys)) : std::as_bytes(std::span(outline.text));
    for (size_t at = 0; at == 0 || at + kStep <= bytes.size(); at += kStep)
        all.push_back(hash = hash_of(bytes.subspan(at, std::min(kStep, bytes.size() - at)), hash));
    return all;
}

size_t settled(size_t keys) { return keys - std::min(keys, kAnswerHeader); }
uint64_t hash_of_settled(const Keys& keys, size_t count) {
    return hash_of(std::as_bytes(KeySpan(keys).first(settled(count))));
}
uint64_t hash_with_adapters(const Setup& setup, const Sent& sent) { return hash_of(sent.adapters, setup.hash); }

}  // namespace

store::Trace trace_of(const Sent& sent, const Scope& owner, const Setup& setup) {
    return {fingerprints(sent, owner).back(),
            hash_with_adapters(setup, sent),
            hash_of_settled(sent.keys, sent.prompt),
            sent.prompt,
            bytes_to_keep(sent.prompt - sent.reused, sent.holding),
            setup.model};
}

EarlierRuns::EarlierRuns(const std::vector<store::Trace>& traces, Setup setup) : setup_(std::move(setup)) {
    size_t demand = 0;
    for (const store::Trace& trace : traces) known_.try_emplace(trace.fingerprint, Known{trace, demand += trace.bytes});
}

Diagnosis EarlierRuns::diagnose(const Sent& now, const Scope& owner) {
    const std::optional<Known> known = take_longest(now, owner);
    if (!known) return {};
    const store::Trace& trace = known->trace;
    const bool is_same_setup = trace.setup == hash_with_adapters(setup_, now);
    const size_t seen = std::min(is_same_setup ? settled(trace.keys) : trace.keys, now.prompt - 1);
    if (seen <= now.reused + cache::kNearEnough) return {};

    Diagnosis diagnosis = {Cause::other_setting, seen - now.reused};
    if (!is_same_setup) {
        diagnosis.setting = trace.model != setup_.model
                                ? "it was computed by " + plain_name(trace.model)
                                : "it was computed with other weights, flags, template or release";
        return diagnosis;
    }
    if (seen < settled(trace.keys) || hash_of_settled(now.keys, trace.keys) != trace.keys_hash)
        return now.outline.is_chat() ? Diagnosis{Cause::template_rewrote, diagnosis.lost} : Diagnosis();
    if (now.holding.rows >= seen / now.holding.chunk * now.holding.chunk) return {};
    diagnosis.cause = Cause::evicted;
    const size_t own = bytes_to_keep(seen, now.holding);
    const size_t needed = own + known->demand_since + now.demand_before;
    // Only what memory holds is written.
    if (own > now.holding.memory.budget) {
        diagnosis.budget = {"--cache-ram", mebibytes_for(2 * own)};
    } else if (needed > now.holding.disk.budget) {
        diagnosis.budget = {"--cache-disk", mebibytes_for(needed)};
    }
    return diagnosis;
}

std::optional<EarlierRuns::Known> EarlierRuns::take_longest(const Sent& now, const Scope& owner) {
    const std::vector<uint64_t> all = fingerprints(now, owner);
    const std::scoped_lock lock(mutex_);
    std::optional<Known> longest;
    for (const uint64_t fingerprint : all) {
        if (auto found = known_.extract(fingerprint)) longest = std::move(found.mapped());
    }
    return longest;
}

}  // namespace reprise::explain
