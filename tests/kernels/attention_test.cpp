#include <algorithm>
#include <numeric>

#include "kernels/graph.h"

namespace reprise::kernels {
namespace {

struct Layer {
    ggml_type cache = GGML_TYPE_F16;
    int64_t key_size = 64;
    int64_t value_size = 64;
    int64_t key_heads = 2;
    int64_t heads = 6;
    int64_t window = 1 << 20;
    float soft_cap = 0;
    float max_bias = 0;
    bool sinks = false;
};

struct Places final : KeyOrder {
    KeyPlace place_of(int32_t cell) const override { return cells[cell]; }
    std::vector<KeyPlace> cells;
};

// One causal sequence of kLength tokens, any of which can be asked about, with its keys laid out in any order.
class Attention : public KernelTest {
protected:
    static constexpr int64_t kLength = 601;
    static constexpr float kScale = 0.2F;

    void make(const Layer& shape) {
        layer = shape;
        queries = noise(GGML_TYPE_F32, {layer.key_size, layer.heads, kLength});
        keys = noise(layer.cache, {layer.key_size, layer.key_heads, kLength});
        values = noise(layer.cache, {layer.value_size, layer.key_heads, kLength});
        sinks = layer.sinks ? noise(GGML_TYPE_F32, {layer.heads}, 3) : nullptr;
    }

    static std::vector<KeyPlace> in_order() {
        std::vector<KeyPlace> cells(kLength);
        for (int32_t i = 0; i < kLength; ++i) cells[i] = {0, i};
        return cells;
    }

    // As a cache that has been in use holds them: anywhere, among empty cells and another sequence's.
    std::vector<KeyPlace> scattered() {
        std::vector<KeyPlace> cells = in_order();
        for (int32_t i = 0; i < 300; ++i) cells.push_back(i < 200 ? KeyPlace{1, i} : KeyPlace{});
        std::ranges::shuffle(cells, random);
        return cells;
    }

    float bias(int64_t token, KeyPlace key) const {
        if (key.sequence != 0 || key.index > token || token - key.index >= layer.window) return -INFINITY;
        return layer.max_bias > 0 ? static_cast<float>(key.index - token) : 0;
    }

    std::vector<float> attend(int64_t first, int64_t count, const std::vector<KeyPlace>& cells, int threads,
                              bool through_row_list = false) {
        const int64_t size = std::ssize(cells);
        const auto lay_out = [&](const ggml_tensor* source) {
            ggml_tensor* cache = noise(source->type, {source->ne[0], source->ne[1], size});
            for (int64_t cell = 0; cell < size; ++cell) {
                if (cells[cell].sequence != 0) continue;
                std::memcpy(static_cast<char*>(cache->data) + cell * cache->nb[2],
                            static_cast<char*>(source->data) + cells[cell].index * cache->nb[2], cache->nb[2]);
            }
            return ggml_permute(context, cache, 0, 2, 1, 3);
        };
        ggml_tensor* k = lay_out(keys);
        ggml_tensor* v = lay_out(values);
        Places places;
        places.cells = cells;
        annotate(*k, places);

        ggml_tensor* rows = tensor(GGML_TYPE_I32, {size});
        const std::span row_of_column(static_cast<int32_t*>(rows->data), size);
        std::iota(row_of_column.begin(), row_of_column.end(), 0);
        if (through_row_list) std::ranges::reverse(row_of_column);
        std::vector<float> biases;
        for (int64_t token = first; token < first + count; ++token) {
            for (const int32_t row : row_of_column) biases.push_back(bias(token, cells[row]));
        }
        ggml_tensor* mask = tensor(GGML_TYPE_F16, {size, count});
        fill(mask, biases);

        ggml_tensor* q = ggml_view_3d(context, queries, layer.key_size, count, layer.heads, queries->nb[2],
                                      queries->nb[1], first * queries->nb[2]);
        ggml_tensor* op =
            through_row_list
                ? ggml_flash_attn_ext_rows(context, q, k, v, mask, rows, kScale, layer.max_bias, layer.soft_cap)
                : ggml_flash_attn_ext(context, q, k, v, mask, kScale, layer.max_bias, layer.soft_cap);
        ggml_flash_attn_ext_add_sinks(op, sinks);
        return compute(op, threads);
    }

