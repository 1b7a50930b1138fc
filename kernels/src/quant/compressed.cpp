#include "quant/compressed.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace isaproof::quant {

using gemm::ceil_div;

int64_t Grouping::cut(int64_t begin, int64_t rows, Segment* segments) const {
  const int64_t last = begin + rows;
  int64_t scale_group = begin / scale, zero_point_group = begin / zero_point, a_group = begin / a;
  int64_t count = 0;
  while (begin < last) {
    const int64_t scale_end = (scale_group + 1) * scale, a_end = (a_group + 1) * a;
    const int64_t zero_point_end = (zero_point_group + 1) * zero_point;
    const int64_t end = std::min({last, scale_end, zero_point_end, a_end});
    const int64_t first_unit = begin / kUnitRows, units = ceil_div(end, kUnitRows) - first_unit;
    segments[count++] = {begin, end, first_unit, units, scale_group, zero_point_group};
    scale_group += end == scale_end;
    zero_point_group += end == zero_point_end;
    a_group += end == a_end;
    begin = end;
  }
  return count;
}

int64_t Grouping::most_segments(int64_t rows) const {
  int64_t cuts = 0, common = 0;
  for (const int64_t size : {scale, zero_point, a}) {
    if (size == kWholeK) continue;
    cuts += ceil_div(rows, size);
    common = std::gcd(common, size);
  }
  return 1 + (common ? std::min(cuts, ceil_div(rows, common)) : 0);
}

// A unit that holds a cut is counted on both sides of it.
int64_t Grouping::most_units(int64_t rows) const {
  const bool cuts_units = (scale | zero_point | a) % kUnitRows != 0;
  return ceil_div(rows, kUnitRows) + (cuts_units ? most_segments(rows) : 1);
}

void Compressed::measure_range() {
  constexpr int kMost = INT16_MAX / UINT8_MAX;
  has_reduced_range = bits() == 8;
  for (int64_t panel = 0; has_reduced_range && panel * kPanelCols < n; ++panel) {
    const auto* unit =
        reinterpret_cast<const int8_t*>(columns.codes + panel * columns.panel_stride);
    for (int64_t row = 0; row < k; row += kUnitRows, unit += 2 * kLineBytes) {
      int16_t widest = 0;
      for (int i = 0; i < kLineBytes; i += 2) {
        const int8_t w = unit[i], x = unit[i + 1];
        const int8_t y = unit[kLineBytes + i], z = unit[kLineBytes + i + 1];
        // Twice the sum of the positive codes, or of the negative ones if that is larger.
        const int twice = abs(w) + abs(x) + abs(y) + abs(z) + abs(w + x + y + z);
        widest = std::max(widest, static_cast<int16_t>(twice));
      }
      has_reduced_range &= widest <= 2 * kMost;
    }
  }
}

Columns Compressed::columns_from(int64_t first) const {
  const int64_t panel = first / kPanelCols;
  Columns from = columns;
  from.codes += panel * from.panel_stride;
  for (GroupValues* values : {&from.scales, &from.zero_points}) {
    values->data += panel * values->panel_stride;
  }
  return from;
}

bool Compressed::is_like(const gemm::Weights& other) const {
  const auto* that = dynamic_cast<const Compressed*>(&other);
  return that && that->type == type && that->grouping.scale == grouping.scale &&
         that->grouping.zero_point == grouping.zero_point;
}

}  // namespace isaproof::quant
