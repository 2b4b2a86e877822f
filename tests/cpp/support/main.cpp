// TREADLE_TEST_ISA names the kernel table that this run is meant to test. The run fails if the
// library chose another, and ends with the status for "skipped" if the CPU lacks the instructions.
#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>
#include <string_view>

#include "support/suite.hpp"
#include "treadle/runtime.hpp"

#ifdef __aarch64__
#include <sys/auxv.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#endif

namespace {

constexpr int skipped = 77;

/// A second opinion: were the library's own detection asked, a fault in it would skip tests.
bool cpu_runs([[maybe_unused]] std::string_view table) {
#if defined(__x86_64__) && !defined(TREADLE_SIMDE)
  if (table == "avx2") return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (table == "avx512") return __builtin_cpu_supports("avx512bw");
  if (table == "avx512_vnni") return __builtin_cpu_supports("avx512vnni");
  if (unsigned leaf[4] = {}; table == "avx_vnni") {
    __get_cpuid_count(7, 1, leaf, leaf + 1, leaf + 2, leaf + 3);
    return (leaf[0] >> 4 & 1) != 0;
  }
  if (table == "avx512_bf16") return __builtin_cpu_supports("avx512bf16");
  if (unsigned leaf[4] = {}; table == "amx") {
    __get_cpuid_count(7, 0, leaf, leaf + 1, leaf + 2, leaf + 3);
    return (leaf[3] >> 24 & 1) != 0;
  }
#elif defined(__aarch64__)
  if (table == "neon_dot") return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  if (table == "neon_i8mm") return (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
  if (table == "neon_bf16") return (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
#endif
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (const char* table = std::getenv("TREADLE_TEST_ISA")) {
    if (!cpu_runs(table)) {
      std::cerr << "This CPU cannot run " << table << ".\n";
      return skipped;
    }
    if (treadle::isa() != table) {
      std::cerr << "The library chose " << treadle::isa() << ", not " << table << ".\n";
      return EXIT_FAILURE;
    }
  }
  const int status = RUN_ALL_TESTS();
  std::cout << treadle::test::seeds_run() << " random problems ran.\n";
  return testing::UnitTest::GetInstance()->test_to_run_count() > 0 ? status : EXIT_FAILURE;
}
