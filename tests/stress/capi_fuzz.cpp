// libFuzzer's target: each input is the life of one operator.
#include <array>

#include "fuzz_lives.hpp"

namespace treadle::test {

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  constexpr std::array lives{fuzz_linear,    fuzz_conv,       fuzz_matmul,    fuzz_rnn,
                             fuzz_norm,      fuzz_softmax,    fuzz_attention, fuzz_pool,
                             fuzz_embedding, fuzz_elementwise};
  FuzzInput in({data, size});
  Life* const life = lives[static_cast<std::uint64_t>(in.number(0, 9)) % lives.size()];
  const auto workers = static_cast<std::int32_t>(in.number(1, 64));
  try {
    life(in, workers, static_cast<std::int32_t>(in.number(0, 1)));
  } catch (const TooCostly&) {
    return 0;
  }
  return 0;
}

}  // namespace treadle::test
