// The builder's work on values that it knows.
#include <algorithm>
#include <numeric>

#include "graph/builder.hpp"

namespace treadle::graph {
namespace {

/// Of a tensor of formulas. Shapes and lists of padding have fewer.
constexpr Index most_formulas = 64;

bool has_known_shape(const TensorType& type) {
  return std::ranges::all_of(type.shape, [](const Int& size) { return size.known().has_value(); });
}

Index elements_of(const Ints& shape) { return product(shape).hint(); }

bool can_fold(const Operation& operation, Sizes& sizes) {
  if (const auto* slice = std::get_if<Slice>(&operation))
    return sizes.known(slice->start).has_value();
  // These have no step without a pass, or no fixed result.
  return !std::holds_alternative<ConvOp>(operation) && !has_blocks(operation) &&
         !std::holds_alternative<IntegerLinearOp>(operation) &&
         !std::holds_alternative<BatchNorm>(operation) &&
         !std::holds_alternative<RandomSpec>(operation);
}

/// A result far larger than its inputs is better made in each run than kept.
bool is_worth_keeping(const Exprs& inputs, const TensorType& result) {
  Index limit = 1024 * kib;
  for (const Expr& input : inputs) limit += input ? input.constant()->storage->bytes() : 0;
  return elements_of(result.shape) <= limit;
}

std::optional<Ints> integers_in(const Expr& x) {
  if (x.formulas() != nullptr) return *x.formulas();
  if (x.constant() == nullptr || !is_integer(x.type()) || elements_of(x.shape()) > most_formulas)
    return std::nullopt;
  const std::vector<Index> values = values_of<Index>(x);
  return Ints(values.begin(), values.end());
}

bool holds_exactly(DataType type, const Int& value) {
  if (type == DataType::s64) return true;
  const Index limit = type == DataType::s32 ? Index{1} << 31 : type == DataType::f32 ? 1 << 24 : 0;
  return limit > 0 && value < limit && value > -limit;
}

std::optional<Int> computed(ScalarFunction function, const Int& a, const Int& b) {
  using enum ScalarFunction;
  switch (function) {
    case copy:
      return a;
    case negate:
      return -a;
    case abs:
      return a < 0 ? -a : a;
    case add:
      return a + b;
    case subtract:
      return a - b;
    case multiply:
      return a * b;
    case divide:
      return b > 0 ? std::optional(a < 0 ? -(-a / b) : a / b) : std::nullopt;
    case remainder:
      return b > 0 ? std::optional(a % b) : std::nullopt;
    case maximum:
      return a < b ? b : a;
    case minimum:
      return a < b ? a : b;
    case equal:
      return Index{a == b};
    case less:
      return Index{a < b};
    case less_equal:
      return Index{a <= b};
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<Expr> Builder::fold(const Operation& operation, const Exprs& inputs,
                                  const TensorType& result) {
  const auto is_known = [](const Expr& x) {
    return !x || x.constant() != nullptr || x.formulas() != nullptr;
  };
  if (!std::ranges::all_of(inputs, is_known) || !has_known_shape(result) ||
      !can_fold(operation, sizes())) {
    return std::nullopt;
  }
  if (std::ranges::any_of(inputs, [](const Expr& x) { return x && x.formulas() != nullptr; })) {
    if (elements_of(result.shape) > most_formulas) return std::nullopt;
    const auto* scalar = std::get_if<ScalarSpec>(&operation);
    return scalar != nullptr && scalar->function != ScalarFunction::select
               ? compute_formulas(scalar->function, inputs, result)
               : move_formulas(operation, inputs, result);
  }

  const Definition& definition = definition_of(operation);
  const Node node{operation, {}, {}, {}};
  const Dims shape = hints_of(result.shape);
  if (definition.view != nullptr) {
    const Constant& whole = *inputs[0].constant();
    if (const std::optional<View> view =
            definition.view(node, whole.layout, shape, assumptions_.hints())) {
      return constant({whole.storage,
                       {nullptr, result.type, shape, view->strides},
                       whole.offset + view->offset});
    }
  }
  if (!is_worth_keeping(inputs, result)) return std::nullopt;

  std::vector<Constant::Loaded> loaded;
  std::vector<ConstTensorView> views;
  for (const Expr& input : inputs) {
    views.emplace_back(
        loaded.emplace_back(input ? input.constant()->load(context_) : Constant::Loaded{}).view);
  }
  const Constant made = Constant::dense(result.type, shape);
  const TensorView output = made.load().view;
  const Arguments arguments;
  const Layer layer;
  const StepPtr step = definition.step(node, {views,
                                              {&output, 1},
                                              graph_,
                                              arguments,
                                              assumptions_.hints(),
                                              layer,
                                              worker_count(context_)});
  run_team(context_, step->needs(), [&](Worker& worker) { step->run(worker); });
  step->check();
  return constant(made);
}

/// An operation that only moves values is run on indices into a list of the formulas.
std::optional<Expr> Builder::move_formulas(const Operation& operation, Exprs inputs,
                                           const TensorType& result) {
  const bool gathers = std::holds_alternative<GatherSpec>(operation);
  const bool selects = std::holds_alternative<ScalarSpec>(operation);
  if (!gathers && !selects && !std::holds_alternative<ConcatSpec>(operation) &&
      definition_of(operation).view == nullptr) {
    return std::nullopt;
  }
  Ints list;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if ((gathers && i == 1) || (selects && i == 0)) {
      if (inputs[i].constant() == nullptr) return std::nullopt;
      continue;
    }
    const std::optional<Ints> values = integers_in(inputs[i]);
    if (!values) return std::nullopt;
    std::vector<double> numbers(values->size());
    std::iota(numbers.begin(), numbers.end(), double(list.size()));
    list.insert(list.end(), values->begin(), values->end());
    inputs[i] = constant(DataType::s64, hints_of(inputs[i].shape()), numbers);
  }
  Ints moved;
  for (const Index number :
       values_of<Index>(add(operation, inputs, {DataType::s64, result.shape}))) {
    moved.push_back(list[number]);
  }
  return integers(result.type, hints_of(result.shape), moved);
}

std::optional<Expr> Builder::compute_formulas(ScalarFunction function, const Exprs& inputs,
                                              const TensorType& result) {
  std::vector<Ints> arguments;
  for (const Expr& input : inputs) {
    const bool is_exact = is_integer(input.type()) || function == ScalarFunction::copy;
    const std::optional<Ints> values =
        is_exact ? integers_in(add(Expand{}, {input}, {input.type(), result.shape})) : std::nullopt;
    if (!values) return std::nullopt;
    arguments.push_back(*values);
  }
  Ints results;
  for (std::size_t i = 0; i < arguments[0].size(); ++i) {
    std::optional<Int> value = computed(function, arguments[0][i], arguments.back()[i]);
    if (value && result.type == DataType::boolean) value = Index{*value != 0};
    if (!value || !(value->known() || holds_exactly(result.type, *value))) return std::nullopt;
    results.push_back(*value);
  }
  return integers(result.type, hints_of(result.shape), results);
}

}  // namespace treadle::graph
