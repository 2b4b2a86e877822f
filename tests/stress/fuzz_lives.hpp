// The life of each operator through the C interface, from its spec to its gradients. Arguments are
// drawn before a call, since TRY notes what their memory holds.
#pragma once

#include <memory>

#include "fuzz_input.hpp"

/// Ends the life at a call that was refused.
#define TRY(call) \
  if (!in.succeeds([&] { return call; })) return

namespace treadle::test {

template <class Handle>
using Owner = std::unique_ptr<Handle, void (*)(Handle*)>;

using Life = void(FuzzInput& in, std::int32_t workers, std::int32_t pass);

Life fuzz_linear, fuzz_conv, fuzz_matmul, fuzz_rnn;
Life fuzz_norm, fuzz_softmax, fuzz_attention, fuzz_pool, fuzz_embedding, fuzz_elementwise;

}  // namespace treadle::test
