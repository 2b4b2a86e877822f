// AVX2 with FMA and F16C: Haswell, Zen and all since.
#pragma once

#include <immintrin.h>

#include "kernels/vectors.hpp"

namespace treadle::kernels::avx2 {
namespace {

struct Isa : GenericIsa<Isa, 8> {
  // 16 registers: 12 sums, 2 of B and 1 of A. Two FMA pipes of latency 4 need at least 8 sums, so
  // fewer rows take more columns.
  static constexpr int tile_rows = 6;
  static constexpr int panel_vectors = 2;
  static constexpr int dot_rows = 3;
  static consteval int tile_vectors(int rows) { return rows == 1 ? 8 : rows <= 3 ? 4 : 2; }

  TREADLE_INLINE static Vec fma(Vec a, Vec b, Vec sum) { return _mm256_fmadd_ps(a, b, sum); }

  /// In assembly, which adds in place. Given the choice, g++ moves sums about until they spill.
  TREADLE_INLINE static Vec fma_factor(Vec b, Vec a, Vec sum) {
    asm("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(b), "x"(a));
    return sum;
  }
  TREADLE_INLINE static Vec in_register(Vec x) {
    asm("" : "+x"(x));
    return x;
  }

  TREADLE_INLINE static Vec at_most(Vec x, Vec bound) { return _mm256_min_ps(bound, x); }
  TREADLE_INLINE static Vec at_least(Vec x, Vec bound) { return _mm256_max_ps(bound, x); }

  TREADLE_INLINE static Vec permute(Vec x, Words places) {
    return _mm256_permutevar8x32_ps(x, bits_as<__m256i>(places));
  }

  template <class Vector>
  TREADLE_INLINE static Vector load_first(const void* address, Index count) {
    if constexpr (std::is_same_v<Vector, Vec>) {
      const __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
      return _mm256_maskload_ps(static_cast<const float*>(address), mask);
    } else {
      return GenericIsa::load_first<Vector>(address, count);
    }
  }

  /// In up to three plain stores, since AMD's masked ones are slower.
  TREADLE_INLINE static void store_first(void* address, Vec values, Index count) {
    auto* to = static_cast<float*>(address);
    __m128 rest = _mm256_castps256_ps128(values);
    if ((count & 4) != 0) {
      _mm_storeu_ps(to, rest);
      rest = _mm256_extractf128_ps(values, 1);
    }
    if ((count & 2) != 0) {
      store_bytes(to + (count & 4), bits_as<__m128d>(rest)[0]);
      rest = _mm_movehl_ps(rest, rest);
    }
    if ((count & 1) != 0) store_bytes(to + (count & 6), rest[0]);
  }
  TREADLE_INLINE static void store_first(void* address, Halves halves, Index count) {
    GenericIsa::store_first(address, halves, count);
  }

  /// A broadcast load and one shuffle, where a zero extension and a shift would take two pipes.
  TREADLE_INLINE static Vec as_upper_halves(Halves halves) {
    const __m256i places =
        _mm256_setr_epi8(-1, -1, 0, 1, -1, -1, 2, 3, -1, -1, 4, 5, -1, -1, 6, 7,  //
                         -1, -1, 8, 9, -1, -1, 10, 11, -1, -1, 12, 13, -1, -1, 14, 15);
    return bits_as<Vec>(
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bits_as<__m128i>(halves)), places));
  }
  TREADLE_INLINE static Halves lower_halves(Words words) {
    const auto all = bits_as<__m256i>(words);
    return bits_as<Halves>(
        _mm_packus_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1)));
  }

  TREADLE_INLINE static Vec widen_f16(Halves halves) {
    return _mm256_cvtph_ps(bits_as<__m128i>(halves));
  }
  /// Into a register: on Zen 3, the form that also stores takes nearly twice as long.
  TREADLE_INLINE static Halves narrow_to_f16(Vec x) {
    __m128i halves = _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
    asm("" : "+x"(halves));
    return bits_as<Halves>(halves);
  }
};

}  // namespace
}  // namespace treadle::kernels::avx2
