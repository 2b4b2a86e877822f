// What the machine can do at all: arithmetic with no memory traffic, and reading with next to no
// arithmetic. This file alone lets the compiler fuse a multiply and an add.
#include <omp.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "job.hpp"
#include "treadle/runtime.hpp"

namespace bench {
namespace {

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

constexpr int steps_per_call = 1024;

// Volatile, so that the compiler cannot work a chain out. Small, so that none overflows.
const volatile float small_factor = 1e-12F;

/// Makes the compiler compute a value that nothing reads.
template <class Vector>
[[gnu::always_inline]] inline void keep(const Vector& value) {
  [[maybe_unused]] const volatile Vector kept = value;
}

/// Independent chains, as many as the units times their latency or more. Returns the FLOPs done.
template <class Vector, int Chains>
[[gnu::always_inline]] inline double multiply_adds(std::int64_t steps) {
  const Vector factor = Vector{} + small_factor;
  Vector sums[Chains];
#pragma GCC unroll 32
  for (Vector& sum : sums) sum = Vector{} + small_factor;
  for (std::int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 32
    for (Vector& sum : sums) sum += sum * factor;
  }
#pragma GCC unroll 32
  for (const Vector& sum : sums) keep(sum);
  return static_cast<double>(steps) * Chains * 2 * sizeof(Vector) / sizeof(float);
}

/// Reads several streams side by side, which keeps more cache misses in flight than one does.
template <class Vector>
[[gnu::always_inline]] inline void read(std::span<const std::byte> bytes) {
  constexpr std::size_t streams = 4;
  const auto* vectors = reinterpret_cast<const volatile Vector*>(bytes.data());
  const std::size_t length = bytes.size() / sizeof(Vector) / streams;
#pragma GCC unroll 2
  for (std::size_t at = 0; at < length; ++at) {
#pragma GCC unroll 4
    for (std::size_t stream = 0; stream < streams; ++stream) {
      [[maybe_unused]] const Vector value = vectors[(stream * length) + at];
    }
  }
}

// NOLINTBEGIN(bugprone-macro-parentheses): Vector is a type.
/// Repeats assembly that adds products of the bytes of %2 to %0, and may use %1.
#define BENCH_INTEGER_PEAK(name, features, Vector, registers, products_per_byte, assembly)        \
  [[gnu::target(features)]] double name(std::int64_t steps) {                                     \
    constexpr int chains = sizeof(Vector) == 32 ? 12 : 16;                                        \
    Vector sums[chains] = {};                                                                     \
    Vector spare{};                                                                               \
    for (std::int64_t step = 0; step < steps; ++step) {                                           \
      _Pragma("GCC unroll 32") for (Vector& sum : sums) {                                         \
        asm volatile(assembly : "+" registers(sum), "=&" registers(spare) : registers(Vector{})); \
      }                                                                                           \
    }                                                                                             \
    return static_cast<double>(steps) * chains * 2 * (products_per_byte) * sizeof(Vector);        \
  }
// NOLINTEND(bugprone-macro-parentheses)

using Arithmetic = double (*)(std::int64_t steps);

struct Probes {
  std::string_view isa;
  Arithmetic f32;
  Arithmetic bf16;
  Arithmetic int8;
  void (*read)(std::span<const std::byte>);
};

void read_baseline(std::span<const std::byte> bytes) { read<Floats4>(bytes); }

#ifdef __x86_64__

double f32_baseline(std::int64_t steps) { return multiply_adds<Floats4, 14>(steps); }

[[gnu::target("avx2,fma")]] double f32_avx2(std::int64_t steps) {
  return multiply_adds<Floats8, 12>(steps);
}

[[gnu::target("avx2")]] void read_avx2(std::span<const std::byte> bytes) { read<Floats8>(bytes); }

[[gnu::target("avx512f")]] double f32_avx512(std::int64_t steps) {
  return multiply_adds<Floats16, 16>(steps);
}

[[gnu::target("avx512f")]] void read_avx512(std::span<const std::byte> bytes) {
  read<Floats16>(bytes);
}

[[gnu::target("avx512f,avx512bf16")]] double bf16_avx512(std::int64_t steps) {
  constexpr int chains = 16;
  constexpr int flops_per_instruction = 64;
  const __m512 small = _mm512_set1_ps(small_factor);
  const __m512bh factor = _mm512_cvtne2ps_pbh(small, small);
  __m512 sums[chains];
#pragma GCC unroll 32
  for (__m512& sum : sums) sum = _mm512_set1_ps(small_factor);
  for (std::int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 32
    for (__m512& sum : sums) sum = _mm512_dpbf16_ps(sum, factor, factor);
  }
#pragma GCC unroll 32
  for (const __m512& sum : sums) keep(sum);
  return static_cast<double>(steps) * chains * flops_per_instruction;
}

#define BENCH_BYTE_PAIRS "vpmaddubsw %2, %2, %1; vpmaddwd %2, %1, %1; vpaddd %1, %0, %0"
BENCH_INTEGER_PEAK(int8_avx2, "avx2", Floats8, "x", 1, BENCH_BYTE_PAIRS)
BENCH_INTEGER_PEAK(int8_avx512, "avx512bw", Floats16, "v", 1, BENCH_BYTE_PAIRS)
BENCH_INTEGER_PEAK(int8_avx_vnni, "avx2", Floats8, "x", 1, "%{vex%} vpdpbusd %2, %2, %0")
BENCH_INTEGER_PEAK(int8_vnni, "avx512f", Floats16, "v", 1, "vpdpbusd %2, %2, %0")

/// On six tiles of sums. The factors are zeros, on which a core may run a little faster.
template <bool InBytes>
double tile_products(std::int64_t steps) {
  alignas(64) std::array<std::uint8_t, 64> config{1};
  for (std::size_t tile = 0; tile < 8; ++tile) {
    config[16 + 2 * tile] = 64;
    config[48 + tile] = 16;
  }
  asm volatile("ldtilecfg %0" : : "m"(config));
  for (std::int64_t step = 0; step < steps; ++step) {
    if constexpr (InBytes) {
      asm volatile(".irp sums, 0, 1, 2, 3, 4, 5\ntdpbusd %tmm7, %tmm6, %tmm\\sums\n.endr");
    } else {
      asm volatile(".irp sums, 0, 1, 2, 3, 4, 5\ntdpbf16ps %tmm7, %tmm6, %tmm\\sums\n.endr");
    }
  }
  asm volatile("tilerelease");
  return static_cast<double>(steps) * 6 * 2 * 16 * 16 * (InBytes ? 64 : 32);
}

constexpr std::array tuned_probes{
    Probes{"avx2", f32_avx2, nullptr, int8_avx2, read_avx2},
    Probes{"avx_vnni", f32_avx2, nullptr, int8_avx_vnni, read_avx2},
    Probes{"avx512", f32_avx512, nullptr, int8_avx512, read_avx512},
    Probes{"avx512_vnni", f32_avx512, nullptr, int8_vnni, read_avx512},
    Probes{"avx512_bf16", f32_avx512, bf16_avx512, int8_vnni, read_avx512},
    Probes{"amx", f32_avx512, tile_products<false>, tile_products<true>, read_avx512}};

#else

double f32_baseline(std::int64_t steps) { return multiply_adds<Floats4, 24>(steps); }

#ifdef __aarch64__

[[gnu::target("arch=armv8.2-a+bf16")]] double bf16_neon(std::int64_t steps) {
  constexpr int chains = 24;
  constexpr int flops_per_instruction = 32;
  const bfloat16x8_t factor = vreinterpretq_bf16_f32(vdupq_n_f32(small_factor));
  float32x4_t sums[chains];
#pragma GCC unroll 32
  for (float32x4_t& sum : sums) sum = vdupq_n_f32(small_factor);
  for (std::int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 32
    for (float32x4_t& sum : sums) sum = vbfmmlaq_f32(sum, factor, factor);
  }
#pragma GCC unroll 32
  for (const float32x4_t& sum : sums) keep(sum);
  return static_cast<double>(steps) * chains * flops_per_instruction;
}

BENCH_INTEGER_PEAK(int8_dot, "arch=armv8.2-a+dotprod", Floats4, "w", 1,
                   "sdot %0.4s, %2.16b, %2.16b")
BENCH_INTEGER_PEAK(int8_i8mm, "arch=armv8.2-a+i8mm", Floats4, "w", 2, "smmla %0.4s, %2.16b, %2.16b")

constexpr std::array tuned_probes{
    Probes{"neon_dot", f32_baseline, nullptr, int8_dot, read_baseline},
    Probes{"neon_i8mm", f32_baseline, nullptr, int8_i8mm, read_baseline},
    Probes{"neon_bf16", f32_baseline, bf16_neon, int8_i8mm, read_baseline}};

#else
constexpr std::array<Probes, 0> tuned_probes{};
#endif
#endif

Probes probes_in_use() {
  for (const Probes& probes : tuned_probes) {
    if (probes.isa == treadle::isa()) return probes;
  }
  return {treadle::isa(), f32_baseline, nullptr, nullptr, read_baseline};
}

Arithmetic arithmetic_in_use(std::string_view name) {
  const Probes probes = probes_in_use();
  return name == "bf16" ? probes.bf16 : name == "int8" ? probes.int8 : probes.f32;
}

class Peak : public Job {
 public:
  explicit Peak(Arithmetic arithmetic) : arithmetic_(arithmetic) {}

