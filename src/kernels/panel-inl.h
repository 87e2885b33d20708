// The one form into which every quantised type is unpacked (a panel of rows, a group at a time), and its product with
// 8-bit activations.
//
// A lane is a weight row, so nothing is ever summed across lanes. Within a group (the weights that share a scale) the
// sums are exact integers, which any order gives alike; floats are added one group or chunk at a time, in order of
// depth. A result therefore depends on neither the tile nor the vector width.
#if defined(REPRISE_KERNELS_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_KERNELS_PANEL_INL_H
#undef REPRISE_KERNELS_PANEL_INL_H
#else
#define REPRISE_KERNELS_PANEL_INL_H
#endif

#include <cstring>

#include "kernels/matmul_kernel.h"
#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::kernels::HWY_NAMESPACE {

constexpr int kChunk = 256;  // weights of a row that are unpacked at a time

constexpr bool kHasUnsignedDot = HWY_TARGET == HWY_AVX3_DL;  // four u8 x i8 products in one instruction
constexpr bool kHasOnlyPairs = HWY_TARGET == HWY_AVX2;       // two, saturating at 16 bits

enum class Scaling : uint8_t {
    floats,             // weight = scale[group] * (code - zero)
    integers,           // weight = d * scale[group] * (code - zero)
    integers_and_mins,  // weight = d * scale[group] * code - dmin * min[group]
};

struct Coding {
    int group;  // weights that share a scale
    Scaling scaling;
    int zero;
    int largest;  // of |code - zero|

    constexpr int groups() const { return kChunk / group; }
    constexpr int quads() const { return group / 4; }
    // Whether pairs of products can be summed in 16 bits for a whole group, which spares AVX2 a third of its work.
    constexpr bool sums_in_halves() const { return kHasOnlyPairs && quads() * 2 * largest * 127 <= INT16_MAX; }
};

// Values that fill a byte are offset to unsigned only where that has an instruction.
constexpr int kByteZero = kHasUnsignedDot ? 128 : 0;

// One group of kLanes rows.
template <Coding C>
struct Group {
    Words codes[C.quads()];  // four consecutive weights in each lane
    Words scale;             // a float or an integer; the integer twice over if sums_in_halves()
};

// What the groups of a chunk share, where scales are integers.
template <Coding C>
struct Factors {
    Floats d;
    Floats dmin;
    Words mins[C.groups() / 2];  // 16 bits each, in min_slot() order
};

// Masking alternate bytes of a word pairs min 0 with 2, and 1 with 3.
constexpr int min_slot(int group) { return (group & ~3) | ((group & 1) << 1) | ((group >> 1) & 1); }

// One chunk of one token: activation = scale * code.
template <Coding C>
struct Activations {
    int8_t codes[kChunk];
    float scales[C.scaling == Scaling::floats ? C.groups() : 1];
    int32_t offsets[C.zero != 0 ? C.groups() : 1];  // -zero * the group's sum of codes, where each dot product starts
    int16_t sums[C.scaling == Scaling::integers_and_mins ? C.groups() : 2];  // in min_slot() order
};

