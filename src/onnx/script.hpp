// A model as one list of statements over numbered variables. Functions are inlined, and each
// `If` has become jumps. So a translation can stop at any statement, and go on from there later.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/constant.hpp"
#include "onnx/proto.hpp"
#include "onnx/weights.hpp"
#include "treadle/model.hpp"

namespace treadle::onnx {

struct Operator;

using Variable = int;
inline constexpr Variable no_variable = -1;

struct Statement {
  /// Null for a jump. That goes to `target`, unless it has an input and that is true.
  const Operator* op = nullptr;
  std::string label = {};
  Index opset = 0;
  std::vector<Variable> inputs = {};
  std::vector<Variable> outputs = {};
  std::vector<proto::Attribute> attributes = {};  ///< Without their tensors and graphs.
  std::optional<graph::Constant> tensor = {};     ///< No operator has more than one.
  std::size_t target = 0;
  std::vector<bool> is_sole_reader = {};  ///< Of each input.
};

struct Script {
  /// Throws Error with a list of all that is not supported, or with what is damaged.
  Script(const proto::Model& model, WeightReader& weights);

  std::vector<Statement> statements;
  /// The inputs are the first variables.
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<Variable> output_variables;
  std::map<std::string, std::string> metadata;

  // For each variable:
  std::vector<std::optional<graph::Constant>> constants;
  std::vector<std::size_t> last_reads;  ///< For an output, past the last statement.
};

}  // namespace treadle::onnx
