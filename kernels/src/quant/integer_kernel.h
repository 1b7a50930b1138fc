// Dynamic quantisation of A, and its product with integer weights, written once for every tier.
#pragma once

#include <type_traits>

#include "quant/dot_products.h"

namespace isaproof::quant {
namespace {

// Where Block::column_terms has vector v of the tile that starts at `col`, which starts a panel.
inline int64_t term_index(int64_t segments, int64_t segment, int64_t col, int v) {
  const int64_t panel = v * lanes() / kPanelCols;
  return col * segments + (panel * segments + segment) * kPanelCols + v * lanes() % kPanelCols;
}

template <int kBits, class Ops = Dot<kBits>>
struct IntegerTiles {
  static constexpr bool kUnsignedA = !std::is_same_v<Ops, Dot<kBits>>;
  using B = TileOfB<kBits>;
  static constexpr int kRows = Ops::kRows;
  static constexpr int vectors(int rows) { return Ops::vectors(rows); }

  template <int kHalf, int R, int V>
  [[gnu::always_inline]] static void add_half(IVec (&sums)[R][V], const char* a, int64_t a_row,
                                              const B& b, const char* unit) {
    decltype(Ops::prepare(IVec{})) codes[V];
    UNROLL for (int v = 0; v < V; ++v) {
      const IVec word = read<IVec>(unit + b.offset(v) + (kBits == 8 ? kHalf * kLineBytes : 0));
      const IVec nibbles = bit_and(kHalf ? shift_right<4>(word) : word, splat_int(0x0f0f0f0f));
      codes[v] = Ops::prepare(kBits == 8 ? word : nibbles);
    }
    UNROLL for (int r = 0; r < R; ++r) {
      UNROLL for (int v = 0; v < V; ++v)
          Ops::template add<kHalf>(sums[r][v], a + r * a_row, codes[v]);
    }
  }

  template <int R, int V>
  [[gnu::always_inline]] static void add_units(IVec (&sums)[R][V], const char* a, int64_t a_row,
                                               const B& b, const char* unit, int64_t count) {
    // One row has too few sums to hide a dot product's latency, so each half gets its own.
    constexpr bool kSplit = R == 1 && !Ops::kNarrowUnits && !kUnsignedA;
    IVec others[R][V] = {};
    const char* const end = a + count * kUnitRows;
    pin(sums);
    _Pragma("GCC unroll 1") do {
      if constexpr (kUnsignedA) {
        Ops::add_unit(sums, a, a_row, [&](int half, int v) {
          return read<IVec>(unit + b.offset(v) + half * kLineBytes);
        });
      } else {
        b.template prefetch<V>(unit);
        add_half<0>(sums, a, a_row, b, unit);
        add_half<1>(kSplit ? others : sums, a, a_row, b, R > 4 ? afresh(unit) : unit);
      }
      unit += B::kUnitBytes;
      a += kUnitRows;
    }
    while (a != end);
    pin(sums);
    UNROLL for (int v = 0; v < (kSplit ? V : 0); ++v) sums[0][v] = add(sums[0][v], others[0][v]);
  }

  template <int R, int V>
  [[gnu::always_inline]] static void add_segment(IVec (&sums)[R][V], const char* a, int64_t a_row,
                                                 const B& b, const Segment& segment) {
    const char* const unit = b.first_unit(segment);
    if constexpr (!Ops::kNarrowUnits) {
      add_units(sums, a, a_row, b, unit, segment.units);
    } else {
      for (int64_t done = 0; done < segment.units; done += Ops::kNarrowUnits) {
        const int64_t left = segment.units - done;
        IVec narrow[R][V] = {};
        add_units(narrow, a + done * kUnitRows, a_row, b, unit + done * B::kUnitBytes,
                  left < Ops::kNarrowUnits ? left : Ops::kNarrowUnits);
        UNROLL for (int r = 0; r < R; ++r) {
          UNROLL for (int v = 0; v < V; ++v) sums[r][v] = add(sums[r][v], Ops::widen(narrow[r][v]));
        }
      }
    }
  }

