#pragma once

#include "base/checks.hpp"
#include "ops/rearrange/spec.hpp"
#include "ops/tiling.hpp"

namespace treadle {

struct Neighbours;

/// Nearest or linear resizing, as one phase, with a channel in each lane. Images that are not f32
/// with contiguous channels pass through the stack, a piece of a line at a time.
class ResizeCall {
 public:
  ResizeCall(const ResizeSpec& spec, const ConstTensorView& input, const TensorView& output,
             int workers);

  const TeamNeeds& needs() const { return tiling_.needs; }
  void run(Worker& worker) const;

 private:
  /// Where the outputs of one spatial axis lie in the input.
  struct Axis {
    Axis() = default;
    Axis(const ResizeSpec& spec, Index input_size, Index output_size, double scale_factor);

    Neighbours neighbours(Index output) const;

    ResizeMode mode = ResizeMode::nearest;
    bool aligns_corners = false;
    Index inputs = 1;
    Index outputs = 1;
    float step = 1;
  };

  /// Lines are the output's rows, through the whole batch.
  void run_tile(Range lines, Range pixels) const;
  void run_line(Index line, Index pixel, std::span<const Neighbours> columns, Index origin) const;

  ConstTensorView input_;
  TensorView output_;
  Axis height_;
  Axis width_;
  Tiling tiling_;
};

}  // namespace treadle
