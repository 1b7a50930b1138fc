// The kernel of Brdgmm, for A of each type. Tier code only.
#pragma once

#include "gemm/passes.h"
#include "gemm/sums.h"

namespace isaproof::simd {
namespace {

template <class Element>
struct Depthwise {
  using Sum = SumOf<Element>;

  static auto start(const Sum* out, bool accumulate) {
    return accumulate ? get(out) : repeated(Sum{});
  }

  template <class Vector, class... N>
  static Vector add_term(Vector sum, const Element* a, const Sum* b, int32_t zero_point, N... n) {
    Vector x = get(a, n...);
    if constexpr (sizeof(Element) == 1) x = sub(x, splat_int(zero_point));
    return add_product(sum, x, get(b));
  }

  template <class Body>
  static void each_term(const gemm::DepthwiseArgs& args, int64_t row, int64_t col, Body body) {
    for (const auto *term = args.terms, *end = term + args.count; term != end; ++term) {
      if (row < term->first || row >= term->last) continue;
      body(reinterpret_cast<const Element*>(term->a + (row - term->first) * term->a_row) + col,
           reinterpret_cast<const Sum*>(term->b) + col);
    }
  }

  __attribute__((flatten)) static void run(const gemm::DepthwiseArgs args) {
    const int32_t zero_point = args.a_zero_point;
    const int w = lanes();
    for (int64_t row = 0; row < args.rows; ++row) {
      Sum* out = reinterpret_cast<Sum*>(args.out.data + row * args.out.stride);
      int64_t col = 0;
      for (; col + 4 * w <= args.cols; col += 4 * w, out += 4 * w) {
        auto s0 = start(out, args.accumulate), s1 = start(out + w, args.accumulate);
        auto s2 = start(out + 2 * w, args.accumulate), s3 = start(out + 3 * w, args.accumulate);
        each_term(args, row, col, [&](const Element* a, const Sum* b) {
          s0 = add_term(s0, a, b, zero_point);
          s1 = add_term(s1, a + w, b + w, zero_point);
          s2 = add_term(s2, a + 2 * w, b + 2 * w, zero_point);
          s3 = add_term(s3, a + 3 * w, b + 3 * w, zero_point);
        });
        put(out, s0), put(out + w, s1), put(out + 2 * w, s2), put(out + 3 * w, s3);
      }
      for (; col < args.cols; col += w, out += w) {
        const int64_t left = args.cols - col;
        auto sum = start(out, args.accumulate);
        each_term(args, row, col, [&](const Element* a, const Sum* b) {
          sum = left >= w ? add_term(sum, a, b, zero_point)
                          : add_term(sum, a, b, zero_point, static_cast<int>(left));
        });
        put(out, sum);
      }
    }
  }
};

}  // namespace
}  // namespace isaproof::simd
