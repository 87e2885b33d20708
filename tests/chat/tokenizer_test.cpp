#include "chat/tokenizer.h"

#include <common.h>
#include <llama-cpp.h>

#include "support/fake_model.h"
#include "support/files.h"

namespace reprise::test {
namespace {

class Tokenizers : public testing::TestWithParam<std::string> {};

TEST_P(Tokenizers, GiveLlamaCppsTokensForTextsThatShareParts) {
    llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
    llama_model_params params = llama_model_default_params();
    params.vocab_only = true;
    const llama_model_ptr model(llama_model_load_from_file(GetParam().c_str(), params));
    ASSERT_NE(model, nullptr);
    const llama_vocab* vocabulary = llama_model_get_vocab(model.get());
    const std::string end = llama_vocab_get_text(vocabulary, llama_vocab_eos(vocabulary));
    const std::vector<std::string> pieces = {end,
                                             end,
                                             end.substr(0, 3),
                                             end.substr(1),
                                             " ",
                                             "  ",
                                             "\n",
                                             "\n\n",
                                             "\r\n",
                                             "word",
                                             " Word",
                                             "12345",
                                             "né",
                                             "日本語",
                                             "<",
                                             "<think>",
                                             "<|user|>",
                                             "<s>",
                                             std::string(200, 'x')};
    chat::Tokenizer tokenizer(*vocabulary);
    std::mt19937 random = seeded(1);
    std::string text;
    for (unsigned round = 0; round < rounds(60); ++round) {
        const llama_tokens expected = common_tokenize(vocabulary, text, true, true);
        ASSERT_EQ(tokenizer.prompt({}, text), Keys(expected.begin(), expected.end())) << text;
        if (text.size() > 3000) text.erase(0, text.find(end, 1000));
        for (size_t more = below(40, random); more > 0; --more) text += pieces[below(pieces.size(), random)];
    }
}

INSTANTIATE_TEST_SUITE_P(, Tokenizers,
                         testing::Values("build/models/qwen35-tiny.gguf", "build/models/gemma4-tiny.gguf",
                                         "build/models/llama-tiny.gguf",
                                         ".deps/llama.cpp/models/ggml-vocab-llama-spm.gguf",
                                         ".deps/llama.cpp/models/ggml-vocab-phi-3.gguf"));

}  // namespace
}  // namespace reprise::test
