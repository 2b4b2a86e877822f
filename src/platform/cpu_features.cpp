#include "platform/cpu_features.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace treadle {

#if defined(__x86_64__)

namespace {

struct CpuidLeaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

/// All zero if the CPU has no such leaf.
CpuidLeaf cpuid(unsigned leaf, unsigned subleaf) {
  CpuidLeaf result;
  __get_cpuid_count(leaf, subleaf, &result.eax, &result.ebx, &result.ecx, &result.edx);
  return result;
}

/// XCR0: the registers that the operating system saves.
unsigned saved_registers() {
  unsigned low = 0;
  asm volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}

bool has_bits(unsigned word, unsigned bits) { return (word & bits) == bits; }

}  // namespace

CpuFeatures detect_cpu_features() {
  constexpr unsigned ymm_state = 0x06;
  constexpr unsigned zmm_state = 0xe6;
  constexpr unsigned tile_state = 0x60000;
  constexpr unsigned amx_bits = 1 << 22 | 1 << 24 | 1 << 25;  // The compilers' names differ.
  if (!has_bits(cpuid(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return 0;
  const unsigned saved = saved_registers();
  const CpuidLeaf extended = cpuid(7, 0);
  CpuFeatures features = 0;
  if (has_bits(saved, ymm_state) && has_bits(extended.ebx, bit_AVX2)) features |= feature::avx2;
  if (has_bits(saved, zmm_state) &&
      has_bits(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL)) {
    features |= feature::avx512;
  }
  if (has_bits(extended.ecx, bit_AVX512VNNI)) features |= feature::avx512_vnni;
  if (has_bits(saved, tile_state) && has_bits(extended.edx, amx_bits)) features |= feature::amx;
  const CpuidLeaf later = extended.eax >= 1 ? cpuid(7, 1) : CpuidLeaf{};
  if (has_bits(later.eax, bit_AVXVNNI)) features |= feature::avx_vnni;
  if (has_bits(later.eax, bit_AVX512BF16)) features |= feature::avx512_bf16;
  if (cpuid(0, 0).ebx == signature_AMD_ebx) {
    constexpr unsigned zen5_family = 0x1a;
    const unsigned version = cpuid(1, 0).eax;
    const unsigned family = (version >> 8 & 0xf) + (version >> 20 & 0xff);
    features |= feature::conversion_pipes | (family >= zen5_family ? feature::fast_l3 : 0);
  }
#ifdef TREADLE_SIMDE
  features |= feature::avx_vnni | feature::avx512 | feature::avx512_vnni | feature::avx512_bf16 |
              feature::amx;
#endif
  return features;
}

#elif defined(__aarch64__)

CpuFeatures detect_cpu_features() {
  CpuFeatures features = 0;
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMD) != 0) features |= feature::neon;
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) features |= feature::neon_dot;
  if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) features |= feature::neon_i8mm;
  if ((getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0) features |= feature::neon_bf16;
  return features;
}

#else

CpuFeatures detect_cpu_features() { return 0; }

#endif

}  // namespace treadle
