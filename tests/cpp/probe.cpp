// A small user of the shared library, for tests of what happens once in a process. It checks one
// fast-math Linear on packed weights, and prints the ISA and the packed size as a share of f32's.
// An argument is put in TREADLE_MAX_ISA, after the library has been loaded. A second is the size
// of a signal stack to install.
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "treadle/treadle.hpp"

int main(int argc, char** argv) try {
  if (argc > 1) setenv("TREADLE_MAX_ISA", argv[1], 1);
  static std::vector<char> memory(argc > 2 ? std::stoul(argv[2]) : 0);
  const stack_t stack{.ss_sp = memory.data(), .ss_flags = 0, .ss_size = memory.size()};
  if (argc > 2 && sigaltstack(&stack, nullptr) != 0) return EXIT_FAILURE;

  constexpr treadle::Index rows = 24;
  constexpr treadle::Index size = 384;
  std::vector<float> input(rows * size);
  std::vector<float> weight(size * size);
  std::vector<float> output(rows * size, NAN);
  for (std::size_t i = 0; i < input.size(); ++i) input[i] = static_cast<float>(i % 7) - 3;
  for (std::size_t i = 0; i < weight.size(); ++i) weight[i] = static_cast<float>(i % 5) - 2;

  const treadle::Linear exact({.in_features = size, .out_features = size});
  const treadle::Linear fast(
      {.in_features = size, .out_features = size, .math = treadle::Math::fast});
  fast.forward({input.data(), {rows, size}}, fast.pack({weight.data(), {size, size}}),
               {output.data(), {rows, size}});

  for (treadle::Index row = 0; row < rows; ++row) {
    for (treadle::Index out = 0; out < size; ++out) {
      float sum = 0;
      for (treadle::Index i = 0; i < size; ++i)
        sum += input[row * size + i] * weight[out * size + i];
      if (output[row * size + out] != sum) return EXIT_FAILURE;
    }
  }
  std::printf("%s %.1f\n", std::string(treadle::isa()).c_str(),
              static_cast<double>(fast.packed_bytes()) / static_cast<double>(exact.packed_bytes()));
} catch (const treadle::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