  template <int R, int V>
  [[gnu::noinline]] static void run(const Product& p, int64_t row, int64_t col) {
    const DType format = p.block.b.format;
    const int32_t excess = Ops::kOffset + (format == DType::u8   ? -128
                                           : format == DType::s4 ? 8
                                                                 : 0);
    const B b(p.block.b, col);
    const Totals<R, V> totals(p, row, col);
    const int64_t a_row = p.a_row, count = p.block.segment_count;
    const char* a = p.a + row * a_row;
    const Segment* const segments = p.block.segments;
    const int32_t* const terms = p.block.column_terms;
    const bool corrects = (kUnsignedA && excess) || b.has_zero_points(DType::u8);
    for (int64_t s = 0; s < count; ++s) {
      const Segment& segment = segments[s];
      const auto sum_of_a = [&](int r) { return read<SegmentHeader>(a + r * a_row).sum; };
      IVec sums[R][V];
      UNROLL for (int r = 0; r < R; ++r) {
        UNROLL for (int v = 0; v < V; ++v) {
          sums[r][v] = kUnsignedA ? load_int(terms + term_index(count, s, col, v))
                                  : splat_int(-excess * sum_of_a(r));
        }
      }
      add_segment(sums, a + sizeof(SegmentHeader), a_row, b, segment);

      if (corrects) {
        UNROLL for (int v = 0; v < V; ++v) {
          IVec zero_point = splat_int(kUnsignedA ? excess : 0);
          if (b.has_zero_points(DType::u8))
            zero_point = add(zero_point, b.integer_zero_point(segment, v));
          UNROLL for (int r = 0; r < R; ++r) {
            sums[r][v] = sub(sums[r][v], mul(zero_point, splat_int(sum_of_a(r))));
          }
        }
      }
      Vec values[R][V], scales[V];
      UNROLL for (int r = 0; r < R; ++r) {
        UNROLL for (int v = 0; v < V; ++v) values[r][v] = to_float(sums[r][v]);
      }
      if (b.has_zero_points(DType::f32)) {
        UNROLL for (int v = 0; v < V; ++v) {
          const Vec zero_point = b.zero_point(segment, v);
          UNROLL for (int r = 0; r < R; ++r) {
            values[r][v] = fnma(zero_point, to_float(splat_int(sum_of_a(r))), values[r][v]);
          }
        }
      }
      UNROLL for (int v = 0; v < V; ++v) scales[v] = b.scale(segment, v);
      UNROLL for (int r = 0; r < R; ++r) {
        const Vec scale = splat(read<SegmentHeader>(a + r * a_row).scale);
        UNROLL for (int v = 0; v < V; ++v)
            totals.add_product(r, v, mul(values[r][v], scale), scales[v]);
      }
      a += sizeof(SegmentHeader) + segment.units * kUnitRows;
    }
  }
};

float scale_for(const float* x, int64_t count) {
  // max() drops a NaN. Multiplying by zero keeps it, and makes one of infinity.
  Vec largest[2] = {}, poison[2] = {};
  const auto take = [&](int chain, Vec v) {
    largest[chain] = max(abs(v), largest[chain]);
    poison[chain] = add(poison[chain], mul(v, zero()));
  };
  int64_t i = 0;
  for (; i + 2 * lanes() <= count; i += 2 * lanes()) {
    take(0, load(x + i));
    take(1, load(x + i + lanes()));
  }
  for (; i < count; i += lanes()) take(0, load(x + i, count - i < lanes() ? count - i : lanes()));
  return reduce_max(max(largest[0], largest[1])) / 127 + reduce_add(add(poison[0], poison[1]));
}

template <class Code>
int32_t quantise(const float* x, int64_t count, float scale, char* bytes) {
  auto* const to = reinterpret_cast<Code*>(bytes);
  IVec sum = splat_int(0);
  // A subnormal scale is too coarse to keep the quotient in range.
  const auto quantised = [&](Vec v) {
    const IVec q = to_int(max(min(div(v, splat(scale)), splat(127)), splat(-127)));
    sum = add(sum, q);
    return std::is_signed_v<Code> ? q : add(q, splat_int(128));
  };
  int64_t i = 0;
  for (; i + lanes() <= count; i += lanes()) store_int(to + i, quantised(load(x + i)));
  if (i < count) store_int(to + i, quantised(load(x + i, count - i)), count - i);
  return static_cast<int32_t>(reduce_add(to_float(sum)));  // exact for up to 132,104 elements
}

#if defined(__AVX2__)
// A term is the product with a row of zeros, as UnsignedA holds them, negated.
void column_terms(const Block& block, int64_t cols, int32_t* to) {
  constexpr int kVectors = kPanelCols / lanes();
  constexpr char kZeros[] = "\x80\x80\x80\x80\x80\x80\x80\x80";
  for (int64_t col = 0; col < cols; col += kPanelCols) {
    const TileOfB<8> b(block.b, col);
    for (int64_t s = 0; s < block.segment_count; ++s) {
      IVec sums[1][kVectors] = {};
      const char* unit = b.first_unit(block.segments[s]);
      for (int64_t i = 0; i < block.segments[s].units; ++i, unit += b.kUnitBytes) {
        b.prefetch<kVectors>(unit);
        UnsignedA::add_unit(sums, kZeros, 0, [&](int half, int v) {
          return read<IVec>(unit + b.offset(v) + half * kLineBytes);
        });
      }
      UNROLL for (int v = 0; v < kVectors; ++v) {
        store_int(to + term_index(block.segment_count, s, col, v), sub(splat_int(0), sums[0][v]));
      }
    }
  }
}

namespace unsigned_a {
void TIER_NAME(qmatmul_s8w8)(const Product& p) {
  record_kernel(__func__);
  cover<IntegerTiles<8, UnsignedA>>(p);
}

constexpr IntegerKernel kKernel = {
    TIER_NAME(qmatmul_s8w8),      scale_for, quantise<uint8_t>, nullptr, column_terms,
    UnsignedA::kNeedsReducedRange};
}  // namespace unsigned_a

constexpr const IntegerKernel* kWithUnsignedA = &unsigned_a::kKernel;
#else
constexpr const IntegerKernel* kWithUnsignedA = nullptr;
#endif

}  // namespace

// The function carries its table row's name, for last_kernel() and for backtraces.
#define INTEGER_KERNEL(stem, bits, with_unsigned_a)                                   \
  namespace {                                                                         \
  namespace multiply {                                                                \
  void TIER_NAME(stem)(const Product& p) {                                            \
    record_kernel(__func__);                                                          \
    cover<IntegerTiles<bits>>(p);                                                     \
  }                                                                                   \
  }                                                                                   \
  }                                                                                   \
  extern const IntegerKernel TIER_NAME(stem) = {multiply::TIER_NAME(stem), scale_for, \
                                                quantise<int8_t>, with_unsigned_a}

INTEGER_KERNEL(qmatmul_s8w8, 8, kWithUnsignedA);
INTEGER_KERNEL(qmatmul_s8w4, 4, nullptr);

}  // namespace isaproof::quant
