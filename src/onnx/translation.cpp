#include "onnx/translation.hpp"

#include <bit>

#include "onnx/limits.hpp"
#include "onnx/operators.hpp"

namespace treadle::onnx {
namespace {

constexpr Index half_bits = 32;
constexpr Index half_mask = (Index{1} << half_bits) - 1;

/// Thrown through a node's translation when it reads values that only a run can give.
struct DataDependence {
  Expr values;
  bool wants_floats;
};

class Translator final : public ValueReader {
 public:
  Translator(const Script& script, const Checkpoint& from, std::span<const Index> symbols,
             const ModelOptions& options, const Context& context)
      : script_(script),
        options_(options),
        at_(from),
        builder_(from.sizes, symbols, context),
        variables_(script.constants.size()) {
    for (const Checkpoint::Live& live : from.live) {
      const Ints shape = ints_of(live.tensor.shape);
      Expr& variable = variables_[live.variable];
      if (live.constant) {
        variable = builder_.constant(*live.constant);
      } else if (live.formulas) {
        variable = builder_.integers(live.tensor.type, hints_of(shape), ints_of(*live.formulas));
      } else {
        variable = inputs_.emplace_back(builder_.input({live.tensor.type, shape}));
      }
    }
  }

  Translation run() {
    try {
      while (at_.statement < script_.statements.size()) translate_next();
    } catch (const DataDependence& dependence) {
      return stop_for(dependence);
    }
    Exprs outputs;
    for (const Variable variable : script_.output_variables) {
      if (!outputs.emplace_back(value_of(variable))) refuse("an output has no value");
    }
    return {builder_.finish(outputs)};
  }

  Ints read(const Expr& x) override {
    if (x.formulas() != nullptr) return *x.formulas();
    check_count(x);
    if (x.constant() == nullptr) return symbols_for({x, false});
    const std::vector<Index> values = values_of<Index>(x);
    return {values.begin(), values.end()};
  }

  std::vector<double> read_floats(const Expr& x) override {
    check_count(x);
    if (x.constant() != nullptr) return values_of<double>(x);
    const Ints halves = symbols_for({x, true});
    std::vector<double> values;
    for (std::size_t i = 0; i < halves.size(); i += 2) {
      values.push_back(
          std::bit_cast<double>(halves[i].fixed() << half_bits | halves[i + 1].fixed()));
    }
    return values;
  }

 private:
  Ints ints_of(const Shape& shape) {
    Ints ints;
    for (const Size size : shape) ints.push_back(builder_.size(size));
    return ints;
  }
  Shape sizes_of(const Ints& ints) { return builder_.tensor_of({{}, ints}).shape; }

  static void check_count(const Expr& x) {
    const Index count = product(x.shape()).hint();
    if (count > most_deciding_values)
      fail("an input has ", count, " values, expected at most ", most_deciding_values);
  }

  Ints symbols_for(const DataDependence& dependence) {
    if (product(dependence.values.shape()).fixed() == 0) return {};
    if (answered_ == at_.answers.size())
      throw dependence;  // NOLINT(misc-throw-by-value-catch-by-reference)
    return ints_of(at_.answers[answered_++]);
  }

  Expr value_of(Variable variable) {
    if (variable == no_variable) return {};
    const std::optional<Constant>& constant = script_.constants[variable];
    if (!variables_[variable] && constant) variables_[variable] = builder_.constant(*constant);
    return variables_[variable];
  }

  void translate_next() {
    const Statement& statement = script_.statements[at_.statement];
    const auto place = [&](const Error& error) {
      return join(error.what(), " (in ", statement.op != nullptr ? statement.op->name : "If",
                  " node \"", statement.label, "\")");
    };
    try {
      at_.statement = translate(statement) ? at_.statement + 1 : statement.target;
    } catch (const Unsupported& error) {
      throw Unsupported(place(error));
    } catch (const Error& error) {
      throw Error(place(error));
    }
    at_.answers.clear();
    answered_ = 0;
  }

  /// False for a jump that is taken.
  bool translate(const Statement& statement) {
    Exprs inputs;
    for (const Variable input : statement.inputs) inputs.push_back(value_of(input));
    builder_.set_label(statement.label);
    Call call(statement, std::move(inputs), builder_, *this, options_);
    if (statement.op == nullptr) return !statement.inputs.empty() && call.read_one(call[0]) != 0;
    call.set(0, statement.op->translate(call));
    for (std::size_t i = 0; i < statement.outputs.size(); ++i) {
      if (!call.wants(i)) continue;
      if (!call.outputs()[i]) refuse("output ", i, " is not supported");
      variables_[statement.outputs[i]] = call.outputs()[i];
    }
    return true;
  }

