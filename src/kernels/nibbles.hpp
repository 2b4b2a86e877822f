// What the kernels on weights of 4 bits share.
#pragma once

#include "kernels/contract.hpp"
#include "kernels/integer_method.hpp"
#include "kernels/integer_steps.hpp"

namespace treadle::kernels {

/// Four depths of each column as bytes, from the vectors of a group. They are less `offsets`.
template <class Isa>
TREADLE_INLINE typename Isa::Vec load_quad(const std::byte* group, Index quad,
                                           typename Isa::Bytes offsets = typename Isa::Bytes{}) {
  using Vec = typename Isa::Vec;
  auto words = load_bytes<typename Isa::Words>(group + quad / 2 * sizeof(Vec));
  if (quad % 2 == 1) words >>= 4;
  return bits_as<Vec>(bits_as<typename Isa::Bytes>(words & 0x0f0f0f0fU) - offsets);
}

/// A panel is one vector wide, so that as many rows as can be share the unpacking of each.
template <class Method, class TheIsa>
struct NibbleMethod {
  using Isa = TheIsa;
  using Vec = typename Isa::Vec;

  /// `Method::add_group` adds one group of one vector to the sums of all rows.
  template <int Rows, int Vectors>
  struct Tile {
    Vec sums[Vectors][Rows];

    TREADLE_INLINE Vec sum(int row, int vector) const { return sums[vector][row]; }

    template <class A, class B>
    TREADLE_INLINE void step(const A& a_of_row, const B& b_of_vector) {
      const std::byte* rows[Rows];
      TREADLE_UNROLL
      for (int r = 0; r < Rows; ++r) rows[r] = a_of_row(r);
      TREADLE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        // Or g++ would keep all the words of A, on the stack.
        TREADLE_UNROLL
        for (int r = 0; r < Rows; ++r) {
          if (v > 0) hide_from_optimizer(rows[r]);
        }
        Method::add_group(rows, b_of_vector(v), sums[v]);
      }
    }
  };

  static consteval int tile_vectors(int rows) { return rows == 1 ? 4 : rows <= 3 ? 2 : 1; }
  static constexpr bool has_tall_tiles = false;
};

/// Sums of the products of bytes, for an ISA that has no instruction for four depths. One factor
/// has 4 bits, so the sums of a group fit s16.
template <class TheIsa>
struct PairDots {
  using Isa = TheIsa;
  using Vec = typename Isa::Vec;
  using Shorts = typename Isa::Shorts;

  /// Of s8 values by unsigned nibbles.
  TREADLE_INLINE static Vec of_block(const std::byte* a, const Vec (&nibbles)[8]) {
    const Vec sums = add_quads<8>([&](Index i) TREADLE_LAMBDA {
      return Isa::multiply_byte_pairs(nibbles[i], broadcast_word<Isa>(a + 4 * i));
    });
    return Isa::add_short_pairs(sums, bits_as<Vec>(Shorts{} + 1), Vec{});
  }

  TREADLE_INLINE static Vec load_sub_scales(const std::byte* address) {
    return Isa::load_short_pairs(address);
  }
  /// Of the ISA's `byte_type` by signed nibbles. The step that widens the sums scales them for
  /// free.
  TREADLE_INLINE static Vec add_group(const std::byte* a, const Vec (&b)[4], Vec sub_scales,
                                      Vec sum) {
    const Vec sums = add_quads<4>([&](Index i) TREADLE_LAMBDA {
      return Isa::multiply_byte_pairs(broadcast_word<Isa>(a + 4 * i), b[i]);
    });
    return Isa::add_short_pairs(sums, sub_scales, sum);
  }

 private:
  /// In one chain, which takes the fewest registers.
  template <int Quads, class Product>
  TREADLE_INLINE static Vec add_quads(const Product& product) {
    auto sums = bits_as<Vec>(product(0));
    TREADLE_UNROLL
    for (Index i = 1; i < Quads; ++i) {
      sums = Isa::in_register(bits_as<Vec>(bits_as<Shorts>(sums) + product(i)));
    }
    return sums;
  }
};

template <class Method>
TREADLE_INLINE ContractionKernel describe_nibbles(const char* name, float speed,
                                                  void (*pack_a)(const Conversion&)) {
  return {.name = name,
          .form = KernelForm::tiles,
          .a = Method::a,
          .b = Method::b,
          .lanes = Method::Isa::lanes,
          .tile_rows = Method::tile_rows,
          .speed = speed,
          .contract = Contractor<Method>::contract,
          .pack_a = pack_a};
}

}  // namespace treadle::kernels
