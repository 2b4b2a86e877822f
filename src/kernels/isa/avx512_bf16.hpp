// AVX-512 with BF16: Cooper Lake, Zen 4 and all since. Its instructions take denormals as zero.
#pragma once

#include "kernels/isa/avx512.hpp"

namespace treadle::kernels::avx512_bf16 {
namespace {

struct Isa : Avx512Isa<Isa> {
  TREADLE_INLINE static Halves narrow_to_bf16(Vec x) {
    return bits_as<Halves>(_mm512_cvtneps_pbh(x));
  }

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

}  // namespace
}  // namespace treadle::kernels::avx512_bf16
