#include "runtime/cpu.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "base/fail.hpp"
#include "treadle/runtime.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace treadle {
namespace {

// Each table needs all that the ones before it need, so a CPU supports the first few.
#if defined(__x86_64__)

constexpr std::array tables = {&portable_kernels, &avx2_kernels, &avx512_kernels,
                               &avx512_bf16_kernels};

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

bool has(unsigned word, unsigned bits) { return (word & bits) == bits; }

std::size_t count_supported() {
  constexpr unsigned ymm_state = 0x06;
  constexpr unsigned zmm_state = 0xe6;
  if (!has(cpuid(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA)) return 1;
  const CpuidLeaf extended = cpuid(7, 0);
  if (!has(saved_registers(), ymm_state) || !has(extended.ebx, bit_AVX2)) return 1;
#ifdef TREADLE_SIMDE
  return tables.size();
#endif
  if (!has(saved_registers(), zmm_state) ||
      !has(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL)) {
    return 2;
  }
  return extended.eax >= 1 && has(cpuid(7, 1).eax, bit_AVX512BF16) ? 4 : 3;
}

#elif defined(__aarch64__)

constexpr std::array tables = {&portable_kernels, &neon_kernels, &neon_bf16_kernels};

std::size_t count_supported() {
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMD) == 0) return 1;
  return (getauxval(AT_HWCAP2) & HWCAP2_BF16) == 0 ? 2 : 3;
}

#else

constexpr std::array tables = {&portable_kernels};

std::size_t count_supported() { return 1; }

#endif

const KernelTable* choose_kernels() {
  const char* variable = std::getenv("TREADLE_MAX_ISA");
  const std::string_view cap = variable == nullptr ? "" : variable;
  constexpr std::array<std::string_view, 7> names = {
      "", "portable", "avx2", "avx512", "avx512_bf16", "neon", "neon_bf16"};
  if (std::ranges::find(names, cap) == names.end()) {
    fail("TREADLE_MAX_ISA is \"", cap,
         "\", expected portable, avx2, avx512, avx512_bf16, neon or neon_bf16");
  }
  for (const KernelTable* table : supported_kernels()) {
    if (table->name == cap) return table;
  }
  return supported_kernels().back();
}

}  // namespace

std::span<const KernelTable* const> supported_kernels() {
  static const std::size_t count = count_supported();
  return std::span(tables).first(count);
}

const KernelTable& active_kernels() {
  static const KernelTable* const table = choose_kernels();
  return *table;
}

std::string_view isa() { return active_kernels().name; }

}  // namespace treadle
