// Text as llama-server's own routes take it: a string, or an array of strings and tokens.
// All of these throw std::invalid_argument.
#pragma once

#include <vector>

#include "api/service.h"

namespace reprise::api {

// Only a string at the very start can get the model's opening token.
llama_tokens tokens_from(const llama_vocab& vocabulary, const common_json& content, bool add_special,
                         bool parse_special);
// With special tokens, and refused untokenized if it is far too long for the context.
llama_tokens prompt_tokens(const Service& service, const common_json& content);
// An array with no token in it is a list of prompts; anything else is one.
std::vector<const common_json*> prompts_in(const common_json& value, size_t most);

}  // namespace reprise::api
