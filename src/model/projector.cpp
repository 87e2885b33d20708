#include "model/projector.h"

#include <log.h>
#include <mtmd-helper.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace reprise::model {
namespace {

constexpr size_t kMostImages = 1024;
constexpr size_t kMostGigapixels = 4;  // in one prompt

template <class Bytes>
std::string_view as_text(const Bytes& bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <class Step>
auto for_image(size_t index, const Step& step) {
    try {
        return step();
    } catch (const std::invalid_argument& fault) {
        throw std::invalid_argument("cannot use image " + std::to_string(index + 1) + ": " + fault.what());
    }
}

void append_keys(Keys& keys, const Image& image) {
    std::array<Key, sizeof image.digest / sizeof(Key)> words = {};
    std::memcpy(words.data(), image.digest.data(), sizeof words);
    for (size_t i = 0; i < image.place.axes.size(); ++i) keys.push_back(words[i % words.size()] | INT64_MIN);
}

}  // namespace

struct Projector::Source {
    ImageFile file;
    store::Digest digest = store::digest_of(as_text(file));
};

Projector::Projector(const Model& model, const common_params& params, std::string marker, std::string identity)
    : model_(model), marker_(std::move(marker)), identity_(std::move(identity)) {
    const std::string& path = params.mmproj.path;
    mtmd_helper_log_set(common_log_default_callback, nullptr);
    mtmd_context_params options = mtmd_context_params_default();
    options.use_gpu = params.mmproj_use_gpu;
    options.device = params.mmproj_device;
    options.print_timings = false;
    options.n_threads = params.cpuparams_batch.n_threads;
    options.flash_attn_type = params.flash_attn_type;
    options.warmup = params.warmup;
    options.image_min_tokens = params.image_min_tokens;
    options.image_max_tokens = params.image_max_tokens;
    options.media_marker = marker_.c_str();
    const auto batch = static_cast<int>(model.batch_size());
    if (const auto needs = mtmd_get_memory_usage(path.c_str(), options);
        needs.use_non_causal && needs.image_max_tokens > batch) {
        LOG_INF("images are scaled to at most %d tokens, as each must fit one batch; raise -ub for more\n", batch);
        options.image_max_tokens = batch;
        options.image_min_tokens = std::min(options.image_min_tokens, batch);
    }
    identity_ += string_format(" %d %d %d %s", options.image_min_tokens, options.image_max_tokens, options.use_gpu,
                               options.device != nullptr ? ggml_backend_dev_name(options.device) : "");

    context_.reset(mtmd_init_from_file(path.c_str(), &model.description(), options));
    if (context_ == nullptr || !mtmd_support_vision(context_.get()))
        throw std::runtime_error(path + " cannot be loaded, or is not an image projector for this model");
    if (mtmd_decode_use_mrope(context_.get()) && !model.can_share_positions())
        throw std::runtime_error("images under M-RoPE are not implemented with a sliding window or this draft model");
}

Projector::Spliced Projector::tokenize(const Scope& scope, std::string_view text, std::vector<ImageFile> files) {
    if (files.size() > kMostImages) throw std::invalid_argument("a prompt can have at most 1024 images");
    std::vector<std::shared_ptr<const Source>> sources;
    std::vector<mtmd::bitmap_ptr> outlines;
    std::vector<const mtmd_bitmap*> bitmaps;
    size_t pixels = 0;
    for (ImageFile& file : files) {
        mtmd_bitmap* outline = outlines.emplace_back(for_image(sources.size(), [&] { return outline_of(file); })).get();
        pixels += size_t{mtmd_bitmap_get_nx(outline)} * mtmd_bitmap_get_ny(outline);
        mtmd_bitmap_set_id(outline, std::to_string(sources.size()).c_str());
        bitmaps.push_back(outline);
        sources.push_back(std::make_shared<const Source>(Source{std::move(file)}));
    }
    if (pixels > kMostGigapixels << 30) throw std::invalid_argument("a prompt's images can have at most 4 gigapixels");

    Spliced result;
    mtmd::input_chunks chunks(split(text, bitmaps).release());
    std::vector<size_t> tiles(sources.size());
    llama_pos position = 0;
    for (size_t i = 0; i < chunks.size(); position += mtmd_input_chunk_get_n_pos(chunks[i++])) {
        size_t count = 0;
        if (mtmd_input_chunk_get_type(chunks[i]) == MTMD_INPUT_CHUNK_TYPE_TEXT) {
            const llama_token* tokens = mtmd_input_chunk_get_tokens_text(chunks[i], &count);
            result.keys.insert(result.keys.end(), tokens, tokens + count);
            continue;
        }
        const size_t index = std::stoul(mtmd_input_chunk_get_id(chunks[i]));
        const size_t tile = tiles.at(index)++;
        Image image = {
            for_image(index, [&] { return place(*chunks[i], result.keys.size(), position); }),
            store::digest_of(std::string(as_text(sources[index]->digest)) + std::to_string(tile) + " " + identity_),
            mtmd_decode_use_non_causal(context_.get(), chunks[i]),
            [this, source = sources[index], tile](std::span<float> to) { encode(*source, tile, to); }};
        append_keys(result.keys, image);
        result.images.push_back(std::make_shared<const Image>(std::move(image)));
    }
    // A prompt that is too long will be refused anyway.
    for (size_t index = 0; index < sources.size() && result.keys.size() < model_.capacity(); ++index)
        for_image(index, [&] { check_decodes(scope, *sources[index]); });
    return result;
}

mtmd::input_chunks_ptr Projector::split(std::string_view text, const std::vector<const mtmd_bitmap*>& bitmaps) const {
    mtmd::input_chunks_ptr chunks(mtmd_input_chunks_init());
    const mtmd_input_text input = {text.data(), text.size(), true, true};
    const int32_t status = mtmd_tokenize(context_.get(), chunks.get(), &input, bitmaps.data(), bitmaps.size());
    if (status == 1) throw std::invalid_argument("the prompt does not have one place for each image");
    if (status != 0) throw std::invalid_argument("the projector cannot take one of the images");
    return chunks;
}

// So that a damaged file is refused before the reply starts. A conversation brings its images again with every turn.
void Projector::check_decodes(const Scope& scope, const Source& source) {
    constexpr size_t kMostRemembered = 16384;
    const store::Digest name = store::digest_of(std::string(as_text(source.digest)) + scope);
    const std::scoped_lock lock(mutex_);
    if (decodable_.contains(name)) return;
    decode(source.file);
    if (decodable_.size() == kMostRemembered) decodable_.clear();
    decodable_.insert(name);
}

ImagePlace Projector::place(const mtmd_input_chunk& chunk, size_t first, llama_pos position) const {
    ImagePlace result = {first, position + mtmd_input_chunk_get_n_pos(&chunk)};
    const size_t count = mtmd_input_chunk_get_n_tokens(&chunk);
    if (count > model_.batch_size() && mtmd_decode_use_non_causal(context_.get(), &chunk))
        throw std::invalid_argument(
            string_format("its %zu tokens must fit one batch; the server needs a larger -ub", count));
    for (size_t i = 0; i < count; ++i) {
        const auto [t, x, y, z] =
            mtmd_image_tokens_get_decoder_pos(mtmd_input_chunk_get_tokens_image(&chunk), position, i);
        result.axes.push_back({static_cast<llama_pos>(t), static_cast<llama_pos>(y), static_cast<llama_pos>(x),
                               static_cast<llama_pos>(z)});
    }
    const auto is_not_before = [](const Axes& a, const Axes& b) {
        return std::tie(a[0], a[1], a[2]) >= std::tie(b[0], b[1], b[2]);
    };
    if (count == 0 || std::ranges::adjacent_find(result.axes, is_not_before) != result.axes.end())
        throw std::invalid_argument("the projector does not give each of its tokens a place of its own");
    return result;
}

void Projector::encode(const Source& source, size_t tile, std::span<float> embeddings) const {
    const int64_t start = ggml_time_ms();
    mtmd::input_chunks chunks(split(marker_, {decode(source.file).get()}).release());
    for (size_t i = 0; i < chunks.size(); ++i) {
        if (mtmd_input_chunk_get_type(chunks[i]) == MTMD_INPUT_CHUNK_TYPE_TEXT || tile-- > 0) continue;
        const size_t count = mtmd_input_chunk_get_n_tokens(chunks[i]);
        if (count * model_.input_width() != embeddings.size() || mtmd_encode_chunk(context_.get(), chunks[i]) != 0)
            break;
        std::copy_n(mtmd_get_output_embd(context_.get()), embeddings.size(), embeddings.begin());
        LOG_INF("image: encoded as %zu tokens in %" PRId64 " ms\n", count, ggml_time_ms() - start);
        return;
    }
    throw std::runtime_error("the projector failed to encode an image");
}

}  // namespace reprise::model