// Quantises the first `depth` values of a chunk.
template <Coding C>
HWY_INLINE void quantise(const float* values, int depth, Activations<C>& out) {
    constexpr int kSharing = C.scaling == Scaling::floats ? C.group : kChunk;
    const hn::Rebind<int8_t, decltype(kI32)> bytes;
    // Sums kept in halves need the first two and the last two values of each quad apart.
    const auto in_upper_half = hn::TestBit(hn::Iota(kI32, 0), hn::Set(kI32, 2));
    for (int first = 0; first < depth; first += kSharing) {
        Floats peaks = hn::Zero(kF32);
        for (int i = first; i < first + kSharing; i += kLanes)
            peaks = hn::Max(peaks, hn::Abs(hn::LoadU(kF32, values + i)));
        const float peak = hn::ReduceMax(kF32, peaks);
        out.scales[first / kSharing] = peak / 127;
        const Floats inverse = hn::Set(kF32, peak > 1e-36F ? 127 / peak : 0);

        for (int group = first / C.group; group < (first + kSharing) / C.group; ++group) {
            Ints total = hn::Zero(kI32);
            for (int i = group * C.group; i < (group + 1) * C.group; i += kLanes) {
                const Ints codes = hn::NearestInt(hn::Mul(hn::LoadU(kF32, values + i), inverse));
                hn::StoreU(hn::DemoteTo(bytes, codes), bytes, out.codes + i);
                total = hn::Add(total, codes);
            }
            if constexpr (C.scaling == Scaling::integers_and_mins) {
                out.sums[min_slot(group)] = static_cast<int16_t>(hn::ReduceSum(kI32, total));
            } else if constexpr (C.zero != 0 && C.sums_in_halves()) {
                const auto low =
                    static_cast<uint16_t>(-C.zero * hn::ReduceSum(kI32, hn::IfThenZeroElse(in_upper_half, total)));
                const auto high =
                    static_cast<uint16_t>(-C.zero * hn::ReduceSum(kI32, hn::IfThenElseZero(in_upper_half, total)));
                out.offsets[group] = static_cast<int32_t>(low | uint32_t{high} << 16);
            } else if constexpr (C.zero != 0) {
                out.offsets[group] = -C.zero * hn::ReduceSum(kI32, total);
            }
        }
    }
}

HWY_INLINE Ints broadcast_word(const void* from) {
    int32_t word = 0;
    std::memcpy(&word, from, sizeof word);
    return hn::Set(kI32, word);
}

HWY_INLINE Ints dot_halves(Ints a, Ints b) {
    return hn::WidenMulPairwiseAdd(kI32, hn::BitCast(kI16, a), hn::BitCast(kI16, b));
}

HWY_INLINE Ints add_halves(Ints halves) { return dot_halves(halves, hn::Set(kI32, 0x10001)); }

// sum + the dot product of each lane's four weights and four activations.
template <Coding C>
HWY_INLINE Ints add_quad(Ints sum, Words weight_codes, Ints activation_codes) {
    const auto weights = hn::BitCast(kU8, weight_codes);
    const auto signed_weights = hn::BitCast(kI8, weight_codes);
    const auto activations = hn::BitCast(kI8, activation_codes);
    if constexpr (kHasUnsignedDot) {
        return hn::SumOfMulQuadAccumulate(kI32, weights, activations, sum);
    } else if constexpr (!kHasOnlyPairs) {
        return hn::SumOfMulQuadAccumulate(kI32, signed_weights, activations, sum);
    } else if constexpr (C.sums_in_halves()) {
        return hn::BitCast(kI32,
                           hn::Add(hn::BitCast(kI16, sum), hn::SatWidenMulPairwiseAdd(kI16, weights, activations)));
    } else if constexpr (C.largest < 64) {
        return hn::Add(sum, add_halves(hn::BitCast(kI32, hn::SatWidenMulPairwiseAdd(kI16, weights, activations))));
    } else {
        // Moving the sign to the activation keeps a pair of products from saturating.
        const auto pairs = hn::SatWidenMulPairwiseAdd(kI16, hn::BitCast(kU8, hn::Abs(signed_weights)),
                                                      hn::IfNegativeThenNegOrUndefIfZero(signed_weights, activations));
        return hn::Add(sum, add_halves(hn::BitCast(kI32, pairs)));
    }
}

constexpr int kPanels = 2;  // of kLanes rows each, in a full tile

using Sums = Floats[kPanels];  // of one column

