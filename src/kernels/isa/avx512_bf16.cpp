// AVX-512 with BF16: Cooper Lake, Zen 4 and all since. Its instructions take denormals as zero.
#include "kernels/isa/avx512.hpp"
#include "kernels/make_table.hpp"

namespace treadle {
namespace {

using kernels::bits_as;
using kernels::load_bytes;

struct Avx512Bf16 : kernels::Avx512Isa<Avx512Bf16> {
  TREADLE_INLINE static Halves narrow(Vec x) { return bits_as<Halves>(_mm512_cvtneps_pbh(x)); }

  /// All of `first` as bf16, then all of `second`.
  TREADLE_INLINE static Vec narrow_both(Vec first, Vec second) {
    return bits_as<Vec>(_mm512_cvtne2ps_pbh(second, first));
  }

  /// The same values, alternating.
  TREADLE_INLINE static Vec narrow_pairs(Vec first, Vec second) {
    const Words lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const auto places = bits_as<__m512i>(lane | (lane + 16) << 16);
    return bits_as<Vec>(
        _mm512_permutexvar_epi16(places, bits_as<__m512i>(narrow_both(first, second))));
  }
};

/// VDPBF16PS adds the products of a pair of depths to each lane: the f32 tile, on words of two
/// bf16.
struct PairMethod {
  using Isa = Avx512Bf16;
  using Vec = Isa::Vec;
  template <int Rows, int Vectors>
  using Tile = kernels::BroadcastTile<PairMethod, Rows, Vectors>;

  static consteval int tile_vectors(int rows) { return Isa::tile_vectors(rows); }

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

constexpr ContractionKernel pairs = kernels::contraction_kernel<PairMethod>("dpbf16");

}  // namespace

constinit const KernelTable avx512_bf16_kernels =
    kernels::make_table<Avx512Bf16>("avx512_bf16", pairs, pairs);

}  // namespace treadle
