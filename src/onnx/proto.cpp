#include "onnx/proto.hpp"

#include <array>
#include <cstring>

#include "base/fail.hpp"
#include "onnx/limits.hpp"
#include "onnx/wire.hpp"

namespace treadle::onnx {

std::optional<DataType> data_type_of(Index number) {
  using enum DataType;
  static const std::map<Index, DataType> types{
      {1, f32},     {2, u8},   {3, s8},   {4, u16},  {5, s16},  {6, s32},  {7, s64},
      {9, boolean}, {10, f16}, {11, f64}, {12, u32}, {13, u64}, {16, bf16}};
  const auto found = types.find(number);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

std::string type_name(Index number) {
  static const std::map<Index, const char*> names{{8, "string"},
                                                  {14, "complex64"},
                                                  {15, "complex128"},
                                                  {17, "float8e4m3fn"},
                                                  {18, "float8e4m3fnuz"},
                                                  {19, "float8e5m2"},
                                                  {20, "float8e5m2fnuz"},
                                                  {21, "uint4"},
                                                  {22, "int4"},
                                                  {23, "float4e2m1"},
                                                  {24, "float8e8m0"},
                                                  {25, "uint2"},
                                                  {26, "int2"}};
  if (const std::optional<DataType> type = data_type_of(number)) return text(*type);
  return names.contains(number) ? names.at(number) : join("number ", number);
}

namespace proto {
namespace {

/// Fields 1 and 2 of a message of two strings.
std::pair<std::string_view, std::string_view> read_entry(std::string_view message) {
  std::pair<std::string_view, std::string_view> entry;
  for_each_field(message, [&](const Field& field) {
    if (field.number() == 1) entry.first = field.bytes();
    if (field.number() == 2) entry.second = field.bytes();
  });
  return entry;
}

std::string_view domain_of(const Field& field) {
  return field.bytes() == "ai.onnx" ? "" : field.bytes();
}

void read_opset(std::string_view message, Opsets& opsets) {
  std::string_view domain;
  Index version = 0;
  for_each_field(message, [&](const Field& field) {
    if (field.number() == 1) domain = domain_of(field);
    if (field.number() == 2) version = field.integer();
  });
  opsets[domain] = version;
}

Tensor read_tensor(std::string_view message) {
  Tensor tensor;
  for_each_field(message, [&](const Field& field) {
    switch (field.number()) {
      case 1:
        return field.append_integers(tensor.dims);
      case 2:
        tensor.type = field.integer();
        return;
      case 4:
      case 9:
      case 10:
        return tensor.pieces.push_back(field.fixed_values());
      case 5:
      case 7:
      case 11:
        return field.append_integers(tensor.integers);
      case 8:
        tensor.name = field.bytes();
        return;
      case 13:
        tensor.external.insert(read_entry(field.bytes()));
        return;
      case 14:
        tensor.is_external = field.integer() == 1;
        return;
      default:
        return;
    }
  });
  return tensor;
}

std::vector<Axis> read_shape(std::string_view message) {
  std::vector<Axis> shape;
  for_each_field(message, [&](const Field& dim) {
    if (dim.number() != 1) return;
    Axis& axis = shape.emplace_back();
    for_each_field(dim.bytes(), [&](const Field& field) {
      if (field.number() == 1) axis.size = field.integer() < 0 ? -1 : field.integer();
      if (field.number() == 2) axis.name = field.bytes();
    });
  });
  return shape;
}

void read_type(std::string_view message, ValueInfo& info) {
  constexpr std::uint64_t denotation = 6;
  for_each_field(message, [&](const Field& kind) {
    if (kind.number() != 1) {
      info.is_tensor &= kind.number() == denotation;
      return;
    }
    for_each_field(kind.bytes(), [&](const Field& field) {
      if (field.number() == 1) info.type = field.integer();
      if (field.number() == 2) info.shape = read_shape(field.bytes());
    });
  });
}

ValueInfo read_value_info(std::string_view message) {
  ValueInfo info;
  for_each_field(message, [&](const Field& field) {
    if (field.number() == 1) info.name = field.bytes();
    if (field.number() == 2) read_type(field.bytes(), info);
  });
  return info;
}

void append_floats(std::string_view bytes, std::vector<float>& floats) {
  for (; bytes.size() >= sizeof(float); bytes.remove_prefix(sizeof(float))) {
    std::memcpy(&floats.emplace_back(), bytes.data(), sizeof(float));
  }
}

/// The messages that nest.
class NestedReader {
 public:
  Graph read_graph(std::string_view message) {
    if (++depth_ > most_nesting) fail("its graphs nest over ", most_nesting, " deep");
    Graph graph;
    for_each_field(message, [&](const Field& field) {
      switch (field.number()) {
        case 1:
          return graph.nodes.push_back(read_node(field.bytes()));
        case 5:
          return graph.initializers.push_back(read_tensor(field.bytes()));
        case 11:
          return graph.inputs.push_back(read_value_info(field.bytes()));
        case 12:
          return graph.outputs.push_back(read_value_info(field.bytes()));
        case 15:
          graph.has_sparse_initializers = true;
          return;
        default:
          return;
      }
    });
    --depth_;
    return graph;
  }

  Function read_function(std::string_view message) {
    Function function;
    for_each_field(message, [&](const Field& field) {
      switch (field.number()) {
        case 1:
          function.name = field.bytes();
          return;
        case 4:
          function.body.inputs.emplace_back().name = field.bytes();
          return;
        case 5:
          function.body.outputs.emplace_back().name = field.bytes();
          return;
        case 7:
          return function.body.nodes.push_back(read_node(field.bytes()));
        case 9:
          return read_opset(field.bytes(), function.opsets);
        case 10:
          function.domain = domain_of(field);
          return;
        case 11:
          return function.defaults.push_back(read_attribute(field.bytes()));
        case 13:
          function.overload = field.bytes();
          return;
        default:
          return;
      }
    });
    return function;
  }

 private:
  Node read_node(std::string_view message) {
    if (++nodes_ > most_nodes) fail("it has over ", most_nodes, " nodes");
    Node node;
    for_each_field(message, [&](const Field& field) {
      switch (field.number()) {
        case 1:
          return node.inputs.push_back(field.bytes());
        case 2:
          return node.outputs.push_back(field.bytes());
        case 3:
          node.name = field.bytes();
          return;
        case 4:
          node.op_type = field.bytes();
          return;
        case 5:
          return node.attributes.push_back(read_attribute(field.bytes()));
        case 7:
          node.domain = domain_of(field);
          return;
        case 8:
          node.overload = field.bytes();
          return;
        default:
          return;
      }
    });
    return node;
  }

  Attribute read_attribute(std::string_view message) {
    Attribute attribute;
    Index kind = 0;
    for_each_field(message, [&](const Field& field) {
      switch (field.number()) {
        case 1:
          attribute.name = field.bytes();
          return;
        case 2:
        case 7:
          return append_floats(field.fixed_values(), attribute.floats);
        case 3:
        case 8:
          return field.append_integers(attribute.integers);
        case 4:
        case 9:
          attribute.strings.emplace_back(field.bytes());
          return;
        case 5:
          attribute.tensor = std::make_shared<Tensor>(read_tensor(field.bytes()));
          return;
        case 6:
          attribute.graph = std::make_shared<Graph>(read_graph(field.bytes()));
          return;
        case 20:
          kind = field.integer();
          return;
        case 21:
          attribute.reference = field.bytes();
          return;
        default:
          return;
      }
    });
    // Some writers leave out a single value that is zero or empty.
    if (kind == 1) attribute.floats.resize(1);
    if (kind == 2) attribute.integers.resize(1);
    if (kind == 3) attribute.strings.resize(1);
    return attribute;
  }

  int depth_ = 0;
  Index nodes_ = 0;
};

/// What people mistake for a model, by how it starts.
void refuse_other_formats(std::string_view bytes) {
  using namespace std::string_view_literals;
  constexpr std::array<std::pair<std::string_view, const char*>, 5> starts{
      {{"version https://git-lfs", "it is a Git LFS pointer; fetch the model with `git lfs pull`"},
       {"PK\x03\x04", "it is a zip archive, such as a PyTorch checkpoint, and no ONNX model"},
       {"\x1f\x8b", "it is a gzip archive, and no ONNX model"},
       {"GGUF", "it is a GGUF file, and no ONNX model"},
       {"<", "it is a web page or XML, and no ONNX model"}}};
  if (bytes.empty()) fail("it is empty");
  for (const auto& [start, verdict] : starts) {
    if (bytes.starts_with(start)) fail(verdict);
  }
}

}  // namespace

Model::Model(std::string_view bytes) {
  refuse_other_formats(bytes);
  NestedReader reader;
  bool has_graph = false;
  try {
    for_each_field(bytes, [&](const Field& field) {
      has_graph |= field.number() == 7;
      if (field.number() == 7) graph = reader.read_graph(field.bytes());
      if (field.number() == 8) read_opset(field.bytes(), opsets);
      if (field.number() == 14) metadata.emplace(read_entry(field.bytes()));
      if (field.number() == 25) functions.push_back(reader.read_function(field.bytes()));
    });
  } catch (const Error&) {
    constexpr char ir_version_tag = 0x08;  // Every writer starts with it.
    if (bytes[0] == ir_version_tag) throw;
    fail("it is no ONNX model");
  }
  if (!has_graph) fail("it is no ONNX model, or is cut short: it has no graph");
  if (opsets.empty()) fail("it is cut short or damaged: it names no opset");
}

}  // namespace proto
}  // namespace treadle::onnx
