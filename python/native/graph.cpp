// Lets Python call the graph's builder. Sizes cross as their numbers.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bindings.hpp"
#include "call.hpp"
#include "graph/builder.hpp"
#include "numbers.hpp"
#include "rnn_weights.hpp"

namespace treadle::python {
namespace {

using namespace graph;
using Axes = std::vector<Index>;

/// A class of its own, so that nanobind does not look into the variant.
struct BoundOperation {
  Operation operation;
};

void bind_choices(nb::module_& module) {
  nb::enum_<Arithmetic>(module, "Arithmetic")
      .value("add", Arithmetic::add)
      .value("multiply", Arithmetic::multiply)
      .value("divide", Arithmetic::divide)
      .value("remainder", Arithmetic::remainder)
      .value("minimum", Arithmetic::minimum)
      .value("maximum", Arithmetic::maximum);
  nb::enum_<Function>(module, "Function")
      .value("copy", Function::copy)
      .value("round_to_bf16", Function::round_to_bf16)
      .value("round_to_f16", Function::round_to_f16)
      .value("negate", Function::negate)
      .value("abs", Function::abs)
      .value("sqrt", Function::sqrt)
      .value("exp", Function::exp)
      .value("log", Function::log)
      .value("erf", Function::erf)
      .value("add", Function::add)
      .value("subtract", Function::subtract)
      .value("multiply", Function::multiply)
      .value("divide", Function::divide)
      .value("maximum", Function::maximum)
      .value("minimum", Function::minimum)
      .value("less", Function::less)
      .value("select", Function::select);
  nb::enum_<ScalarFunction> scalars(module, "ScalarFunction");
  for (int place = 0; place <= number(ScalarFunction::select); ++place) {
    const auto function = static_cast<ScalarFunction>(place);
    scalars.value(name_of(function), function);
  }
  nb::enum_<Quantize>(module, "Quantize")
      .value("none", Quantize::none)
      .value("int8", Quantize::int8)
      .value("int4", Quantize::int4);
  nb::enum_<PoolKind>(module, "PoolKind")
      .value("max", PoolKind::max)
      .value("average", PoolKind::average);
  nb::enum_<NormKind>(module, "NormKind")
      .value("layer", NormKind::layer)
      .value("rms", NormKind::rms)
      .value("group", NormKind::group)
      .value("batch", NormKind::batch);
  nb::enum_<PadMode>(module, "PadMode")
      .value("constant", PadMode::constant)
      .value("reflect", PadMode::reflect)
      .value("replicate", PadMode::replicate);
  nb::enum_<ResizeMode>(module, "ResizeMode")
      .value("nearest", ResizeMode::nearest)
      .value("nearest_exact", ResizeMode::nearest_exact)
      .value("linear", ResizeMode::linear);
}

/// For an operation whose leading fields are the arguments.
template <class Plain, class... Fields>
BoundOperation plain(Fields... fields) {
  return {Plain{std::move(fields)...}};
}

BoundOperation slice(int axis, int start, Index step) { return {Slice{axis, Size{start}, step}}; }

BoundOperation row_norm(bool centres, float epsilon) {
  return {NormSpec{centres ? NormKind::layer : NormKind::rms, epsilon}};
}

BoundOperation group_norm(Index groups, float epsilon) {
  return {ChannelNorm{{NormKind::group, epsilon, groups}}};
}

BoundOperation linear_op(Math math, Quantize quantize) {
  return {LinearOp{.math = math, .quantize = quantize}};
}

BoundOperation conv(Math math, Quantize quantize, Index in_channels, Index out_channels,
                    const Axes& kernel, const Axes& stride, const Axes& dilation,
                    const Axes& padding, const Axes& padding_end, const Axes& output_padding,
                    Index groups, bool transposed, bool winograd) {
  return {ConvOp{.spec = {.in_channels = in_channels,
                          .out_channels = out_channels,
                          .kernel = Dims(kernel),
                          .stride = Dims(stride),
                          .dilation = Dims(dilation),
                          .padding = Dims(padding),
                          .padding_end = Dims(padding_end),
                          .output_padding = Dims(output_padding),
                          .groups = groups,
                          .transposed = transposed,
                          .math = math,
                          .winograd = winograd,
                          .quantize = quantize}}};
}

/// The convolution in the other direction, on the same weights.
BoundOperation conv_input_gradient(const BoundOperation& layer) {
  ConvSpec spec = std::get<ConvOp>(layer.operation).spec;
  std::swap(spec.in_channels, spec.out_channels);
  spec.transposed = !spec.transposed;
  spec.output_padding = {};
  return {ConvOp{.spec = spec, .is_gradient = true}};
}

/// Of the operation that a node of the forward pass would have.
BoundOperation gradient(const BoundOperation& forward) {
  const Operation& op = forward.operation;
  if (const auto* conv = std::get_if<ConvOp>(&op)) return {ConvWeightGradient{conv->spec}};
  if (const auto* norm = std::get_if<TrainingNorm>(&op)) return {NormGradient{norm->spec}};
  if (const auto* softmax = std::get_if<SoftmaxSpec>(&op)) return {SoftmaxGradient{*softmax}};
  if (const auto* pool = std::get_if<PoolSpec>(&op)) return {PoolGradient{*pool}};
  return {AttentionGradient{std::get<TrainingAttention>(op).spec}};
}

BoundOperation embedding_gradient(std::optional<Index> padding_index) {
  return {EmbeddingGradient{{padding_index}}};
}

BoundOperation training_norm(NormKind kind, float epsilon, Index groups, float momentum,
                             bool uses_running_statistics) {
  return {TrainingNorm{{kind, epsilon, groups, {}, uses_running_statistics, momentum}}};
}

BoundOperation training_attention(Math math, std::optional<float> scale, bool causal,
                                  float dropout) {
  return {TrainingAttention{{.scale = scale, .causal = causal, .math = math, .dropout = dropout}}};
}

BoundOperation rnn(Math math, Quantize quantize, std::string_view cell, Index input_size,
                   Index hidden_size, Index projection_size, Index layers, bool bidirectional) {
  return {RnnOp{.spec = {.cell = parse_cell(cell).cell,
                         .input_size = input_size,
                         .hidden_size = hidden_size,
                         .projection_size = projection_size,
                         .layers = layers,
                         .bidirectional = bidirectional,
                         .math = math,
                         .quantize = quantize}}};
}

BoundOperation attention(Math math, std::optional<float> scale, bool causal, bool ignores_padding) {
  return {AttentionSpec{scale, causal, math, ignores_padding}};
}

BoundOperation pool(PoolKind kind, const Axes& kernel, const Axes& stride, const Axes& dilation,
                    const Axes& padding, bool ceil_mode, bool counts_padding) {
  return {PoolSpec{kind, Dims(kernel), Dims(stride), Dims(dilation), Dims(padding), ceil_mode,
                   counts_padding}};
}

BoundOperation pad(const Axes& before, PadMode mode, float value) {
  return {PadSpec{Dims(before), mode, value}};
}

BoundOperation resize(ResizeMode mode, bool aligns_corners, double first_scale,
                      double second_scale) {
  return {ResizeSpec{mode, aligns_corners, {first_scale, second_scale}}};
}

BoundOperation function(Function chosen) { return {one_function(chosen)}; }
BoundOperation activation(nb::handle chosen) { return {one_activation(parse_activation(chosen))}; }
BoundOperation activation_gradient(nb::handle chosen) {
  ChainSpec chain = one_function(Function::activation_gradient);
  chain.instructions[0].activation = parse_activation(chosen);
  return {chain};
}
BoundOperation constant(float value) { return {one_constant(value)}; }

void bind_operations(nb::module_& module) {
  nb::class_<BoundOperation>(module, "Operation")
      .def_static("reshape", &plain<Reshape>)
      .def_static("permute", &plain<Permute, std::vector<int>>)
      .def_static("slice", &slice)
      .def_static("expand", &plain<Expand>)
      .def_static("linear", &linear_op)
      .def_static("conv", &conv)
      .def_static("rnn", &rnn)
      .def_static("matmul", &plain<MatmulSpec, Math>)
      .def_static("attention", &attention)
      .def_static("batch_norm", &plain<BatchNorm, float, bool>)
      .def_static("scalar", &plain<ScalarSpec, ScalarFunction>)
      .def_static("gather", &plain<GatherSpec, bool>)
      .def_static("index_copy", &plain<IndexCopySpec, int>)
      .def_static("fold", &plain<FoldSpec, ScalarFunction, bool>)
      .def_static("iota", &plain<IotaSpec>)
      .def_static("norm", &row_norm)
      .def_static("group_norm", &group_norm)
      .def_static("softmax", &plain<SoftmaxSpec, bool, bool>)
      .def_static("reduction", &plain<ReductionSpec, bool>)
      .def_static("pool", &pool)
      .def_static("pad", &pad)
      .def_static("resize", &resize)
      .def_static("concat", &plain<ConcatSpec, int>)
      .def_static("function", &function)
      .def_static("activation", &activation)
      .def_static("activation_gradient", &activation_gradient)
      .def_static("constant", &constant)
      .def_static("training_norm", &training_norm)
      .def_static("training_attention", &training_attention)
      .def_static("embedding_gradient", &embedding_gradient)
      .def("gradient", &gradient)
      .def("input_gradient", &conv_input_gradient);
}

using TypeAndShape = std::pair<DataType, Numbers>;

TensorType tensor_type(Builder& builder, const TypeAndShape& typed) {
  TensorType type{typed.first, {}};
  for (const int size : typed.second) type.shape.push_back(builder.size(Size{size}));
  return type;
}

Exprs add_node(Builder& builder, const BoundOperation& bound,
               const std::vector<std::optional<Expr>>& inputs,
               const std::vector<TypeAndShape>& results) {
  Exprs operands;
  for (const std::optional<Expr>& input : inputs) operands.push_back(input.value_or(Expr()));
  std::vector<TensorType> types;
  types.reserve(results.size());
  for (const TypeAndShape& result : results) types.push_back(tensor_type(builder, result));
  return builder.add_node(bound.operation, operands, types);
}

/// The node that made `x` again, with another result.
Expr repeat_node(Builder& builder, const Expr& x, const TypeAndShape& result) {
  const Builder::Origin* origin = builder.origin_of(x);
  if (origin == nullptr) fail("no node made this tensor");
  return builder.add(origin->operation, origin->inputs, tensor_type(builder, result));
}

}  // namespace

void bind_graph(nb::module_& module) {
  bind_choices(module);
  bind_operations(module);
  const nb::class_<Expr> expr(module, "Expr");
  nb::class_<Builder>(module, "Builder")
      .def(nb::init<>())
      .def("size", [](Builder& self, Index value) { return number(self.sizes().constant(value)); })
      .def("symbol", [](Builder& self, int place) { return number(self.sizes().symbol(place)); })
      .def("apply",
           [](Builder& self, Arithmetic arithmetic, int left, int right) {
             return number(self.sizes().apply(arithmetic, Size{left}, Size{right}));
           })
      .def("set_label", &Builder::set_label)
      .def("input", [](Builder& self, const TypeAndShape& typed,
                       bool frozen) { return self.input(tensor_type(self, typed), frozen); })
      .def("integer", [](Builder& self, DataType type,
                         int size) { return self.integers(type, {}, {self.size(Size{size})}); })
      .def("fraction", [](Builder& self,
                          double value) { return self.constant(DataType::f32, {}, {&value, 1}); })
      .def("add_node", &add_node)
      .def("repeat_node", &repeat_node);
}

}  // namespace treadle::python
