// The messages of onnx.proto, as far as inference needs them. They refer to the file's bytes.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/tensor.hpp"

namespace treadle::onnx {

/// None for a type that Treadle lacks.
std::optional<DataType> data_type_of(Index number);
/// Such as "float8e4m3fn".
std::string type_name(Index number);

namespace proto {

struct Tensor {
  std::string_view name;
  Index type = 0;
  std::vector<Index> dims;
  std::vector<std::string_view> pieces;  ///< Of values that are stored as their bytes.
  std::vector<Index> integers;           ///< The others.
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;
};

struct Graph;

/// All that outlives the file is copied.
struct Attribute {
  std::string name;
  std::string reference;        ///< To an attribute of the function around it.
  std::vector<Index> integers;  ///< A single one too, as for the next two.
  std::vector<float> floats;
  std::vector<std::string> strings;
  std::shared_ptr<const Tensor> tensor;
  std::shared_ptr<const Graph> graph;
};

struct Node {
  std::string_view name;
  std::string_view domain;  ///< Empty for ONNX's own.
  std::string_view op_type;
  std::string_view overload;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<Attribute> attributes;
};

struct Axis {
  Index size = -1;
  std::string_view name;
};

struct ValueInfo {
  std::string_view name;
  bool is_tensor = true;
  Index type = 0;
  std::optional<std::vector<Axis>> shape;
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<Tensor> initializers;
  bool has_sparse_initializers = false;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
};

/// The version of each domain.
using Opsets = std::map<std::string_view, Index>;

struct Function {
  std::string_view name;
  std::string_view domain;
  std::string_view overload;
  Graph body;
  std::vector<Attribute> defaults;
  Opsets opsets;
};

struct Model {
  /// Throws Error with what is wrong, such as "it is empty".
  explicit Model(std::string_view bytes);

  Graph graph;
  Opsets opsets;
  std::vector<Function> functions;
  std::map<std::string, std::string> metadata;
};

}  // namespace proto
}  // namespace treadle::onnx
