#include "cli/flag_support.h"

#include <algorithm>
#include <set>
#include <string_view>

namespace reprise::cli {
namespace {

using Names = std::set<std::string_view>;

// One name for each flag; the switches among them work in both forms. Sampling flags all work.
const Names& working() {
    static const Names names = {
        // General
        "--help",
        "--cache-list",
        "--list-devices",
        "--offline",
        "--verbose",
        "--verbosity",
        "--log-disable",
        "--log-file",
        "--log-jsonl",
        "--log-colors",
        "--log-prefix",
        "--log-timestamps",
        "--perf",
        "--escape",
        "--warmup",
        // The model
        "--model",
        "--model-url",
        "--docker-repo",
        "--hf-repo",
        "--hf-file",
        "--hf-token",
        "--override-kv",
        "--check-tensors",
        "--load-mode",
        "--lazy-mode",
        "--no-host",
        "--lora",
        "--lora-scaled",
        "--control-vector",
        "--control-vector-scaled",
        "--control-vector-layer-range",
        // Threads and devices
        "--threads",
        "--threads-batch",
        "--cpu-mask",
        "--cpu-range",
        "--cpu-strict",
        "--prio",
        "--poll",
        "--cpu-mask-batch",
        "--cpu-range-batch",
        "--cpu-strict-batch",
        "--prio-batch",
        "--poll-batch",
        "--numa",
        "--rpc",
        "--device",
        "--gpu-layers",
        "--split-mode",
        "--tensor-split",
        "--main-gpu",
        "--override-tensor",
        "--cpu-moe",
        "--n-cpu-moe",
        "--n-cpu-ffn",
        "--moe-cache-mib",
        "--fit",
        "--fit-target",
        "--fit-ctx",
        "--op-offload",
        "--kv-offload",
        // The context
        "--ctx-size",
        "--batch-size",
        "--ubatch-size",
        "--parallel",
        "--flash-attn",
        "--swa-full",
        "--cache-type-k",
        "--cache-type-v",
        "--rope-scaling",
        "--rope-scale",
        "--rope-freq-base",
        "--rope-freq-scale",
        "--yarn-orig-ctx",
        "--yarn-ext-factor",
        "--yarn-attn-factor",
        "--yarn-beta-slow",
        "--yarn-beta-fast",
        // Answers and templates
        "--predict",
        "--reverse-prompt",
        "--special",
        "--jinja",
        "--chat-template",
        "--chat-template-file",
        "--chat-template-kwargs",
        "--reasoning",
        "--reasoning-format",
        "--reasoning-effort",
        "--reasoning-budget",
        "--reasoning-budget-message",
        "--reasoning-preserve",
        "--skip-chat-parsing",
        "--prefill-assistant",
        // Drafts
        "--spec-type",
        "--spec-default",
        "--spec-draft-model",
        "--spec-draft-hf",
        "--spec-draft-n-max",
        "--spec-draft-n-min",
        "--spec-draft-p-min",
        "--spec-draft-type-k",
        "--spec-draft-type-v",
        "--spec-draft-ngl",
        "--spec-draft-device",
        "--spec-ngram-mod-n-min",
        "--spec-ngram-mod-n-max",
        "--spec-ngram-mod-n-match",
        "--spec-ngram-simple-size-n",
        "--spec-ngram-simple-size-m",
        "--spec-ngram-simple-min-hits",
        "--spec-ngram-map-k-size-n",
        "--spec-ngram-map-k-size-m",
        "--spec-ngram-map-k-min-hits",
        "--spec-ngram-map-k4v-size-n",
        "--spec-ngram-map-k4v-size-m",
        "--spec-ngram-map-k4v-min-hits",
        // Images
        "--mmproj",
        "--mmproj-url",
        "--mmproj-auto",
        "--mmproj-offload",
        "--mmproj-device",
        "--image-min-tokens",
        "--image-max-tokens",
        "--media-path",
        // serve
        "--ui",
        "--host",
        "--port",
        "--alias",
        "--timeout",
        "--sse-ping-interval",
        "--cache-prompt",
        "--tags",
        "--api-prefix",
        "--api-key",
        "--api-key-file",
        "--cors-origins",
        "--cors-methods",
        "--cors-headers",
        "--cors-credentials",
        "--embeddings",
        "--pooling",
        "--embd-normalize",
        "--spm-infill",
        "--metrics",
        "--slots",
        "--slot-save-path",
        // complete
        "--prompt",
        "--file",
        "--binary-file",
        "--system-prompt",
        "--system-prompt-file",
        "--conversation",
        "--single-turn",
        "--display-prompt",
        "--prompt-cache",
        "--prompt-cache-all",
        "--prompt-cache-ro",
        "--simple-io",
    };
    return names;
}

// Forms of switches that ask for what Reprise does anyway.
const Names& already_so() {
    static const Names names = {"--kv-unified", "--cont-batching", "--no-context-shift",
                                "--no-repack",  "--no-agent",      "--no-ui-mcp-proxy"};
    return names;
}

const Names& needless() {
    static const Names names = {"--ctx-checkpoints",
                                "--checkpoint-min-step",
                                "--cache-reuse",
                                "--cache-idle-slots",
                                "--kv-unified",
                                "--slot-prompt-similarity",
                                "--defrag-thold",
                                "--threads-http",
                                "--repack",
                                "--mtmd-batch-max-tokens",
                                "--spec-draft-backend-sampling",
                                "--spec-draft-p-split",
                                "--keep"};
    return names;
}

bool any_in(const Names& names, const std::vector<const char*>& spellings) {
    return std::ranges::any_of(spellings, [&](const char* spelling) { return names.contains(spelling); });
}

}  // namespace

Support support_for(const common_arg& option, std::string_view name) {
    const bool negated = std::ranges::find(option.args_neg, name) != option.args_neg.end();
    if (any_in({"--backend-sampling"}, option.args)) return Support::missing;
    if (option.is_sampling || any_in(working(), option.args) ||
        any_in(already_so(), negated ? option.args_neg : option.args)) {
        return Support::works;
    }
    return any_in(needless(), option.args) ? Support::needless : Support::missing;
}

}  // namespace reprise::cli