    std::vector<double> reference(int64_t first, int64_t count) const {
        const std::vector<float> q = floats(queries), k = floats(keys), v = floats(values);
        std::vector<double> results;
        for (int64_t query = first * layer.heads; query < (first + count) * layer.heads; ++query) {
            const int64_t head = query % layer.heads;
            // ALiBi for six heads: four on the usual slopes, and two between them.
            const double slope = std::exp2(
                -layer.max_bias / 4 * (head < 4 ? static_cast<double>(head + 1) : static_cast<double>(head) - 3.5));
            double total = sinks != nullptr ? std::exp(floats(sinks)[head]) : 0;
            std::vector<double> sums(layer.value_size);
            for (int32_t key = 0; key < kLength; ++key) {
                const int64_t row = key * layer.key_heads + head / (layer.heads / layer.key_heads);
                double score = 0;
                for (int64_t i = 0; i < layer.key_size; ++i)
                    score += kScale * static_cast<double>(q[query * layer.key_size + i]) * k[row * layer.key_size + i];
                if (layer.soft_cap != 0) score = layer.soft_cap * std::tanh(score / layer.soft_cap);
                const double weight = std::exp(score + slope * bias(query / layer.heads, {0, key}));
                total += weight;
                for (int64_t i = 0; i < layer.value_size; ++i) sums[i] += weight * v[row * layer.value_size + i];
            }
            for (const double sum : sums) results.push_back(sum / total);
        }
        return results;
    }

    Layer layer;
    ggml_tensor *queries = nullptr, *keys = nullptr, *values = nullptr, *sinks = nullptr;
};

constexpr Layer kLayers[] = {
    {},
    {.key_size = 72, .value_size = 40, .key_heads = 1},
    {.cache = GGML_TYPE_Q8_0, .key_size = 160, .value_size = 96, .window = 100},
    {.cache = GGML_TYPE_Q4_0, .key_heads = 6, .soft_cap = 3},
    {.cache = GGML_TYPE_BF16, .max_bias = 8, .sinks = true},
};

TEST_P(Attention, MatchesDoublePrecision) {
    for (const Layer& shape : kLayers) {
        make(shape);
        for (const auto& [first, count] : {std::pair(0, 3), {250, 47}, {600, 1}}) {
            EXPECT_TRUE(near(attend(first, count, in_order(), 2), reference(first, count)))
                << "layer " << &shape - kLayers << " from " << first;
        }
    }
}

TEST_P(Attention, ATokensResultDependsOnNeitherItsBatchNorTheThreadsNorWhereItsKeysLie) {
    for (const Layer& shape : kLayers) {
        make(shape);
        const std::vector<float> whole = attend(0, kLength, in_order(), 1);
        const int64_t width = layer.heads * layer.value_size;
        for (const auto& [first, count] : {std::pair(600, 1), {255, 2}, {509, 7}, {131, 300}}) {
            const auto expected = std::span(whole).subspan(first * width, count * width);
            EXPECT_TRUE(same_bits(attend(first, count, in_order(), 3), expected))
                << "layer " << &shape - kLayers << " from " << first;
            EXPECT_TRUE(same_bits(attend(first, count, scattered(), 2, count % 2 == 1), expected))
                << "layer " << &shape - kLayers << " from " << first;
        }
    }
}

TEST_P(Attention, AnIndexersTiesGoToTheEarliestKeysWhereverTheyLie) {
    Places places;
    places.cells = in_order();
    std::ranges::shuffle(places.cells, random);
    ggml_tensor* cache = tensor(GGML_TYPE_F32, {8, kLength});
    fill(cache, std::vector<float>(8 * kLength, 1));
    annotate(*cache, places);
    ggml_tensor* best =
        ggml_top_k(context, ggml_relu(context, ggml_mul_mat(context, cache, noise(GGML_TYPE_F32, {8}))), 5);
    run(best, 2);
    for (int32_t i = 0; i < 5; ++i) EXPECT_EQ(places.cells[static_cast<int32_t*>(best->data)[i]].index, i);
}

FOR_EACH_ISA(Attention);

}  // namespace
}  // namespace reprise::kernels
