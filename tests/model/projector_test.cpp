// Our way of feeding the model an image, against mtmd's own on a context that knows nothing of Reprise's memory.
#include "model/projector.h"

#include <mtmd-helper.h>

#include <cstring>

#include "engine/engine.h"
#include "support/fake_model.h"
#include "support/tiny_model.h"

namespace reprise::test {
namespace {

// `width` must be a multiple of 4, as a BMP's rows are padded.
model::ImageFile bitmap(uint32_t width, uint32_t height) {
    const std::array<uint32_t, 13> header = {0, 0, 54, 40, width, height, 24 << 16 | 1};
    model::ImageFile file(54 + size_t{3} * width * height);
    std::ranges::generate(file, seeded(width));
    std::ranges::copy(std::string_view("BM"), file.begin());
    std::memcpy(&file[2], header.data(), sizeof header);
    return file;
}

class Images : public testing::TestWithParam<std::pair<const char*, const char*>> {
protected:
    Images() { params.mmproj.path = std::string("build/models/") + GetParam().second + ".mmproj"; }

    std::vector<float> through_the_engine() {
        model::Model model(params);
        model::Projector projector(model, params, mtmd_default_marker(), "");
        auto [keys, images] = projector.tokenize({}, text, files);
        engine::Request request = {{.keys = keys, .images = images}};
        request.max_tokens = 1;
        request.keep_logits = true;
        request.largest_batch = 23;
        engine::Engine engine(model, {{size_t{64} << 20}});
        for (engine::Ticket ticket = engine.submit({request});;) {
            const std::optional<engine::Event> event = ticket.next(std::chrono::seconds(60));
            if (!std::holds_alternative<engine::Progress>(event.value().what))
                return std::get<engine::Token>(event->what).logits;
        }
    }

    std::vector<float> through_mtmd() {
        const common_init_result_ptr loaded = model::load_with_our_kernels(params);
        mtmd_context_params options = mtmd_context_params_default();
        options.n_threads = 1;
        options.warmup = false;
        const mtmd::context_ptr context(mtmd_init_from_file(params.mmproj.path.c_str(), loaded->model(), options));
        const mtmd::bitmap_ptr first = model::decode(files[0]);
        const mtmd::bitmap_ptr second = model::decode(files[1]);
        const std::array<const mtmd_bitmap*, 2> bitmaps = {first.get(), second.get()};
        const mtmd::input_chunks_ptr chunks(mtmd_input_chunks_init());
        const mtmd_input_text input = {text.data(), text.size(), true, true};
        EXPECT_EQ(mtmd_tokenize(context.get(), chunks.get(), &input, bitmaps.data(), bitmaps.size()), 0);
        llama_pos end = 0;
        EXPECT_EQ(mtmd_helper_eval_chunks(context.get(), loaded->context(), chunks.get(), 0, 0, 512, true, &end), 0);
        const float* logits = llama_get_logits_ith(loaded->context(), -1);
        return {logits, logits + llama_vocab_n_tokens(llama_model_get_vocab(loaded->model()))};
    }

    common_params params = tiny_params(GetParam().first);
    std::string text = "Look at <__media__> and at <__media__> and say how they differ.";
    std::vector<model::ImageFile> files = {bitmap(160, 96), bitmap(64, 176)};
};

TEST_P(Images, GiveTheLogitsThatMtmdDoes) {
    const std::vector<float> ours = through_the_engine();
    EXPECT_TRUE(ours == through_mtmd());
}

INSTANTIATE_TEST_SUITE_P(, Images, testing::Values(std::pair("qwen35", "qwen3vl_merger"), std::pair("llama", "gemma3")),
                         [](const auto& name) { return std::string(name.param.second); });

}  // namespace
}  // namespace reprise::test
