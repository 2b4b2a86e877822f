#include <algorithm>

#include "onnx/operators.hpp"

namespace treadle::onnx {
namespace {

float epsilon_of(const Call& c) { return c.real("epsilon", 1e-5F); }

template <bool Logarithm>
Expr softmax_of(Call& c) {
  if (c.opset() >= 13) return softmax(c[0], c.integer("axis", -1), Logarithm);
  // Until then, it took all axes from that one on together.
  const int axis = checked_axis(c.integer("axis", 1), c[0].rank());
  if (axis == c[0].rank() - 1) return softmax(c[0], -1, Logarithm);
  return reshape(softmax(as_matrix(c[0], axis), -1, Logarithm), c[0].shape());
}

template <bool Centres>
Expr layer_norm(Call& c) {
  const Expr& x = c[0];
  const int axis = checked_axis(c.integer("axis", -1), x.rank());
  const Ints features(x.shape().begin() + axis, x.shape().end());
  if (c.wants(1) || c.wants(2)) {
    const Expr wide = cast(x, DataType::f32);
    const Expr centre = mean(wide, axes_from(axis, x.rank()));
    c.set(1, centre);
    c.set(2, power(mean(power(wide - centre, 2), axes_from(axis, x.rank())) + epsilon_of(c), -0.5));
  }
  Ints shape(x.shape().begin(), x.shape().begin() + axis);
  shape.push_back(product(features));
  const Expr bias = c.optional(2);
  const NormSpec spec{Centres ? NormKind::layer : NormKind::rms, epsilon_of(c)};
  if (c[1].rank() > std::ssize(features) || (bias && bias.rank() > std::ssize(features)) ||
      c[1].type() != x.type()) {
    const Expr scaled =
        cast(reshape(c.builder().add(spec, {reshape(x, shape)}), x.shape()), c[1].type()) * c[1];
    return bias ? scaled + bias : scaled;
  }
  const auto as_vector = [&](const Expr& each) {
    return each ? flatten(expand(each, features)) : each;
  };
  return reshape(c.builder().add(spec, {reshape(x, shape), as_vector(c[1]), as_vector(bias)}),
                 x.shape());
}

Expr grouped_norm(const Call& c, Index groups, const Expr& weight, const Expr& bias) {
  constexpr int most_axes = 5;
  const Expr& x = c[0];
  const Expr image =
      x.rank() <= most_axes
          ? x
          : reshape(x, {x.size(0), x.size(1), product(std::span(x.shape()).subspan(2))});
  const graph::ChannelNorm norm{{NormKind::group, epsilon_of(c), groups}};
  return reshape(c.builder().add(norm, {image, weight, bias}), x.shape());
}

Expr group_norm(Call& c) {
  const Index groups = c.integer("num_groups");
  if (groups < 1) refuse("num_groups is ", groups, ", expected 1 or more");
  // Until opset 21, there was one for each group.
  const auto for_channels = [&](const Expr& x) {
    return c.opset() >= 21 ? x : flatten(expand(unsqueeze(x, 1), {groups, c[0].size(1) / groups}));
  };
  return grouped_norm(c, groups, for_channels(c[1]), for_channels(c[2]));
}

Expr batch_norm(Call& c) {
  const Expr x = c[0].rank() == 1 ? unsqueeze(c[0], 1) : c[0];
  return reshape(c.builder().add(BatchNorm{epsilon_of(c)}, {x, c[3], c[4], c[1], c[2]}),
                 c[0].shape());
}

Expr lp_normalization(Call& c) {
  const std::vector axes{checked_axis(c.integer("axis", -1), c[0].rank())};
  const Expr x = widen_halves(c[0]);
  const Expr norm = c.integer("p", 2) == 1 ? sum(abs(x), axes) : sqrt(sum(x * x, axes));
  return cast(where(equal(norm, number_like(x, 0)), number_like(x, 0), x / norm), c[0].type());
}

Expr local_response_norm(Call& c) {
  const Expr x = widen_halves(c[0]);
  const Index size = c.integer("size");
  if (size < 1 || size > 4096) refuse("size is ", size, ", expected 1 to 4096");
  Ints before(x.rank());
  Ints after(x.rank());
  before[checked_axis(1, x.rank())] = (size - 1) / 2;
  after[1] = size / 2;
  const Expr squares = pad(x * x, before, after, number_like(x, 0));
  Expr total = slice(squares, 1, 0, x.size(1));
  for (Index i = 1; i < size; ++i) total = total + slice(squares, 1, i, x.size(1));
  const Expr base = total * (c.real("alpha", 1e-4F) / double(size)) + c.real("bias", 1);
  return cast(x * exp(log(base) * -c.real("beta", 0.75F)), c[0].type());
}

constexpr Operator norm_table[] = {
    {"Softmax", softmax_of<false>, "axis"},
    {"LogSoftmax", softmax_of<true>, "axis"},
    {"LayerNormalization", layer_norm<true>, "axis epsilon stash_type"},
    {"RMSNormalization", layer_norm<false>, "axis epsilon stash_type"},
    // ONNX Runtime writes it into ONNX's own domain.
    {"SimplifiedLayerNormalization", layer_norm<false>, "axis epsilon stash_type"},
    {"GroupNormalization", group_norm, "epsilon num_groups stash_type"},
    {"InstanceNormalization",
     [](Call& c) { return grouped_norm(c, c[0].size(1).fixed(), c[1], c[2]); }, "epsilon"},
    {"BatchNormalization", batch_norm, "epsilon momentum spatial=1 training_mode=0"},
    {"LpNormalization", lp_normalization, "axis p=1|2"},
    {"LRN", local_response_norm, "alpha beta bias size"},
};

}  // namespace

Operators norm_operators() { return norm_table; }

}  // namespace treadle::onnx
