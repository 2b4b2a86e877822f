// AVX-512 with VNNI: Cascade Lake, Zen 4 and all since.
#pragma once

#include "kernels/isa/avx512.hpp"

namespace treadle::kernels::avx512_vnni {
namespace {

struct Isa : Avx512Isa<Isa> {
  /// Adds the products of each lane's four u8 of `a` and s8 of `b`.
  TREADLE_INLINE static Vec add_byte_products(Vec a, Vec b, Vec sum) {
#ifdef __AVX512VNNI__  // In assembly, as `fma_factor` is.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return bits_as<Vec>(
        _mm512_dpbusd_epi32(bits_as<__m512i>(sum), bits_as<__m512i>(a), bits_as<__m512i>(b)));
#endif
  }
};

}  // namespace
}  // namespace treadle::kernels::avx512_vnni
