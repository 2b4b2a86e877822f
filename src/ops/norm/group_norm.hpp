// Group norm, forward.
#pragma once

#include "ops/norm/lines.hpp"
#include "ops/norm/spec.hpp"

namespace treadle {

/// One call, planned. It is three phases of any team that meets its needs: the moments of each
/// channel, those of each group, and the output.
class GroupNormCall {
 public:
  GroupNormCall(const GroupNormSpec& spec, const ConstTensorView& input,
                const ConstTensorView& weight, const ConstTensorView& bias,
                const TensorView& output, int workers);

  const TeamNeeds& needs() const { return needs_; }
  void run(Worker& worker) const;

 private:
  void measure(const Lines::Tile& tile, const Worker& worker) const;
  void settle(Index group, std::byte* shared) const;
  void normalize(const Lines::Tile& tile, const Worker& worker) const;

  const GroupNormSpec* spec_;
  Index channels_ = 0;
  Matrix weight_;
  Matrix bias_;
  Lines lines_;
  Buffers coefficients_;  ///< Rows of centres, factors and offsets, with a column for each line.
  TeamNeeds needs_;
};

}  // namespace treadle
