// Products by VDPBF16PS, and the loops that narrow to bf16 in one instruction.
#include "kernels/isa/avx512_bf16.hpp"

#include "kernels/add.hpp"
#include "kernels/convert.hpp"
#include "kernels/depthwise_sliding.hpp"
#include "kernels/describe.hpp"
#include "kernels/kernels.hpp"

namespace treadle::kernels::avx512_bf16 {
namespace {

/// VDPBF16PS adds the products of a pair of depths to each lane: the f32 tile, on words of two
/// bf16.
struct PairMethod {
  using Isa = avx512_bf16::Isa;
  using Vec = Isa::Vec;
  template <int Rows, int Vectors>
  using Tile = BroadcastTile<PairMethod, Rows, Vectors>;

  static consteval int tile_vectors(int rows) { return Isa::tile_vectors(rows); }
  static constexpr bool has_tall_tiles = true;

  static constexpr PanelLayout a{DataType::bf16, 1, 2};
  static constexpr PanelLayout b{DataType::bf16, Isa::panel_vectors * Isa::lanes, 2};

  TREADLE_INLINE static Vec load_a(const void* address) {
    return bits_as<Vec>(_mm512_set1_epi32(load_bytes<int>(address)));
  }
  TREADLE_INLINE static Vec load_b(const void* address) { return load_bytes<Vec>(address); }
  TREADLE_INLINE static Vec add(Vec b_pairs, Vec a_pair, Vec sum) {
    return _mm512_dpbf16_ps(sum, bits_as<__m512bh>(b_pairs), bits_as<__m512bh>(a_pair));
  }
};

}  // namespace

void add_vdpbf16ps(KernelTable& table) {
  using enum DataType;
  table.of(bf16) = {Converter<Isa, bf16>::convert, add_rows<Isa, bf16>,
                    slide_over_narrow<Isa, bf16>};
  table.contractions.add(describe_tiles<PairMethod>("dpbf16", table.of(bf16).convert));
}

}  // namespace treadle::kernels::avx512_bf16
