// How each GGUF quantisation is unpacked, without loss, from its plain layout into Groups and Factors.
//
// A format gives its Coding, its block's size in weights and bytes, and unpack(), which reads one block from
// each of kLanes rows and calls emit(index in the block, group) for each group. It never reads outside those blocks.
#if defined(REPRISE_KERNELS_FORMATS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_KERNELS_FORMATS_INL_H
#undef REPRISE_KERNELS_FORMATS_INL_H
#else
#define REPRISE_KERNELS_FORMATS_INL_H
#endif

#include "kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::kernels::HWY_NAMESPACE {

// The same block of kLanes rows.
struct Blocks {
    const std::byte* first;
    size_t stride;
    const std::byte* ahead;  // as many bytes, to fetch meanwhile: a burst of prefetches would stall

    HWY_INLINE std::array<Words, 4> words_at(int offset) {
        prefetch(ahead, 16 * kLanes);
        ahead += 16 * kLanes;
        return load_transposed(first + offset, stride);
    }
};

// `Width` bits of each byte, moved from bit `from` to bit `to`.
template <int Width>
HWY_INLINE Words bits(Words words, int from, int to = 0) {
    const Words moved = from >= to ? hn::ShiftRightSame(words, from - to) : hn::ShiftLeftSame(words, to - from);
    return hn::And(moved, hn::Set(kU32, (((1U << Width) - 1) << to) * 0x01010101U));
}

// The F16 in the low (0) or high (1) half of each word.
template <int Half>
HWY_INLINE Floats f16_in(Words words) {
    const auto halves = hn::TruncateTo(hn::Rebind<uint16_t, decltype(kU32)>(), hn::ShiftRight<16 * Half>(words));
    return hn::PromoteTo(kF32, hn::BitCast(hn::Rebind<hwy::float16_t, decltype(kU32)>(), halves));
}

HWY_INLINE Words subtract_from_bytes(Words words, uint8_t amount) {
    return hn::BitCast(kU32, hn::Sub(hn::BitCast(kU8, words), hn::Set(kU8, amount)));
}

// An integer scale, from signed byte `index` of each word.
template <Coding C>
HWY_INLINE Words scale_in(Words bytes, int index) {
    const auto scale =
        hn::BitCast(kU32, hn::ShiftRight<24>(hn::BitCast(kI32, hn::ShiftLeftSame(bytes, 24 - 8 * index))));
    return C.sums_in_halves() ? hn::Or(hn::ShiftLeft<16>(scale), hn::And(scale, hn::Set(kU32, 0xffff))) : scale;
}

template <Coding C>
HWY_INLINE void set_mins(Factors<C>& factors, int first_group, Words bytes) {
    factors.mins[first_group / 2] = hn::And(bytes, hn::Set(kU32, 0x00ff00ff));
    factors.mins[first_group / 2 + 1] = hn::And(hn::ShiftRight<8>(bytes), hn::Set(kU32, 0x00ff00ff));
}

template <Coding C, class CodesOf>
HWY_INLINE Group<C> make_group(Words scale, const CodesOf& codes_of) {
    constexpr int kQuads = C.quads();
    Group<C> group;
#pragma GCC unroll 8
    for (int quad = 0; quad < kQuads; ++quad) group.codes[quad] = codes_of(quad);
    group.scale = scale;
    return group;
}

using Table = std::array<int8_t, 16>;
constexpr Table kIq4Values = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
constexpr Table kFp4Values = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// 32 weights in 16 bytes: the low nibbles, then the high ones, each an index into `table`.
template <Coding C>
HWY_INLINE Group<C> look_up(Words scale, const std::array<Words, 4>& nibbles, const Table& table) {
    const auto codes = hn::Add(hn::BitCast(kU8, hn::LoadDup128(kI8, table.data())), hn::Set(kU8, C.zero));
    return make_group<C>(scale, [&](int i) REPRISE_INLINE_LAMBDA {
        return hn::BitCast(kU32, hn::TableLookupBytes(codes, hn::BitCast(kU8, bits<4>(nibbles[i % 4], i / 4 * 4))));
    });
}

// Q2_K, Q3_K and Q6_K keep two bits of each weight in four pieces of 16 bytes. A piece has a plane for each of four
// groups.
constexpr int group_in_piece(int piece, int plane) { return 8 * (piece / 2) + 2 * plane + piece % 2; }

struct Q2K {
    static constexpr Coding kCoding = {16, Scaling::integers_and_mins, 0, 3};
    static constexpr int kWeights = 256, kBytes = 84;  // scales and mins, codes, d, dmin

