// Products on Treadle's int4. The sub-scales are integers, so the sums are those of an s8 product.
#pragma once

#include "kernels/nibbles.hpp"

namespace treadle::kernels {

/// `Dots` supplies the arithmetic, as `PairDots` does.
template <class Dots>
struct SubScaledMethod : NibbleMethod<SubScaledMethod<Dots>, typename Dots::Isa> {
  using Isa = typename Dots::Isa;
  using Vec = typename Isa::Vec;

  /// Of 16 registers, a group of B takes five, and a row's products two.
  static constexpr int tile_rows = Isa::is_tuned ? 8 : 2;

  static constexpr PanelLayout a{Isa::byte_type, 1, sub_scale_group};
  static constexpr PanelLayout b{DataType::s8, Isa::lanes, sub_scale_group, 8, Coding::sub_scaled};
  static constexpr int quads = sub_scale_group / 4;
  static constexpr Index sub_scales_offset = quads / 2 * sizeof(Vec);

  template <int Rows>
  TREADLE_INLINE static void add_group(const std::byte* const* rows, const std::byte* group,
                                       Vec (&sums)[Rows]) {
    Vec weights[quads];
    TREADLE_UNROLL
    for (int i = 0; i < quads; ++i)
      weights[i] = load_quad<Isa>(group, i, typename Isa::Bytes{} + 8);
    const Vec sub_scales = Dots::load_sub_scales(group + sub_scales_offset);
    TREADLE_UNROLL
    for (int r = 0; r < Rows; ++r) sums[r] = Dots::add_group(rows[r], weights, sub_scales, sums[r]);
  }
};

}  // namespace treadle::kernels
