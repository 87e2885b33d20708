// The IQ1, IQ2 and IQ3 types, which look their weights up, four or eight at a time, in grids too large for a vector.
// The look-ups are scalar, a row at a time; signs and scales are worked out for all rows at once. See formats-inl.h.
//
// A decoder gives its block's size, where in it the signs and scales start, its i-th grid entry,
// the signs and scales of weights [32u, 32u + 32), and d, which kUnit turns into the value of one step.
#if defined(REPRISE_KERNELS_GRID_FORMATS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_KERNELS_GRID_FORMATS_INL_H
#undef REPRISE_KERNELS_GRID_FORMATS_INL_H
#else
#define REPRISE_KERNELS_GRID_FORMATS_INL_H
#endif

#define GGML_COMMON_IMPL_CPP
#include <ggml-common.h>

#include "kernels/formats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::kernels::HWY_NAMESPACE {

// A little-endian field of one row's block.
template <class T = uint8_t>
HWY_INLINE uint32_t field(const std::byte* block, int offset) {
    T value;
    std::memcpy(&value, block + offset, sizeof value);
    return value;
}

// Bytes [From, To) of every row's block.
template <int From, int To>
class Tail {
public:
    HWY_INLINE explicit Tail(const Blocks& blocks) {
        for (int word = 0; word < kWords; word += 4) {
            const int first = std::min(word, kWords - 4);
            std::ranges::copy(load_transposed(blocks.first + From + 4 * first, blocks.stride), words_ + first);
        }
    }

    // What follows byte `offset` in its word.
    HWY_INLINE Words at(int offset) const {
        return hn::ShiftRightSame(words_[(offset - From) / 4], (offset - From) % 4 * 8);
    }

private:
    static constexpr int kWords = (To - From) / 4;
    Words words_[kWords];
};

// `Width` bits of a word, moved from bit `from` to bit `to`.
template <int Width>
HWY_INLINE Words word_bits(Words words, int from, int to = 0) {
    return hn::ShiftLeftSame(hn::And(hn::ShiftRightSame(words, from), hn::Set(kU32, (1U << Width) - 1)), to);
}

// A byte from each of four fields.
template <int Width>
HWY_INLINE Words bytes_from(Words low, Words high, int first, int step) {
    return hn::Or(hn::Or(word_bits<Width>(low, first), word_bits<Width>(low, first + step, 8)),
                  hn::Or(word_bits<Width>(high, first, 16), word_bits<Width>(high, first + step, 24)));
}

// Seven signs are stored, and the eighth makes their number even.
HWY_INLINE Words with_parity(Words bytes) {
    Words parity = bytes;
    for (const int shift : {4, 2, 1}) parity = hn::Xor(parity, hn::ShiftRightSame(parity, shift));
    return hn::Or(bytes, bits<1>(parity, 0, 7));
}

struct Unit {
    Words signs;      // a bit for each weight
    Words scales[2];  // for each half, the n of 2n + 1
};

HWY_INLINE Unit unit_in_word(Words word) {
    const Words scale = hn::ShiftRight<28>(word);
    return {with_parity(bytes_from<7>(word, hn::ShiftRight<14>(word), 0, 7)), {scale, scale}};
}

HWY_INLINE Unit unit_with_nibbles(Words signs, Words scales) {
    return {signs, {word_bits<4>(scales, 0), word_bits<4>(scales, 4)}};
}

struct LeadingD {
    static HWY_INLINE Words d(const Blocks& blocks, const auto&) { return leading_word(blocks); }
};

struct Iq2Xxs : LeadingD {
    static constexpr int kBytes = 66, kTail = 2;
    static constexpr float kUnit = 0.125F;
    static HWY_INLINE uint64_t entries(const std::byte* b, int i) {
        return iq2xxs_grid[field(b, 2 + i / 4 * 8 + i % 4)];
    }
    static HWY_INLINE Unit unit(const auto& tail, int u) { return unit_in_word(tail.at(6 + 8 * u)); }
};

struct Iq2Xs : LeadingD {
    static constexpr int kBytes = 74, kTail = 2;
    static constexpr float kUnit = 0.125F;
    static HWY_INLINE uint64_t entries(const std::byte* b, int i) {
        return iq2xs_grid[field<uint16_t>(b, 2 + 2 * i) & 511];
    }
    static HWY_INLINE Unit unit(const auto& tail, int u) {
        return unit_with_nibbles(with_parity(bytes_from<7>(tail.at(2 + 8 * u), tail.at(6 + 8 * u), 9, 16)),
                                 tail.at(66 + u));
    }
};

struct Iq2S : LeadingD {
    static constexpr int kBytes = 82, kTail = 34;
    static constexpr float kUnit = 0.125F;
    static HWY_INLINE uint64_t entries(const std::byte* b, int i) {
        return iq2s_grid[field(b, 2 + i) | (field(b, 66 + i / 4) << (8 - i % 4 * 2) & 0x300)];
    }
    static HWY_INLINE Unit unit(const auto& tail, int u) {
        return unit_with_nibbles(tail.at(34 + 4 * u), tail.at(74 + u));
    }
};

struct Iq3Xxs : LeadingD {
    static constexpr int kBytes = 98, kTail = 66;
    static constexpr float kUnit = 0.25F;
    static HWY_INLINE uint32_t entries(const std::byte* b, int i) { return iq3xxs_grid[field(b, 2 + i)]; }
    static HWY_INLINE Unit unit(const auto& tail, int u) { return unit_in_word(tail.at(66 + 4 * u)); }
};

