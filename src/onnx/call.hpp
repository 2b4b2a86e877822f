// What an operator's translation sees of its node.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/expressions.hpp"
#include "onnx/script.hpp"

namespace treadle::onnx {

using namespace graph;  // NOLINT(google-build-using-namespace)

/// Where a translation gets the values that decide shapes.
class ValueReader {
 public:
  virtual ~ValueReader() = default;

  /// If they depend on the call's data, both throw, and the node is translated again once the graph
  /// has run that far. So a translation must read in a fixed order, and catch nothing.
  virtual Ints read(const Expr& x) = 0;
  virtual std::vector<double> read_floats(const Expr& x) = 0;
};

/// One node: its inputs, attributes and outputs.
class Call {
 public:
  Call(const Statement& statement, Exprs inputs, Builder& builder, ValueReader& reader,
       const ModelOptions& options)
      : statement_(statement),
        inputs_(std::move(inputs)),
        outputs_(statement.outputs.size()),
        builder_(builder),
        reader_(reader),
        options_(options) {}

  Index opset() const { return statement_.opset; }
  Builder& builder() const { return builder_; }
  const ModelOptions& options() const { return options_; }
  /// For a product of that type.
  Math math(DataType type) const;
  /// For the products that `quantize` leaves in float, where bf16 adds little to the model's error.
  Math math_beside_integers(DataType type) const;

  /// Throws Unsupported if it is absent.
  const Expr& operator[](std::size_t index) const;
  Expr optional(std::size_t index) const {
    return index < inputs_.size() ? inputs_[index] : Expr();
  }
  /// One or more, and none absent.
  const Exprs& inputs() const;
  /// With the same attributes, for a node that does another operator's work on those tensors.
  Call on(Exprs inputs) const {
    return {statement_, std::move(inputs), builder_, reader_, options_};
  }

  /// The same as `Builder::origin_of`, if no other node reads that input.
  const Builder::Origin* sole_origin(std::size_t index) const {
    return optional(index) && statement_.is_sole_reader[index] ? builder_.origin_of(inputs_[index])
                                                               : nullptr;
  }

  bool has(std::string_view name) const { return find(name) != nullptr; }
  /// Without a default, each throws Unsupported if the attribute is missing.
  Index integer(std::string_view name, std::optional<Index> otherwise = {}) const;
  float real(std::string_view name, std::optional<float> otherwise = {}) const;
  std::string_view string(std::string_view name,
                          std::optional<std::string_view> otherwise = {}) const;
  DataType type(std::string_view name, std::optional<DataType> otherwise = {}) const;
  /// These are empty if it is missing.
  std::vector<Index> integers(std::string_view name) const;
  std::vector<float> reals(std::string_view name) const;
  std::vector<std::string> strings(std::string_view name) const;
  Expr tensor() const { return statement_.tensor ? builder_.constant(*statement_.tensor) : Expr(); }

  Ints read(const Expr& x) const { return reader_.read(x); }
  /// Its one value.
  Int read_one(const Expr& x) const;
  /// Guards then require the same of every call.
  std::vector<Index> read_fixed(const Expr& x) const;
  std::vector<double> read_floats(const Expr& x) const { return reader_.read_floats(x); }
  /// For a list that moved from an attribute to an input in some opset. None if it is in neither.
  std::optional<std::vector<Index>> fixed_list(std::string_view name, std::size_t index) const;

  std::size_t output_count() const { return outputs_.size(); }
  bool wants(std::size_t index) const {
    return index < outputs_.size() && statement_.outputs[index] != no_variable;
  }
  /// A translation returns its first output, and sets the others.
  void set(std::size_t index, const Expr& output) {
    if (index < outputs_.size()) outputs_[index] = output;
  }
  const Exprs& outputs() const { return outputs_; }

 private:
  const proto::Attribute* find(std::string_view name) const;

  const Statement& statement_;
  Exprs inputs_;
  Exprs outputs_;
  Builder& builder_;
  ValueReader& reader_;
  const ModelOptions& options_;
};

}  // namespace treadle::onnx
