// What the methods of the integer kernels share.
#pragma once

#include "kernels/register_tile.hpp"

namespace treadle::kernels {

/// One word of a row, in every lane.
template <class Isa>
TREADLE_INLINE typename Isa::Vec broadcast_word(const void* address) {
  return bits_as<typename Isa::Vec>(load_bytes<std::uint32_t>(address) + typename Isa::Words{});
}

/// Plain rows of A by s8 panels, `Group` depths at a time. `Method` supplies the arithmetic.
template <class Method, class TheIsa, DataType AType, int Group>
struct IntegerMethod {
  using Isa = TheIsa;
  using Vec = typename Isa::Vec;
  template <int Rows, int Vectors>
  using Tile = BroadcastTile<Method, Rows, Vectors>;

  /// Only a single row waits for memory enough to repay a wider tile.
  static consteval int tile_vectors(int rows) {
    return rows == 1 ? Isa::tile_vectors(1) : Isa::panel_vectors;
  }
  static constexpr bool has_tall_tiles = false;

  static constexpr PanelLayout a{AType, 1, Group};
  static constexpr PanelLayout b{DataType::s8, Isa::panel_vectors * Isa::lanes, Group};

  TREADLE_INLINE static Vec load_a(const void* address) { return broadcast_word<Isa>(address); }
  TREADLE_INLINE static Vec load_b(const void* address) { return load_bytes<Vec>(address); }
};

/// For VPDPBUSD, which adds four depths of u8 by s8 to each lane.
template <class Isa, int Rows = Isa::tile_rows>
struct QuadMethod : IntegerMethod<QuadMethod<Isa, Rows>, Isa, DataType::u8, 4> {
  using Vec = typename Isa::Vec;
  static constexpr int tile_rows = Rows;
  /// It is so fast that two and three rows wait for memory too.
  static consteval int tile_vectors(int rows) { return Isa::tile_vectors(rows); }

  TREADLE_INLINE static Vec add(Vec b_quads, Vec a_quad, Vec sum) {
    return Isa::add_byte_products(a_quad, b_quads, sum);
  }
};

}  // namespace treadle::kernels
