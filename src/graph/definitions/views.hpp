#pragma once

#include "base/checks.hpp"
#include "graph/definitions/define.hpp"
#include "graph/strides.hpp"

namespace treadle::graph {

template <>
struct Define<Reshape> : Defaults {
  static constexpr const char* name = "reshape";

  static std::optional<View> view(const Reshape& /*op*/, const TensorView& input, const Dims& shape,
                                  const Sizes::Values& /*sizes*/) {
    if (checked_elements("a view", shape) != checked_elements("input", input.shape)) {
      fail("input has shape ", input.shape, ", expected as many elements as ", shape);
    }
    const std::optional<Dims> strides = reshaped_strides(input, shape);
    return strides ? std::optional(View{*strides}) : std::nullopt;
  }

  /// The plan made its output dense, so that has any shape of as many elements.
  static StepPtr step(const Reshape& /*op*/, const Operands& operands) {
    const ConstTensorView& input = operands.input(0);
    const TensorView& output = operands.outputs[0];
    return make_copy(input, {output.data, output.type, input.shape, dense_strides(input.shape)},
                     operands.workers);
  }

  static std::string describe(const Reshape& /*op*/, const Graph& /*graph*/, const Node& /*node*/) {
    return "copy";
  }
};

template <>
struct Define<Permute> : Defaults {
  static constexpr const char* name = "permute";

  static TensorType infer(const Permute& op, const InputTypes& in) {
    check_permutation(op, in[0].shape.size());
    TensorType result{in[0].type, {}};
    for (const int axis : op.axes) result.shape.push_back(in[0].shape[axis]);
    return result;
  }

  static std::optional<View> view(const Permute& op, const TensorView& input, const Dims& shape,
                                  const Sizes::Values& /*sizes*/) {
    Dims permuted = input.shape;
    Dims strides = input.strides;
    for (int axis = 0; axis < permuted.rank(); ++axis) {
      permuted[axis] = input.shape[op.axes[axis]];
      strides[axis] = input.strides[op.axes[axis]];
    }
    if (permuted != shape) fail("output has shape ", shape, ", expected ", permuted);
    return View{strides};
  }
};

template <>
struct Define<Slice> : Defaults {
  static constexpr const char* name = "slice";

  static std::optional<View> view(const Slice& op, const TensorView& input, const Dims& shape,
                                  const Sizes::Values& sizes) {
    const Index start = sizes[op.start];
    if (!fits(op, start, input.shape, shape)) {
      fail("a slice of ", shape, " from ", start, " does not fit in ", input.shape);
    }
    View part{input.strides};
    if (checked_elements("a view", shape) == 0) return part;
    part.offset = start * part.strides[op.axis];
    if (shape[op.axis] > 1) part.strides[op.axis] *= op.step;
    return part;
  }

 private:
  static bool fits(const Slice& op, Index start, const Dims& whole, const Dims& part) {
    if (whole.rank() != part.rank() || op.axis < 0 || op.axis >= whole.rank() || op.step == 0 ||
        op.step > max_elements || op.step < -max_elements) {
      return false;
    }
    Dims others = whole;
    const Index count = others[op.axis] = part[op.axis];
    if (others != part || count == 0) return others == part;
    if (start < 0 || start >= whole[op.axis]) return false;
    return count <=
           (op.step > 0 ? ceil_div(whole[op.axis] - start, op.step) : start / -op.step + 1);
  }
};

template <>
struct Define<Expand> : Defaults {
  static constexpr const char* name = "expand";

  static std::optional<View> view(const Expand& /*op*/, const TensorView& input, const Dims& shape,
                                  const Sizes::Values& /*sizes*/) {
    return View{broadcast_strides(input, shape)};
  }
};

}  // namespace treadle::graph
