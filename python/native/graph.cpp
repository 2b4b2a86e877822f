// Lets Python spell out a graph. Sizes and values cross as their numbers.
#include "graph/graph.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bindings.hpp"
#include "call.hpp"
#include "numbers.hpp"
#include "rnn_weights.hpp"

namespace treadle::python {
namespace {

using namespace graph;
using Axes = std::vector<Index>;

/// A class of its own, so that nanobind does not look into the variant.
struct Described {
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
  nb::enum_<Quantize>(module, "Quantize")
      .value("none", Quantize::none)
      .value("int8", Quantize::int8);
  nb::enum_<PoolKind>(module, "PoolKind")
      .value("max", PoolKind::max)
      .value("average", PoolKind::average);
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
Described plain(Fields... fields) {
  return {Plain{std::move(fields)...}};
}

Described slice(int axis, int start, Index step) { return {Slice{axis, Size{start}, step}}; }

Described linear_op(Math math, Quantize quantize) {
  return {LinearOp{.math = math, .quantize = quantize}};
}

Described conv(Math math, Quantize quantize, Index in_channels, Index out_channels,
               const Axes& kernel, const Axes& stride, const Axes& dilation, const Axes& padding,
               const Axes& padding_end, const Axes& output_padding, Index groups, bool transposed,
               bool winograd) {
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

Described rnn(Math math, Quantize quantize, std::string_view cell, Index input_size,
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

Described attention(Math math, float scale, bool causal, bool ignores_padding) {
  return {AttentionSpec{scale, causal, math, ignores_padding}};
}

Described pool(PoolKind kind, const Axes& kernel, const Axes& stride, const Axes& dilation,
               const Axes& padding, bool ceil_mode, bool counts_padding) {
  return {PoolSpec{kind, Dims(kernel), Dims(stride), Dims(dilation), Dims(padding), ceil_mode,
                   counts_padding}};
}

Described pad(const Axes& before, PadMode mode, float value) {
  return {PadSpec{Dims(before), mode, value}};
}

Described resize(ResizeMode mode, bool aligns_corners, double first_scale, double second_scale) {
  return {ResizeSpec{mode, aligns_corners, {first_scale, second_scale}}};
}

Described function(Function chosen) { return {one_function(chosen)}; }
Described activation(nb::handle chosen) { return {one_activation(parse_activation(chosen))}; }
Described constant(float value) { return {one_constant(value)}; }

void bind_operations(nb::module_& module) {
  nb::class_<Described>(module, "Operation")
      .def_static("reshape", &plain<Reshape>)
      .def_static("permute", &plain<Permute, std::vector<int>>)
      .def_static("slice", &slice)
      .def_static("expand", &plain<Expand>)
      .def_static("linear", &linear_op)
      .def_static("conv", &conv)
      .def_static("rnn", &rnn)
      .def_static("matmul", &plain<MatmulSpec, Math>)
      .def_static("attention", &attention)
      .def_static("batch_norm", &plain<BatchNorm, float>)
      .def_static("embedding", &plain<Embedding, std::size_t>)
      .def_static("norm", &plain<NormSpec, bool, float>)
      .def_static("group_norm", &plain<GroupNormSpec, Index, float>)
      .def_static("softmax", &plain<SoftmaxSpec, bool, bool>)
      .def_static("reduction", &plain<ReductionSpec, bool>)
      .def_static("pool", &pool)
      .def_static("pad", &pad)
      .def_static("resize", &resize)
      .def_static("concat", &plain<ConcatSpec, int>)
      .def_static("function", &function)
      .def_static("activation", &activation)
      .def_static("constant", &constant);
}

}  // namespace

void bind_graph(nb::module_& module) {
  bind_choices(module);
  bind_operations(module);
  nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def("constant", [](Graph& self, Index value) { return number(self.sizes.constant(value)); })
      .def("symbol", [](Graph& self, int place) { return number(self.sizes.symbol(place)); })
      .def("apply",
           [](Graph& self, Arithmetic arithmetic, int left, int right) {
             return number(self.sizes.apply(arithmetic, Size{left}, Size{right}));
           })
      .def("add_value",
           [](Graph& self, DataType type, const Numbers& shape) {
             return number(self.add_value({type, numbered<Size>(shape)}));
           })
      .def("add_input",
           [](Graph& self, DataType type, const Numbers& shape, bool frozen) {
             return number(self.add_input({type, numbered<Size>(shape)}, frozen));
           })
      .def("add_node",
           [](Graph& self, const Described& described, const Numbers& inputs,
              const Numbers& outputs, std::string label) {
             self.add({described.operation, numbered<Value>(inputs), numbered<Value>(outputs),
                       std::move(label)});
           })
      .def("add_output", [](Graph& self, int value) { self.outputs.push_back(Value{value}); });
}

}  // namespace treadle::python
