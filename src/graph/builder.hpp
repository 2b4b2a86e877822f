// Builds a graph from operations alone. It infers each result's type and shape, and folds whatever
// is known already: constants into constants, and small tensors of sizes into formulas.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/checks.hpp"
#include "graph/constant.hpp"
#include "graph/definition.hpp"

namespace treadle::graph {

/// An Error that no other input would avoid, so a model is refused for it at load.
class Unsupported : public Error {
 public:
  using Error::Error;
};

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Unsupported(join(parts...));
}

class Builder;

/// A tensor of a graph under construction. A default one is absent.
class Expr {
 public:
  Expr() = default;

  explicit operator bool() const { return entry_ != nullptr; }
  bool is_same(const Expr& other) const { return entry_ == other.entry_; }
  Builder& builder() const { return *entry_->builder; }

  DataType type() const { return entry_->tensor.type; }
  const Ints& shape() const { return entry_->tensor.shape; }
  int rank() const { return entry_->tensor.rank(); }
  /// The size of an axis, which may count from the end. Throws Error if there is none.
  const Int& size(Index axis) const;

  /// Null unless its values are the same in every call.
  const Constant* constant() const { return entry_->constant ? &*entry_->constant : nullptr; }
  /// Null unless its values follow from the call's sizes.
  const Ints* formulas() const { return entry_->formulas ? &*entry_->formulas : nullptr; }

 private:
  friend Builder;

  struct Entry {
    Builder* builder;
    TensorType tensor;
    Value value = absent;  ///< A constant or formula gets one at its first reader.
    std::optional<Constant> constant = {};
    std::optional<Ints> formulas = {};
  };

  explicit Expr(Entry entry) : entry_(std::make_shared<Entry>(std::move(entry))) {}

  std::shared_ptr<Entry> entry_;
};

using Exprs = std::vector<Expr>;

/// `axis`, counted from the start. Throws Error unless it is one of that many.
int checked_axis(Index axis, int rank);

/// The values of a constant in row-major order, as Index or double.
template <class Wide>
std::vector<Wide> values_of(const Expr& constant);
/// The value of a constant that is one element, or a broadcast of one.
std::optional<double> uniform_value(const Expr& x);

class Builder {
 public:
  /// A graph, with all that a call needs beside its inputs.
  struct Result {
    Graph graph;
    std::vector<Constant> constants;  ///< The graph's last inputs, which are frozen.
    Guards guards;
  };

  /// `symbols` are those of the call at hand. The context's threads fold the constants.
  Builder(Sizes sizes, std::span<const Index> symbols, const Context& context);
  /// With no call at hand, for an importer that knows every result's shape. It folds nothing and
  /// leaves no guard: whatever would look at a symbol's value throws Error.
  Builder() : assumptions_(graph_.sizes, {}), has_call_(false) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Sizes& sizes() { return graph_.sizes; }
  Int size(Size formula) { return {assumptions_, formula}; }
  Tensor tensor_of(const TensorType& type);

  /// For the nodes that follow.
  void set_label(std::string label) { label_ = std::move(label); }

  /// All of them come before the first node.
  Expr input(const TensorType& type, bool frozen = false);
  Expr constant(Constant constant);
  Expr constant(DataType type, const Dims& shape, std::span<const double> values);
  /// A constant, if they are all known.
  Expr integers(DataType type, const Dims& shape, const Ints& values);

  /// Its outputs. Throws Unsupported on a type that the operation does not take.
  Exprs add_all(const Operation& operation, const Exprs& inputs);
  Expr add(const Operation& operation, const Exprs& inputs) {
    return add_all(operation, inputs)[0];
  }
  /// For an operation that infers nothing.
  Expr add(const Operation& operation, const Exprs& inputs, const TensorType& result);
  Exprs add_node(const Operation& operation, const Exprs& inputs,
                 const std::vector<TensorType>& results);

  /// What made a tensor, so that a later operation can be folded into that one.
  struct Origin {
    Operation operation;
    Exprs inputs;
  };
  /// Null for an input and for what is known.
  const Origin* origin_of(const Expr& x) const;

  Result finish(const Exprs& outputs);

 private:
  std::optional<Expr> fold(const Operation& operation, const Exprs& inputs,
                           const TensorType& result);
  std::optional<Expr> move_formulas(const Operation& operation, Exprs inputs,
                                    const TensorType& result);
  std::optional<Expr> compute_formulas(ScalarFunction function, const Exprs& inputs,
                                       const TensorType& result);
  Value value_of(const Expr& x);

  Graph graph_;
  Assumptions assumptions_;
  bool has_call_ = true;
  Context context_;
  std::vector<Constant> constants_;
  std::map<Value, Origin> origins_;
  std::string label_;
};

}  // namespace treadle::graph