    static HWY_INLINE void unpack(Blocks blocks, Factors<kCoding>& factors, const auto& emit) {
        const auto scales = blocks.words_at(0);
#pragma GCC unroll 4
        for (int piece = 0; piece < 4; ++piece) {
            set_mins(factors, 4 * piece, bits<4>(scales[piece], 4));
            const auto words = blocks.words_at(16 + 16 * piece);
#pragma GCC unroll 4
            for (int plane = 0; plane < 4; ++plane) {
                const int group = group_in_piece(piece, plane);
                emit(group,
                     make_group<kCoding>(scale_in<kCoding>(bits<4>(scales[group / 4], 0), group % 4),
                                         [&](int i) REPRISE_INLINE_LAMBDA { return bits<2>(words[i], 2 * plane); }));
            }
        }
        const Words tail = blocks.words_at(kBytes - 16)[3];
        factors.d = f16_in<0>(tail);
        factors.dmin = f16_in<1>(tail);
    }
};

struct Q3K {
    static constexpr Coding kCoding = {16, Scaling::integers, 4, 4};
    static constexpr int kWeights = 256, kBytes = 110;  // third bits, low bits, 6-bit scales, d

    static HWY_INLINE void unpack(Blocks blocks, Factors<kCoding>& factors, const auto& emit) {
        const auto packed = blocks.words_at(92);
        Words scales[4];
        for (int i = 0; i < 4; ++i) {
            scales[i] =
                subtract_from_bytes(hn::Or(bits<4>(packed[1 + i % 2], i / 2 * 4), bits<2>(packed[3], 2 * i, 4)), 32);
        }
        const std::array<Words, 4> high[2] = {blocks.words_at(0), blocks.words_at(16)};
#pragma GCC unroll 4
        for (int piece = 0; piece < 4; ++piece) {
            const auto words = blocks.words_at(32 + 16 * piece);
#pragma GCC unroll 4
            for (int plane = 0; plane < 4; ++plane) {
                const int group = group_in_piece(piece, plane);
                emit(group, make_group<kCoding>(scale_in<kCoding>(scales[group / 4], group % 4),
                                                [&](int i) REPRISE_INLINE_LAMBDA {
                                                    return hn::Or(bits<2>(words[i], 2 * plane),
                                                                  bits<1>(high[piece % 2][i], group / 2, 2));
                                                }));
            }
        }
        factors.d = f16_in<1>(blocks.words_at(kBytes - 16)[3]);
    }
};

// Q4_K and Q5_K: d, dmin, eight 6-bit scales and mins, (fifth bits,) then two groups in each 32 bytes.
template <int Bits>
struct Q45K {
    static constexpr Coding kCoding = {32, Scaling::integers_and_mins, 0, (1 << Bits) - 1};
    static constexpr int kWeights = 256, kBytes = 16 + 32 * Bits;

    static HWY_INLINE void unpack(Blocks blocks, Factors<kCoding>& factors, const auto& emit) {
        const auto head = blocks.words_at(0);
        factors.d = f16_in<0>(head[0]);
        factors.dmin = f16_in<1>(head[0]);
        set_mins(factors, 0, bits<6>(head[2], 0));
        set_mins(factors, 4, hn::Or(bits<4>(head[3], 4), bits<2>(head[2], 6, 4)));
        const Words scales[2] = {bits<6>(head[1], 0), hn::Or(bits<4>(head[3], 0), bits<2>(head[1], 6, 4))};
        std::array<Words, 4> fifth[2];
        if constexpr (Bits == 5) fifth[0] = blocks.words_at(16), fifth[1] = blocks.words_at(32);
#pragma GCC unroll 4
        for (int pair = 0; pair < 4; ++pair) {
            const int offset = kBytes - 128 + 32 * pair;
            const std::array<Words, 4> words[2] = {blocks.words_at(offset), blocks.words_at(offset + 16)};
#pragma GCC unroll 2
            for (int nibble = 0; nibble < 2; ++nibble) {
                const int group = 2 * pair + nibble;
                emit(group, make_group<kCoding>(
                                scale_in<kCoding>(scales[group / 4], group % 4), [&](int i) REPRISE_INLINE_LAMBDA {
                                    const Words low = bits<4>(words[i / 4][i % 4], 4 * nibble);
                                    return Bits == 5 ? hn::Or(low, bits<1>(fifth[i / 4][i % 4], group, 4)) : low;
                                }));
            }
        }
    }
};

struct Q6K {
    static constexpr Coding kCoding = {16, Scaling::integers, 32, 32};
    static constexpr int kWeights = 256, kBytes = 210;  // low nibbles, top two bits, scales, d

