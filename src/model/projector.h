// A model's vision encoder (--mmproj): the only door to mtmd. Thread-safe. It must outlive the images that it gives.
#pragma once

#include <common.h>
#include <mtmd.h>

#include <mutex>
#include <set>
#include <string>

#include "model/image.h"
#include "model/image_file.h"
#include "model/model.h"

namespace reprise::model {

class Projector {
public:
    struct Spliced {
        Keys keys;
        Images images;
    };

    // `marker` stands for an image in a prompt's text. `identity` becomes part of every image's digest, so that text is
    // cached alike with any projector or none. Throws std::runtime_error.
    Projector(const Model& model, const common_params& params, std::string marker, std::string identity);

    // `text` has a marker for each file. Throws std::invalid_argument, naming the image that is at fault.
    Spliced tokenize(const Scope& scope, std::string_view text, std::vector<ImageFile> files);

private:
    struct Source;

    mtmd::input_chunks_ptr split(std::string_view text, const std::vector<const mtmd_bitmap*>& bitmaps) const;
    void check_decodes(const Scope& scope, const Source& source);
    ImagePlace place(const mtmd_input_chunk& chunk, size_t first, llama_pos position) const;
    void encode(const Source& source, size_t tile, std::span<float> embeddings) const;

    const Model& model_;
    std::string marker_;
    std::string identity_;
    mtmd::context_ptr context_;

    std::mutex mutex_;  // also lets only one file be decoded at a time, which can take 400 MB
    std::set<store::Digest> decodable_;
};

}  // namespace reprise::model
