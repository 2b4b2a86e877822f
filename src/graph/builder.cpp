#include "graph/builder.hpp"

#include <algorithm>

#include "ops/scalar/elements.hpp"
#include "ops/scalar/scalar.hpp"

namespace treadle::graph {

int checked_axis(Index axis, int rank) {
  if (axis < -rank || axis >= rank) fail("axis is ", axis, ", expected one of ", rank, " axes");
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

const Int& Expr::size(Index axis) const { return shape()[checked_axis(axis, rank())]; }

template <class Wide>
std::vector<Wide> values_of(const Expr& constant) {
  const Constant::Loaded loaded = constant.constant()->load();
  const Dims& shape = loaded.view.shape;
  std::vector<Wide> values(checked_elements("a constant", shape));
  const ConstTensorView input = loaded.view;
  const DataType type = std::is_integral_v<Wide> ? DataType::s64 : DataType::f64;
  const ScalarCall copy({}, {&input, 1}, {values.data(), type, shape, dense_strides(shape)}, 1);
  Worker alone(0, {}, nullptr, nullptr, nullptr);
  copy.run(alone);
  return values;
}

template std::vector<Index> values_of(const Expr&);
template std::vector<double> values_of(const Expr&);

std::optional<double> uniform_value(const Expr& x) {
  if (x.constant() == nullptr) return std::nullopt;
  const TensorView& layout = x.constant()->layout;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (layout.shape[axis] == 0 || (layout.shape[axis] > 1 && layout.strides[axis] != 0))
      return std::nullopt;
  }
  double value = 0;
  read_elements({as_bytes(x.constant()->load().view.data), x.type()}, 1, &value);
  return value;
}

Builder::Builder(Sizes sizes, std::span<const Index> symbols, const Context& context)
    : assumptions_(graph_.sizes, symbols), context_(context) {
  graph_.sizes = std::move(sizes);
}

Tensor Builder::tensor_of(const TensorType& type) {
  Tensor tensor{type.type, {}};
  for (const Int& each : type.shape) tensor.shape.push_back(each.in(sizes()));
  return tensor;
}

Expr Builder::input(const TensorType& type, bool frozen) {
  return Expr({this, type, graph_.add_input(tensor_of(type), frozen)});
}

Expr Builder::constant(Constant constant) {
  const TensorType type{constant.layout.type,
                        {constant.layout.shape.begin(), constant.layout.shape.end()}};
  return Expr({this, type, absent, std::move(constant)});
}

Expr Builder::constant(DataType type, const Dims& shape, std::span<const double> values) {
  const Constant made = Constant::dense(type, shape);
  write_elements(values.data(), std::ssize(values), {made.storage->memory().get(), type});
  return constant(made);
}

Expr Builder::integers(DataType type, const Dims& shape, const Ints& values) {
  if (!std::ranges::all_of(values, [](const Int& value) { return value.known().has_value(); })) {
    return Expr({this, {type, {shape.begin(), shape.end()}}, absent, {}, values});
  }
  std::vector<Index> known(values.size());
  std::ranges::transform(values, known.begin(), &Int::hint);
  const Constant made = Constant::dense(type, shape);
  write_elements(known.data(), std::ssize(known), {made.storage->memory().get(), type});
  return constant(made);
}

Value Builder::value_of(const Expr& x) {
  if (!x) return absent;
  Expr::Entry& entry = *x.entry_;
  if (entry.value != absent) return entry.value;
  if (entry.constant) {
    constants_.push_back(*entry.constant);
    return entry.value = graph_.add_input(tensor_of(entry.tensor), true);
  }
  const Tensor list = tensor_of({x.type(), entry.formulas.value()});
  const Value vector = graph_.add(SizeValues{list.shape}, {},
                                  tensor_of({x.type(), {std::ssize(list.shape)}}), label_);
  return entry.value = graph_.add(Reshape{}, {vector}, tensor_of(entry.tensor), label_);
}

Exprs Builder::add_all(const Operation& operation, const Exprs& inputs) {
  std::vector<const TensorType*> types;
  types.reserve(inputs.size());
  for (const Expr& input : inputs) types.push_back(input ? &input.entry_->tensor : nullptr);
  return add_node(operation, inputs, definition_of(operation).infer(operation, InputTypes(types)));
}

Expr Builder::add(const Operation& operation, const Exprs& inputs, const TensorType& result) {
  return add_node(operation, inputs, {result})[0];
}

Exprs Builder::add_node(const Operation& operation, const Exprs& inputs,
                        const std::vector<TensorType>& results) {
  const Definition& definition = definition_of(operation);
  for (const Expr& input : inputs) {
    if (!input || is_float(input.type())) continue;
    const bool is_mask =
        input.type() == DataType::boolean && std::holds_alternative<ChainSpec>(operation);
    if (definition.needs_floats && !is_mask && !has_blocks(operation)) {
      refuse(definition.name, " on ", input.type(), " is not supported");
    }
  }
  for (const TensorType& result : results) {
    if (result.rank() > Dims::max_rank)
      refuse("a result has ", result.rank(), " axes, expected at most ", Dims::max_rank);
    if (has_call_) checked_elements("a result", hints_of(result.shape));
  }
  if (has_call_ && results.size() == 1) {
    if (std::optional<Expr> known = fold(operation, inputs, results[0])) return {*known};
  }

  Node node{operation, {}, {}, label_};
  for (const Expr& input : inputs) {
    // The passes look for numbers as instructions, and chains absorb those.
    const std::optional<double> number = node.is<ChainSpec>() ? uniform_value(input) : std::nullopt;
    node.inputs.push_back(
        number ? graph_.add(one_constant(static_cast<float>(*number)), {}, {}, label_)
               : value_of(input));
  }
  Exprs outputs;
  for (const TensorType& result : results) {
    node.outputs.push_back(graph_.add_value(tensor_of(result)));
    outputs.push_back(Expr({this, result, node.outputs.back()}));
  }
  origins_.emplace(node.output(), Origin{operation, inputs});
  graph_.add(std::move(node));
  return outputs;
}

const Builder::Origin* Builder::origin_of(const Expr& x) const {
  const auto found = origins_.find(x.entry_->value);
  return found == origins_.end() ? nullptr : &found->second;
}

Builder::Result Builder::finish(const Exprs& outputs) {
  for (const Expr& output : outputs) graph_.outputs.push_back(value_of(output));
  return {std::move(graph_), std::move(constants_), assumptions_.guards()};
}

}  // namespace treadle::graph
