// AVX2 with AVX-VNNI: Alder Lake, and Intel's later cores without AVX-512.
#pragma once

#include "kernels/isa/avx2.hpp"

namespace treadle::kernels::avx_vnni {
namespace {

struct Isa : avx2::Isa {
  /// Adds the products of each lane's four u8 of `a` and s8 of `b`.
  TREADLE_INLINE static Vec add_byte_products(Vec a, Vec b, Vec sum) {
#ifdef __AVXVNNI__  // In assembly, as `fma_factor` is. Without the prefix it would need AVX-512.
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#else
    return bits_as<Vec>(
        _mm256_dpbusd_avx_epi32(bits_as<__m256i>(sum), bits_as<__m256i>(a), bits_as<__m256i>(b)));
#endif
  }
};

}  // namespace
}  // namespace treadle::kernels::avx_vnni