    static HWY_INLINE void unpack(Blocks blocks, Factors<kCoding>& factors, const auto& emit) {
        const auto scales = blocks.words_at(192);
#pragma GCC unroll 4
        for (int piece = 0; piece < 4; ++piece) {
            const auto high = blocks.words_at(128 + 16 * piece);
#pragma GCC unroll 2
            for (int odd = 0; odd < 2; ++odd) {
                const auto low = blocks.words_at(64 * (piece / 2) + 32 * odd + 16 * (piece % 2));
#pragma GCC unroll 2
                for (int nibble = 0; nibble < 2; ++nibble) {
                    const int plane = odd + 2 * nibble;
                    const int group = group_in_piece(piece, plane);
                    emit(group, make_group<kCoding>(
                                    scale_in<kCoding>(scales[group / 4], group % 4), [&](int i) REPRISE_INLINE_LAMBDA {
                                        return hn::Or(bits<4>(low[i], 4 * nibble), bits<2>(high[i], 2 * plane, 4));
                                    }));
                }
            }
        }
        factors.d = f16_in<1>(blocks.words_at(kBytes - 16)[3]);
    }
};

struct Iq4Xs {
    static constexpr Coding kCoding = {32, Scaling::integers, kByteZero, 127};
    static constexpr int kWeights = 256, kBytes = 136;  // d, top bits of scales, their low nibbles, codes

    static HWY_INLINE void unpack(Blocks blocks, Factors<kCoding>& factors, const auto& emit) {
        const auto head = blocks.words_at(0);
        factors.d = f16_in<0>(head[0]);
        for (int group = 0; group < 8; ++group) {
            const Words low = hn::And(hn::ShiftRightSame(head[1], 4 * group), hn::Set(kU32, 0x0f));
            const Words high = hn::And(hn::ShiftRightSame(head[0], 12 + 2 * group), hn::Set(kU32, 0x30));
            emit(group, look_up<kCoding>(hn::Sub(hn::Or(low, high), hn::Set(kU32, 32)), blocks.words_at(8 + 16 * group),
                                         kIq4Values));
        }
    }
};

// The formats below have blocks of one group, which start with its scale.

HWY_INLINE Words leading_word(Blocks blocks) { return load_transposed(blocks.first, blocks.stride)[0]; }

HWY_INLINE Words leading_f16(Blocks blocks) { return hn::BitCast(kU32, f16_in<0>(leading_word(blocks))); }

// Q4_0 and Q5_0: d, (fifth bits,) then nibbles.
template <int Bits>
struct Q450 {
    static constexpr Coding kCoding = {32, Scaling::floats, 1 << (Bits - 1), 1 << (Bits - 1)};
    static constexpr int kWeights = 32, kBytes = 2 + 4 * Bits;

    static HWY_INLINE void unpack(Blocks blocks, Factors<kCoding>&, const auto& emit) {
        const Words fifth = blocks.words_at(2)[0];
        const auto words = blocks.words_at(kBytes - 16);
        emit(0, make_group<kCoding>(leading_f16(blocks), [&](int i) REPRISE_INLINE_LAMBDA {
                 const Words low = bits<4>(words[i % 4], i / 4 * 4);
                 // The product puts bit b of the nibble on bit 4 of byte b.
                 const Words nibble = hn::And(hn::ShiftRightSame(fifth, 4 * i), hn::Set(kU32, 0x0f));
                 return Bits == 5 ? hn::Or(low, bits<1>(hn::Mul(nibble, hn::Set(kU32, 0x02040810)), 4, 4)) : low;
             }));
    }
};

struct Q80 {
    static constexpr Coding kCoding = {32, Scaling::floats, kByteZero, 127};
    static constexpr int kWeights = 32, kBytes = 34;

    static HWY_INLINE void unpack(Blocks blocks, Factors<kCoding>&, const auto& emit) {
        const std::array<Words, 4> words[2] = {blocks.words_at(2), blocks.words_at(18)};
        emit(0, make_group<kCoding>(leading_f16(blocks), [&](int i) REPRISE_INLINE_LAMBDA {
                 return subtract_from_bytes(words[i / 4][i % 4], kByteZero);
             }));
    }
};

struct Iq4Nl {
    static constexpr Coding kCoding = Q80::kCoding;
    static constexpr int kWeights = 32, kBytes = 18;

    static HWY_INLINE void unpack(Blocks blocks, Factors<kCoding>&, const auto& emit) {
        emit(0, look_up<kCoding>(leading_f16(blocks), blocks.words_at(2), kIq4Values));
    }
};

struct Mxfp4 {
    static constexpr Coding kCoding = Q450<5>::kCoding;
    static constexpr int kWeights = 32, kBytes = 17;

    // The scale is 2^(e - 128), since the table holds twice the values; below e = 2 that is a subnormal.
    static HWY_INLINE void unpack(Blocks blocks, Factors<kCoding>&, const auto& emit) {
        const Words e = hn::And(leading_word(blocks), hn::Set(kU32, 0xff));
        const Words one = hn::Set(kU32, 1);
        const Words scale =
            hn::IfThenElse(hn::Gt(e, one), hn::ShiftLeft<23>(hn::Sub(e, one)), hn::ShiftLeft<21>(hn::Add(e, one)));
        emit(0, look_up<kCoding>(scale, blocks.words_at(1), kFp4Values));
    }
};

}  // namespace reprise::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