  void run(std::int64_t calls) override {
#pragma omp parallel
    arithmetic_(calls * steps_per_call);
  }

 private:
  Arithmetic arithmetic_;
};

class Reading : public Job {
 public:
  explicit Reading(std::span<const std::byte> bytes) : bytes_(bytes) {}

  void run(std::int64_t calls) override {
    const auto read_part = probes_in_use().read;
#pragma omp parallel
    {
      const std::size_t part = bytes_.size() / omp_get_num_threads() / 64 * 64;
      const auto own = bytes_.subspan(omp_get_thread_num() * part, part);
      for (std::int64_t call = 0; call < calls; ++call) read_part(own);
    }
  }

 private:
  std::span<const std::byte> bytes_;
};

}  // namespace

/// What each thread does in one call of `bench_peak`. It is 0 if the ISA has no such instruction.
BENCH_API double bench_peak_flops(const char* name) {
  const Arithmetic arithmetic = arithmetic_in_use(name);
  return arithmetic != nullptr ? arithmetic(steps_per_call) : 0;
}

BENCH_API Job* bench_peak(const char* name) { return make_job<Peak>(arithmetic_in_use(name)); }

/// The threads share out the bytes, which must be aligned to 64.
BENCH_API Job* bench_reading(const std::byte* bytes, std::size_t size) {
  return make_job<Reading>(std::span(bytes, size));
}

}  // namespace bench
