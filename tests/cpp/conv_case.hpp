// One convolution with its tensors, and what the reference says that each pass should give.
#pragma once

#include <array>
#include <string>

#include "linear_case.hpp"
#include "support/conv_reference.hpp"
#include "support/executors.hpp"

namespace treadle::test {

/// The kinds of layer that have an algorithm, or a path through one, to themselves.
enum class ConvKind : std::uint8_t {
  general,
  pointwise,
  first_layer,
  many_taps,
  depthwise,
  narrow_groups,
  winograd
};

struct ConvGeometry {
  /// In f32 and with no activation. Sizes start from zero.
  static ConvGeometry draw(Random& random, ConvKind kind, Index max_multiply_adds);
  static ConvGeometry draw(Random& random, Index max_multiply_adds);

  ConvSpec spec;
  Dims input;
};

enum class ImageLayout : std::uint8_t { channels_last, channels_first, any, mixed };

/// Unwritten. `any` has random strides, and `mixed` is any of the other three.
Tensor output_image(Random& random, const Dims& shape, DataType type, ImageLayout layout);
Tensor input_image(Random& random, const Dims& shape, DataType type, ImageLayout layout,
                   double deviation = 1);

/// The values are drawn so that each sum has a deviation of about 1.
struct ConvCase {
  /// Random types, arithmetic, activation, layouts and optional tensors.
  ConvCase(Random& random, const ConvGeometry& geometry);
  /// In the spec's types and in one layout, with a bias and no residual.
  ConvCase(Random& random, const ConvGeometry& geometry, ImageLayout image_layout);

  Dims output_shape() const { return conv_output_shape(spec, input.shape()); }
  std::string description() const;
  /// For a tensor whose type the spec leaves open.
  DataType draw_type(Random& random) const {
    return mixes_types ? random.type() : spec.output_type;
  }
  Tensor new_output(Random& random) const;

  void forward(Form form, const Tensor& output, const Context& context = {},
               const Tensor& preactivation = {}) const;
  Values expected_preactivation() const;
  /// Either tensor may be absent.
  void expect_forward(const Tensor& output, const Tensor& preactivation = {}) const;
  void expect_close(const char* name, const Tensor& result, const Values& expected,
                    DataType rounding, double typical) const;
  /// Runs both forms of the forward pass and the whole backward pass against the reference.
  void check_all_passes(Random& random) const;

  ConvSpec spec;
  ImageLayout layout;
  bool mixes_types = false;
  Tensor input;
  Tensor weight;
  Tensor bias;
  Tensor residual;

 private:
  void draw_tensors(Random& random, const Dims& shape);
};

struct ConvBackwardCase : BackwardPass<Conv, ConvCase> {
  /// `wanted` is a set of `Wanted`.
  ConvBackwardCase(Random& random, ConvCase forward_case, Index wanted = all,
                   bool accumulating = false);

  void expect_gradients() const;
};

/// Workers in turn, on scratch that is just enough, full of NaN, and between guard pages.
struct TightContext {
  TightContext(Random& random, const ConvCase& layer, Pass pass);
  Context get() { return {.executor = &executor, .scratch = scratch.bytes()}; }

  TestExecutor executor;
  GuardedBuffer scratch;
};

}  // namespace treadle::test
