// Stands in for the compiler's header in the test-only build, so that the AVX-512 kernels run on a
// CPU without AVX-512. SIMDe supplies most intrinsics; these are the ones that Debian's lacks.
#pragma once

#define SIMDE_NO_INLINE  // Inlined into the unrolled tiles, it takes minutes to compile.
#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include <cstdint>
#include <cstring>

using __mmask16 = simde__mmask16;

namespace {

template <class Lane, int Lanes = 16>
struct LaneArray {
  Lane lane[Lanes];
};

/// Like the instructions, it does not touch memory under a clear bit of the mask.
template <class Lane>
void copy_masked(void* to, const void* from, __mmask16 mask) {
  for (int i = 0; i < 16; ++i) {
    if ((mask >> i & 1) == 0) continue;
    std::memcpy(static_cast<char*>(to) + i * sizeof(Lane),
                static_cast<const char*>(from) + i * sizeof(Lane), sizeof(Lane));
  }
}

template <class Result, class To, class From, class Vector>
Result convert_masked(__mmask16 mask, Vector vector) {
  const auto from = __builtin_bit_cast(LaneArray<From>, vector);
  LaneArray<To> to{};
  for (int i = 0; i < 16; ++i)
    to.lane[i] = (mask >> i & 1) != 0 ? static_cast<To>(from.lane[i]) : 0;
  return __builtin_bit_cast(Result, to);
}

inline __m512 _mm512_maskz_loadu_ps(__mmask16 mask, const void* address) {
  __m512 result{};
  copy_masked<float>(&result, address, mask);
  return result;
}
inline __m256i _mm256_maskz_loadu_epi16(__mmask16 mask, const void* address) {
  __m256i result{};
  copy_masked<std::uint16_t>(&result, address, mask);
  return result;
}
#undef _mm256_maskload_ps  // SIMDe's reads all the lanes.
inline __m256 _mm256_maskload_ps(const float* address, __m256i mask) {
  __m256 result{};
  copy_masked<float>(&result, address, _mm256_movemask_ps(_mm256_castsi256_ps(mask)));
  return result;
}
inline void _mm512_mask_storeu_ps(void* address, __mmask16 mask, __m512 values) {
  copy_masked<float>(address, &values, mask);
}
inline void _mm256_mask_storeu_epi16(void* address, __mmask16 mask, __m256i values) {
  copy_masked<std::uint16_t>(address, &values, mask);
}

inline __m512i _mm512_maskz_cvtepu16_epi32(__mmask16 mask, __m256i halves) {
  return convert_masked<__m512i, std::uint32_t, std::uint16_t>(mask, halves);
}
inline __m256i _mm512_maskz_cvtepi32_epi16(__mmask16 mask, __m512i words) {
  return convert_masked<__m256i, std::uint16_t, std::uint32_t>(mask, words);
}

inline __m512 _mm512_maskz_cvtph_ps(__mmask16 mask, __m256i halves) {
  return convert_masked<__m512, float, _Float16>(mask, halves);
}
inline __m256i _mm512_maskz_cvtps_ph(__mmask16 mask, __m512 values, int /*to_nearest*/) {
  return convert_masked<__m256i, _Float16, float>(mask, values);
}

using EightHalves = _Float16 __attribute__((vector_size(16)));
inline __m256 _mm256_cvtph_ps(__m128i halves) {
  return __builtin_convertvector(__builtin_bit_cast(EightHalves, halves), __m256);
}
inline __m128i _mm256_cvtps_ph(__m256 values, int /*to_nearest*/) {
  return __builtin_bit_cast(__m128i, __builtin_convertvector(values, EightHalves));
}

/// Rounds to nearest, ties to even. A denormal becomes zero, and NaN becomes quiet.
inline __m256i _mm512_cvtneps_pbh(__m512 values) {
  auto words = __builtin_bit_cast(LaneArray<std::uint32_t>, values);
  for (std::uint32_t& word : words.lane) {
    const std::uint32_t magnitude = word & 0x7fffffffU;
    if (magnitude < 0x800000U) word -= magnitude;
    word = (magnitude > 0x7f800000U ? word | 0x400000U : word + 0x7fffU + (word >> 16 & 1U)) >> 16;
  }
  return convert_masked<__m256i, std::uint16_t, std::uint32_t>(0xffff, words);
}
inline __m512i _mm512_cvtne2ps_pbh(__m512 upper, __m512 lower) {
  const __m256i halves[] = {_mm512_cvtneps_pbh(lower), _mm512_cvtneps_pbh(upper)};
  return __builtin_bit_cast(__m512i, halves);
}

/// Adds the products of each lane's four u8 of `a` and s8 of `b`, modulo 2^32.
template <class Vector>
[[gnu::noinline]] Vector add_quads(Vector sum, Vector a, Vector b) {
  constexpr int bytes = sizeof(Vector);
  auto sums = __builtin_bit_cast(LaneArray<std::uint32_t, bytes / 4>, sum);
  const auto left = __builtin_bit_cast(LaneArray<std::uint8_t, bytes>, a);
  const auto right = __builtin_bit_cast(LaneArray<std::int8_t, bytes>, b);
  for (int i = 0; i < bytes; ++i) sums.lane[i / 4] += left.lane[i] * right.lane[i];
  return __builtin_bit_cast(Vector, sums);
}
#undef _mm512_dpbusd_epi32
#define _mm512_dpbusd_epi32 add_quads
#define _mm256_dpbusd_avx_epi32 add_quads

#undef _mm512_madd_epi16  // SIMDe's alias takes a mask.
#define _mm512_madd_epi16 simde_mm512_madd_epi16

// SIMDe's rounds twice, and the activations' error bounds rest on rounding once.
#undef _mm512_fmadd_ps
[[gnu::noinline]] inline __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 sum) {
  for (int i = 0; i < 16; ++i) sum[i] = __builtin_fmaf(a[i], b[i], sum[i]);
  return sum;
}

}  // namespace
