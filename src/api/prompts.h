// From a request's tokenized text to the engine's prompt.
#pragma once

#include "api/service.h"

namespace reprise::api {

// A prompt with no text yet. Its scope is the request's API key, its cache_salt and its choice of adapters.
engine::Prompt blank_prompt(const Exchange& exchange, const common_json& body);
// The part of a scope that says whose it is, without the choice of adapters.
Scope owner_of(const Scope& scope);
engine::Prompt filled(engine::Prompt blank, chat::Tokenized text);

// Tokenizing is slow, so these refuse a text by its bytes: one that is far too long for the context, or for any.
void check_size_of_text(const Service& service, size_t bytes);
void check_size_to_tokenize(size_t bytes);

}  // namespace reprise::api
