#pragma once

#include "base/checks.hpp"
#include "ops/rearrange/spec.hpp"
#include "ops/tiling.hpp"

namespace treadle {

/// output[..., :] = table[indices[...], :], as one phase. The constructor reads the indices to
/// check them, so they must not change after it.
class EmbeddingCall {
 public:
  EmbeddingCall(const ConstTensorView& table, const IndexView& indices, const TensorView& output,
                int workers);

  const TeamNeeds& needs() const { return tiling_.needs; }
  void run(Worker& worker) const;

 private:
  ConstTensorView table_;
  IndexView indices_;
  TensorView output_;
  Index count_;
  Tiling tiling_;
};

}  // namespace treadle