struct Iq3S : LeadingD {
    static constexpr int kBytes = 110, kTail = 74;
    static constexpr float kUnit = 1;
    static HWY_INLINE uint32_t entries(const std::byte* b, int i) {
        return iq3s_grid[field(b, 2 + i) | (field(b, 66 + i / 8) << (8 - i % 8) & 0x100)];
    }
    static HWY_INLINE Unit unit(const auto& tail, int u) {
        const Words scale = word_bits<4>(tail.at(106 + u / 2), u % 2 * 4);
        return {tail.at(74 + 4 * u), {scale, scale}};
    }
};

// An IQ1 weight is -1, 0 or 1, shifted by an eighth. Its signs say which way, for eight or 32 weights alike.
struct Ternary {
    static constexpr float kUnit = 0.125F;
};

struct Iq1S : Ternary, LeadingD {
    static constexpr int kBytes = 50, kTail = 34;
    static HWY_INLINE uint64_t entries(const std::byte* b, int i) {
        return iq1s_grid[field(b, 2 + i) | (field<uint16_t>(b, 34 + i / 4 * 2) >> (i % 4 * 3) & 7) << 8];
    }
    static HWY_INLINE Unit unit(const auto& tail, int u) {
        const Words high = tail.at(34 + 2 * u);
        return {hn::Sub(hn::Zero(kU32), word_bits<1>(high, 15)), {word_bits<3>(high, 12), word_bits<3>(high, 12)}};
    }
};

struct Iq1M : Ternary {
    static constexpr int kBytes = 56, kTail = 32;
    static HWY_INLINE uint64_t entries(const std::byte* b, int i) {
        return iq1s_grid[field(b, i) | (field(b, 32 + i / 2) << (8 - i % 2 * 4) & 0x700)];
    }
    static HWY_INLINE Unit unit(const auto& tail, int u) {
        const Words ones = bytes_from<1>(tail.at(32 + 2 * u), tail.at(33 + 2 * u), 3, 4);
        const Words scales = tail.at(48 + u / 2 * 2);
        return {hn::Sub(hn::ShiftLeft<8>(ones), ones),
                {word_bits<3>(scales, u % 2 * 6), word_bits<3>(scales, u % 2 * 6 + 3)}};
    }
    static HWY_INLINE Words d(const Blocks&, const auto& tail) {
        Words d = hn::Zero(kU32);
        for (int i = 0; i < 4; ++i) d = hn::Or(d, word_bits<4>(tail.at(48 + 2 * i), 12, 4 * i));
        return d;
    }
};

template <class Decoder>
struct Grid {
    static constexpr Coding kCoding = {16, Scaling::integers, 64, 63};
    static constexpr int kWeights = 256, kBytes = Decoder::kBytes;

    using Entry = decltype(Decoder::entries(nullptr, 0));
    static constexpr int kEntries = kWeights / sizeof(Entry);

    static HWY_NOINLINE void look_up_rows(Blocks blocks, Entry (*HWY_RESTRICT rows)[kEntries]) {
        for (int64_t r = 0; r < kLanes; ++r) {
            prefetch(blocks.ahead + r * kBytes, kBytes);
#pragma GCC unroll 64
            for (int i = 0; i < kEntries; ++i) {
                Entry entry = Decoder::entries(blocks.first + r * blocks.stride, i);
                asm(""
                    : "+r"(
                        entry));  // scalar stores are quicker than the vectors that the optimiser would piece together
                rows[r][i] = entry;
            }
        }
    }

    // The codes of quad `quad` of a unit.
    static HWY_INLINE Words signed_codes(Words entries, Words signs, int quad) {
        const auto own_byte = hn::Add(hn::And(hn::Iota(kU8, 0), hn::Set(kU8, 12)), hn::Set(kU8, quad / 2));
        const auto own_bit = hn::BitCast(kU8, hn::Set(kU32, 0x08040201U << (quad % 2 * 4)));
        const auto negative = hn::TestBit(hn::TableLookupBytes(hn::BitCast(kU8, signs), own_byte), own_bit);
        auto base = hn::Set(kU8, kCoding.zero);
        auto step = hn::BitCast(kU8, entries);
        if constexpr (std::is_base_of_v<Ternary, Decoder>) {
            base = hn::Add(base, hn::ShiftLeft<3>(step));
            step = hn::Set(kU8, 1);
        }
        return hn::BitCast(kU32, hn::MaskedSubOr(hn::Add(base, step), negative, base, step));
    }

    static HWY_INLINE void unpack(Blocks blocks, Factors<kCoding>& factors, const auto& emit) {
        HWY_ALIGN Entry rows[kLanes][kEntries];
        look_up_rows(blocks, rows);
        const Tail<Decoder::kTail, kBytes> tail(blocks);
        factors.d = hn::Mul(f16_in<0>(Decoder::d(blocks, tail)), hn::Set(kF32, Decoder::kUnit));
#pragma GCC unroll 1
        for (int u = 0; u < 8; ++u) {
            const Unit unit = Decoder::unit(tail, u);
#pragma GCC unroll 2
            for (int half = 0; half < 2; ++half) {
                const auto entries =
                    load_transposed(reinterpret_cast<const std::byte*>(rows) + 32 * u + 16 * half, kWeights);
                const Words scale = hn::Add(hn::Add(unit.scales[half], unit.scales[half]), hn::Set(kU32, 1));
                emit(2 * u + half, make_group<kCoding>(scale, [&](int i) REPRISE_INLINE_LAMBDA {
                         return signed_codes(entries[i], unit.signs, 4 * half + i);
                     }));
            }
        }
    }
};

}  // namespace reprise::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
