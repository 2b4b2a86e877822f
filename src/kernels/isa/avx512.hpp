// AVX-512 F, BW, DQ and VL: Skylake servers, Zen 4 and all since.
#pragma once

#include <immintrin.h>

#include "kernels/vectors.hpp"

namespace treadle::kernels {

template <class Isa>
struct Avx512Isa : GenericIsa<Isa, 16> {
  using Vec = VectorOf<float, 16>::type;
  using Integers = VectorOf<std::int32_t, 16>::type;
  using Halves = VectorOf<std::uint16_t, 16>::type;

  // 32 registers: 24 sums, 4 of B and 1 of A. Six rows read in place stay within the 8 ways of L1,
  // even when their stride is a power of two.
  static constexpr int tile_rows = 6;
  static constexpr int panel_vectors = 4;
  static constexpr int dot_rows = 6;
  static constexpr int fma_chains = 4 + 6;
  /// One row waits for memory, which delivers four panels at once a fifth faster than two.
  static consteval int tile_vectors(int rows) { return rows == 1 ? 16 : rows <= 3 ? 8 : 4; }

  static constexpr __mmask16 all_lanes = 0xffff;

  TREADLE_INLINE static Vec fma(Vec a, Vec b, Vec sum) { return _mm512_fmadd_ps(a, b, sum); }

#ifdef __AVX512F__  // Not over SIMDe, which has no such registers.
  /// In assembly, which adds in place. Given the choice, g++ moves sums about until they spill.
  TREADLE_INLINE static Vec fma_factor(Vec b, Vec a, Vec sum) {
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(b), "v"(a));
    return sum;
  }
  TREADLE_INLINE static Vec fma_factor_at(Vec b, const void* a, Vec sum) {
    asm("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(b), "m"(*static_cast<const float*>(a)));
    return sum;
  }
  TREADLE_INLINE static Vec in_register(Vec x) {
    asm("" : "+v"(x));
    return x;
  }

  TREADLE_INLINE static Integers round_to_integers(Vec x) {
    return bits_as<Integers>(_mm512_maskz_cvtps_epi32(all_lanes, x));
  }
#endif

  /// A quarter of a vector, four times. Lanes past `count` are zero, and their memory is not read.
  TREADLE_INLINE static Vec broadcast_quarter(const void* address) {
    return _mm512_maskz_broadcast_f32x4(all_lanes, load_bytes<__m128>(address));
  }
  TREADLE_INLINE static Vec broadcast_quarter(const void* address, Index count) {
    const Vec first = load_first<Vec>(address, count);
    return __builtin_shufflevector(first, first, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3);
  }

  TREADLE_INLINE static auto narrow_to_bytes(Integers a, Integers b, Integers c, Integers d) {
    const __m512i bytes =
        _mm512_packs_epi16(_mm512_packs_epi32(bits_as<__m512i>(a), bits_as<__m512i>(b)),
                           _mm512_packs_epi32(bits_as<__m512i>(c), bits_as<__m512i>(d)));
    const VectorOf<std::uint32_t, 16>::type places = {0, 4, 8,  12, 1, 5, 9,  13,
                                                      2, 6, 10, 14, 3, 7, 11, 15};
    return bits_as<VectorOf<std::uint8_t, 64>::type>(permute(bits_as<Vec>(bytes), places));
  }

  TREADLE_INLINE static Vec load_short_pairs(const void* address) {
    const auto bytes = load_bytes<__m128i>(address);
    const __m256i twice =
        _mm256_set_m128i(_mm_unpackhi_epi8(bytes, bytes), _mm_unpacklo_epi8(bytes, bytes));
    return bits_as<Vec>(_mm512_cvtepi8_epi16(twice));
  }
  static constexpr DataType byte_type = DataType::u8;
  TREADLE_INLINE static auto multiply_byte_pairs(Vec a, Vec b) {
    return bits_as<VectorOf<std::int16_t, 32>::type>(
        _mm512_maddubs_epi16(bits_as<__m512i>(a), bits_as<__m512i>(b)));
  }

  // These four do what AVX2's do.
  TREADLE_INLINE static Vec load_widened_bytes(const void* address) {
    return bits_as<Vec>(_mm512_cvtepi8_epi16(load_bytes<__m256i>(address)));
  }
  TREADLE_INLINE static Vec load_multipliers(const void* address) {
    return bits_as<Vec>(_mm512_mask_blend_epi16(load_bytes<std::uint32_t>(address),
                                                _mm512_set1_epi16(1), _mm512_set1_epi16(2)));
  }
  TREADLE_INLINE static Vec add_short_pairs(Vec a, Vec b, Vec sum) {
#ifdef __AVX512F__
    Vec pairs;
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=v"(pairs) : "v"(a), "v"(b));
    return sum;
#else
    const __m512i pairs = _mm512_madd_epi16(bits_as<__m512i>(a), bits_as<__m512i>(b));
    return Isa::add_words(sum, bits_as<Vec>(pairs));
#endif
  }
  TREADLE_INLINE static Vec add_byte_pairs(Vec a, Vec b, Vec multipliers, Vec sum) {
    return add_short_pairs(bits_as<Vec>(multiply_byte_pairs(a, b)), multipliers, sum);
  }

  // The zero-masked forms compile to the plain instructions, and spare g++ 12 a false warning.
  TREADLE_INLINE static Vec at_most(Vec x, Vec bound) {
    return _mm512_maskz_min_ps(all_lanes, bound, x);
  }
  TREADLE_INLINE static Vec at_least(Vec x, Vec bound) {
    return _mm512_maskz_max_ps(all_lanes, bound, x);
  }
  TREADLE_INLINE static Vec permute(Vec x, VectorOf<std::uint32_t, 16>::type places) {
    return _mm512_maskz_permutexvar_ps(all_lanes, bits_as<__m512i>(places), x);
  }
  TREADLE_INLINE static Vec as_upper_halves(Halves halves) {
    const __m512i words = _mm512_maskz_cvtepu16_epi32(all_lanes, bits_as<__m256i>(halves));
    return bits_as<Vec>(bits_as<VectorOf<std::uint32_t, 16>::type>(words) << 16);
  }
  TREADLE_INLINE static Halves lower_halves(VectorOf<std::uint32_t, 16>::type words) {
    return bits_as<Halves>(_mm512_maskz_cvtepi32_epi16(all_lanes, bits_as<__m512i>(words)));
  }
  TREADLE_INLINE static Vec widen_f16(Halves halves) {
    return _mm512_maskz_cvtph_ps(all_lanes, bits_as<__m256i>(halves));
  }
  TREADLE_INLINE static Halves narrow_to_f16(Vec x) {
    return bits_as<Halves>(_mm512_maskz_cvtps_ph(all_lanes, x, _MM_FROUND_TO_NEAREST_INT));
  }

  TREADLE_INLINE static __mmask16 first_lanes(Index count) {
    return static_cast<__mmask16>((1U << count) - 1);
  }
  template <class Vector>
  TREADLE_INLINE static Vector load_first(const void* address, Index count) {
    if constexpr (std::is_same_v<Vector, Vec>) {
      return _mm512_maskz_loadu_ps(first_lanes(count), address);
    } else {
      return bits_as<Halves>(_mm256_maskz_loadu_epi16(first_lanes(count), address));
    }
  }
  TREADLE_INLINE static void store_first(void* address, Vec values, Index count) {
    _mm512_mask_storeu_ps(address, first_lanes(count), values);
  }
  TREADLE_INLINE static void store_first(void* address, Halves halves, Index count) {
    _mm256_mask_storeu_epi16(address, first_lanes(count), bits_as<__m256i>(halves));
  }
};

namespace avx512 {
namespace {

struct Isa : Avx512Isa<Isa> {};

}  // namespace
}  // namespace avx512
}  // namespace treadle::kernels