// Adds one chunk of Panels x Columns products to `sums`: give it each group, then call finish(). With float scales,
// the groups must come in order.
template <Coding C, int Panels, int Columns>
class Tile {
public:
    HWY_INLINE Tile(const Column* columns, size_t input_offset, Sums* sums, int first_panel)
        : sums_(sums), first_panel_(first_panel) {
        for_each([&](int c, int p) REPRISE_INLINE_LAMBDA {
            inputs_[c] = reinterpret_cast<const Activations<C>*>(columns[c].input + input_offset);
            if constexpr (kFloatScales) {
                totals_[c][p] = sums[c][first_panel + p];
            } else {
                totals_[c][p] = hn::Zero(kI32);
            }
        });
    }

    HWY_INLINE void add(int64_t index, const Group<C>* groups) {
        Ints dots[Columns][Panels];
        for_each([&](int c, int p) REPRISE_INLINE_LAMBDA {
            dots[c][p] = C.zero != 0 ? hn::Set(kI32, inputs_[c]->offsets[index]) : hn::Zero(kI32);
        });
#pragma GCC unroll 8
        for (int64_t quad = 0; quad < kQuads; ++quad) {
            for_each([&](int c, int p) REPRISE_INLINE_LAMBDA {
                const Ints activations = broadcast_word(inputs_[c]->codes + index * C.group + 4 * quad);
                dots[c][p] = add_quad<C>(dots[c][p], groups[p].codes[quad], activations);
#if HWY_TARGET == HWY_AVX2
                // The optimiser would otherwise put off all the additions, and spill each product meanwhile.
                asm volatile("" : "+x"(dots[c][p].raw));
#endif
            });
        }
        for_each([&](int c, int p) REPRISE_INLINE_LAMBDA {
            const Ints dot = dots[c][p];
            if constexpr (kFloatScales) {
                const Floats scale =
                    hn::Mul(hn::BitCast(kF32, groups[p].scale), hn::Set(kF32, inputs_[c]->scales[index]));
                totals_[c][p] =
                    hn::MulAdd(hn::ConvertTo(kF32, C.sums_in_halves() ? add_halves(dot) : dot), scale, totals_[c][p]);
            } else {
                const Ints scale = hn::BitCast(kI32, groups[p].scale);
                totals_[c][p] =
                    hn::Add(totals_[c][p], C.sums_in_halves() ? dot_halves(dot, scale) : hn::Mul(dot, scale));
            }
        });
    }

    HWY_INLINE void finish(const Factors<C>* factors) {
        for_each([&](int c, int p) REPRISE_INLINE_LAMBDA {
            Floats& sum = sums_[c][first_panel_ + p];
            if constexpr (kFloatScales) {
                sum = totals_[c][p];
            } else {
                Floats value = hn::Mul(hn::ConvertTo(kF32, totals_[c][p]), factors[p].d);
                if constexpr (C.scaling == Scaling::integers_and_mins) {
                    Ints mins = hn::Zero(kI32);
                    for (int pair = 0; pair < C.groups() / 2; ++pair) {
                        mins = hn::SatWidenMulPairwiseAccumulate(
                            kI32, hn::BitCast(kI16, factors[p].mins[pair]),
                            hn::BitCast(kI16, broadcast_word(inputs_[c]->sums + 2 * pair)), mins);
                    }
                    value = hn::NegMulAdd(hn::ConvertTo(kF32, mins), factors[p].dmin, value);
                }
                sum = hn::MulAdd(value, hn::Set(kF32, inputs_[c]->scales[0]), sum);
            }
        });
    }

private:
    static constexpr bool kFloatScales = C.scaling == Scaling::floats;
    static constexpr int kQuads = C.quads();

    template <class Body>
    static HWY_INLINE void for_each(const Body& body) {
#pragma GCC unroll 8
        for (int c = 0; c < Columns; ++c) {
#pragma GCC unroll 2
            for (int p = 0; p < Panels; ++p) body(c, p);
        }
    }

    std::conditional_t<kFloatScales, Floats, Ints> totals_[Columns][Panels];
    const Activations<C>* inputs_[Columns];
    Sums* sums_;
    int first_panel_;
};

}  // namespace reprise::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