  Translation stop_for(const DataDependence& dependence) {
    const Expr& asked = dependence.values;
    Shape symbols(product(asked.shape()).fixed() * (dependence.wants_floats ? 2 : 1));
    // The variable itself then becomes the new symbols, so that no later reader ends a graph again.
    const bool can_be_formulas =
        !dependence.wants_floats &&
        (asked.type() == DataType::s64 || asked.type() == DataType::s32) &&
        (asked.rank() == 1 || std::ranges::all_of(asked.shape(), [](const Int& size) {
           return size.known().has_value();
         }));
    std::vector<std::size_t> resolved;

    Exprs outputs;
    std::vector<Translation::Source> sources;
    at_.live.clear();
    for (Variable variable = 0; variable < std::ssize(variables_); ++variable) {
      const Expr& x = variables_[variable];
      if (!x || script_.constants[variable] || script_.last_reads[variable] < at_.statement)
        continue;
      Checkpoint::Live& live =
          at_.live.emplace_back(variable, builder_.tensor_of({x.type(), x.shape()}));
      if (x.constant() != nullptr) {
        live.constant = *x.constant();
      } else if (x.formulas() != nullptr) {
        live.formulas = sizes_of(*x.formulas());
      } else if (can_be_formulas && x.is_same(asked)) {
        resolved.push_back(at_.live.size() - 1);
      } else {
        const auto input =
            std::ranges::find_if(inputs_, [&](const Expr& each) { return each.is_same(x); });
        const bool is_output = input == inputs_.end();
        sources.push_back({is_output, is_output
                                          ? outputs.size()
                                          : static_cast<std::size_t>(input - inputs_.begin())});
        if (is_output) outputs.push_back(x);
      }
    }
    outputs.push_back(cast(asked, dependence.wants_floats ? DataType::f64 : DataType::s64));
    Builder::Result result = builder_.finish(outputs);

    at_.sizes = result.graph.sizes;
    for (Size& symbol : symbols) symbol = at_.sizes.symbol(at_.symbol_count++);
    for (const std::size_t index : resolved) at_.live[index].formulas = symbols;
    if (resolved.empty()) at_.answers.push_back(symbols);
    return {std::move(result), std::move(at_), std::move(sources)};
  }

  const Script& script_;
  const ModelOptions& options_;
  Checkpoint at_;
  Builder builder_;
  Exprs variables_;
  Exprs inputs_;
  std::size_t answered_ = 0;
};

}  // namespace

Signature signature_of(const Script& script, std::span<const Dims> input_shapes) {
  Signature signature;
  std::map<std::pair<std::string_view, Index>, int> by_name;
  int symbol = 0;
  for (std::size_t input = 0; input < input_shapes.size(); ++input) {
    const TensorInfo& info = script.inputs[input];
    std::vector<int>& symbols = signature.emplace_back();
    for (int axis = 0; axis < input_shapes[input].rank(); ++axis, ++symbol) {
      const bool is_named = info.has_shape && info.shape[axis].size < 0 &&
                            info.shape[axis].name.size() > 0 && info.shape[axis].name != "?";
      symbols.push_back(
          is_named ? by_name.try_emplace({info.shape[axis].name, input_shapes[input][axis]}, symbol)
                         .first->second
                   : symbol);
    }
  }
  return signature;
}

Checkpoint::Checkpoint(const Script& script, const Signature& signature) {
  for (std::size_t input = 0; input < signature.size(); ++input) {
    const TensorInfo& info = script.inputs[input];
    Live& value = live.emplace_back(static_cast<Variable>(input), Tensor{info.type, {}});
    for (std::size_t axis = 0; axis < signature[input].size(); ++axis, ++symbol_count) {
      const bool is_fixed = info.has_shape && info.shape[axis].size >= 0;
      value.tensor.shape.push_back(is_fixed ? sizes.constant(info.shape[axis].size)
                                            : sizes.symbol(signature[input][axis]));
    }
  }
}

Translation translate(const Script& script, const Checkpoint& from, std::span<const Index> symbols,
                      const ModelOptions& options, const Context& context) {
  return Translator(script, from, symbols, options, context).run();
}

void append_symbols(const ConstTensorView& values, std::vector<Index>& symbols) {
  for (const Index bits : std::span(static_cast<const Index*>(values.data),
                                    checked_elements("values", values.shape))) {
    if (values.type == DataType::f64) symbols.push_back(bits >> half_bits);
    symbols.push_back(values.type == DataType::f64 ? bits & half_mask : bits);
  }
}

}  // namespace treadle::onnx
