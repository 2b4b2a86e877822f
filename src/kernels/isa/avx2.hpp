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

  /// A quarter of a vector, four times. With a count, which can only be 1, just its first lane.
  TREADLE_INLINE static Vec broadcast_quarter(const void* address) {
    return bits_as<Vec>(_mm256_set1_pd(load_bytes<double>(address)));
  }
  TREADLE_INLINE static Vec broadcast_quarter(const void* address, Index /*count*/) {
    return _mm256_blend_ps(load_factor(address), Vec{}, 0b10101010);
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

  TREADLE_INLINE static Integers round_to_integers(Vec x) {
    return bits_as<Integers>(_mm256_cvtps_epi32(x));
  }
  TREADLE_INLINE static Bytes narrow_to_bytes(Integers a, Integers b, Integers c, Integers d) {
    const __m256i bytes =
        _mm256_packs_epi16(_mm256_packs_epi32(bits_as<__m256i>(a), bits_as<__m256i>(b)),
                           _mm256_packs_epi32(bits_as<__m256i>(c), bits_as<__m256i>(d)));
    return bits_as<Bytes>(permute(bits_as<Vec>(bytes), Words{0, 4, 1, 5, 2, 6, 3, 7}));
  }

  TREADLE_INLINE static Vec load_widened_bytes(const void* address) {
    return bits_as<Vec>(_mm256_cvtepi8_epi16(load_bytes<__m128i>(address)));
  }
  /// 16 bits become as many s16: 2 for a set one, and otherwise 1.
  TREADLE_INLINE static Vec load_multipliers(const void* address) {
    const VectorOf<std::uint16_t, 16>::type bit = {1,   2,   4,    8,    16,   32,   64,    128,
                                                   256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    return bits_as<Vec>(1 - ((load_bytes<std::uint16_t>(address) & bit) == bit));
  }
  TREADLE_INLINE static Vec load_short_pairs(const void* address) {
    const __m256i places = _mm256_setr_epi8(-1, 0, -1, 0, -1, 1, -1, 1, -1, 2, -1, 2, -1, 3, -1, 3,
                                            -1, 4, -1, 4, -1, 5, -1, 5, -1, 6, -1, 6, -1, 7, -1, 7);
    const __m256i bytes = _mm256_set1_epi64x(load_bytes<std::int64_t>(address));
    return bits_as<Vec>(_mm256_srai_epi16(_mm256_shuffle_epi8(bytes, places), 8));
  }
  static constexpr DataType byte_type = DataType::u8;
  TREADLE_INLINE static Shorts multiply_byte_pairs(Vec a, Vec b) {
    return bits_as<Shorts>(_mm256_maddubs_epi16(bits_as<__m256i>(a), bits_as<__m256i>(b)));
  }
  /// In assembly, as `fma_factor` is.
  TREADLE_INLINE static Vec add_short_pairs(Vec a, Vec b, Vec sum) {
    Vec pairs;
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sum), "=x"(pairs) : "x"(a), "x"(b));
    return sum;
  }
  /// Adds the products of each lane's four u8 and s8, of which each pair must fit s16, and is
  /// multiplied by an s16.
  TREADLE_INLINE static Vec add_byte_pairs(Vec a, Vec b, Vec multipliers, Vec sum) {
    Vec pairs;
    asm("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
        : "+x"(sum), "=&x"(pairs)
        : "x"(a), "x"(b), "x"(multipliers));
    return sum;
  }
};

}  // namespace
}  // namespace treadle::kernels::avx2
