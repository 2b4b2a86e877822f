// Packing of s8 values, with any strides, into an integer kernel's panels.
#pragma once

#include "kernels/byte_square.hpp"
#include "kernels/contraction.hpp"

namespace treadle::kernels {

template <class Method>
class IntegerPacker {
  using Isa = typename Method::Isa;
  using Vec = typename Isa::Vec;
  using Words = typename Isa::Words;
  using Integers = typename Isa::Integers;
  static constexpr int lanes = Isa::lanes;
  static constexpr int group = Method::b.group;

 public:
  static void pack(const Packing& work) {
    for (Index column = 0; column < work.columns; column += lanes) {
      std::byte* target = work.target.data + column / work.width * work.target.panel_bytes +
                          Method::b.group_bytes(column % work.width);
      Integers sums{};
      for (Index first = 0; first < work.depth; first += sizeof(Vec)) {
        const Index depth = smaller(work.depth - first, sizeof(Vec));
        Vec lines[lanes];
        load_byte_square<Isa>(work.source.from(first, column), depth, work.columns - column, lines);
        for (const Vec line : lines) {
          const auto x = bits_as<Integers>(line);
          sums += (x << 24 >> 24) + (x << 16 >> 24) + (x << 8 >> 24) + (x >> 24);
        }
        for (Index k = 0; k < depth; k += group, target += work.target.group_bytes) {
          store_group(target, lines + k / 4, k);
        }
      }
      store_bytes(work.column_sums + column, sums);
    }
  }

 private:
  TREADLE_INLINE static void store_group(std::byte* target, const Vec* lines, Index k) {
    if constexpr (group == 2) {
      store_bytes(target, Isa::lower_halves(bits_as<Words>(lines[0]) >> k % 4 * 8 & 0xffffU));
    } else if constexpr (group == 4) {
      store_bytes(target, lines[0]);
    } else if constexpr (group == 8) {
      store_bytes(target, zip<Isa, lanes, 1, 0>(lines[0], lines[1]));
      store_bytes(target + sizeof(Vec), zip<Isa, lanes, 1, 1>(lines[0], lines[1]));
    } else {
      Method::store_group(target, lines);
    }
  }
};

}  // namespace treadle::kernels
