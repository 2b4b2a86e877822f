#include "onnx_writer.hpp"

#include <algorithm>
#include <cctype>

#include "base/checks.hpp"
#include "support/random.hpp"

namespace treadle::test::onnx {
namespace {

using Kind = Field::Kind;

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string bytes_of(float value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

Field whole(int number, Index value) { return {number, Kind::integer, value}; }
Field named(int number, const std::string& name) { return {number, Kind::name, 0, name}; }
Field nested(int number, const Message& fields) { return {number, Kind::message, 0, {}, fields}; }

void append_names(Message& message, int number, const Names& names) {
  for (const std::string& name : names) message.push_back(named(number, name));
}

void append_integers(Message& message, int number, const Integers& values) {
  for (const Index value : values) message.push_back(whole(number, value));
}

Field value_info(int number, const std::string& name, const Message& tensor_type) {
  return nested(number, {named(1, name), nested(2, {nested(1, tensor_type)})});
}

Field attribute(const std::string& name, Index kind, Message value) {
  value.insert(value.end(), {named(1, name), whole(20, kind)});
  return nested(5, value);
}

}  // namespace

std::string encoded(const Message& message) {
  std::string bytes;
  for (const Field& field : message) {
    const std::uint64_t tag = field.number * std::uint64_t{8};
    if (field.kind == Kind::integer) {
      bytes += varint(tag) + varint(field.integer);
    } else if (field.kind == Kind::real) {
      bytes += varint(tag + 5) + field.bytes;
    } else {
      const std::string body = field.kind == Kind::message ? encoded(field.fields) : field.bytes;
      bytes += varint(tag + 2) + varint(body.size()) + body;
    }
  }
  return bytes;
}

Model loaded(const std::string& file, const ModelOptions& options, const Context& context) {
  // A copy of its exact size, which is gone before the model runs.
  const std::vector<char> copy(file.begin(), file.end());
  return Model::load(std::as_bytes(std::span(copy)), options, context);
}

Field input(const std::string& name, const Names& axes, Type type) {
  Message shape;
  for (const std::string& axis : axes) {
    shape.push_back(
        nested(1, {std::isdigit(axis[0]) != 0 ? whole(1, std::stoll(axis)) : named(2, axis)}));
  }
  return value_info(11, name, {whole(1, static_cast<Index>(type)), nested(2, shape)});
}

Field output(const std::string& name, Type type) {
  return value_info(12, name, {whole(1, static_cast<Index>(type))});
}

Field floats(const std::string& name, const Integers& shape, const Values& values) {
  Field data{9, Kind::data};
  for (const double value : values) data.bytes += bytes_of(static_cast<float>(value));
  Message tensor{named(8, name), whole(2, static_cast<Index>(Type::f32)), data};
  append_integers(tensor, 1, shape);
  return nested(5, tensor);
}

Field integers(const std::string& name, const Integers& values) {
  Message tensor{named(8, name), whole(2, static_cast<Index>(Type::s64)),
                 whole(1, std::ssize(values))};
  append_integers(tensor, 7, values);
  return nested(5, tensor);
}

Field node(const std::string& type, const Names& inputs, const Names& outputs, Message rest) {
  rest.push_back({4, Kind::operator_name, 0, type});
  append_names(rest, 1, inputs);
  append_names(rest, 2, outputs);
  return nested(1, rest);
}

Field int_attribute(const std::string& name, Index value) {
  return attribute(name, 2, {whole(3, value)});
}

Field ints_attribute(const std::string& name, const Integers& values) {
  Message list;
  append_integers(list, 8, values);
  return attribute(name, 7, list);
}

Field float_attribute(const std::string& name, float value) {
  return attribute(name, 1, {{2, Kind::real, 0, bytes_of(value)}});
}

Field string_attribute(const std::string& name, const std::string& value) {
  return attribute(name, 3, {named(4, value)});
}

Field graph_attribute(const std::string& name, const Message& graph) {
  return attribute(name, 5, {nested(6, graph)});
}

Field local_domain() { return named(7, "local"); }

Field local_function(const std::string& name, const Names& inputs, const Names& outputs,
                     const Message& nodes) {
  Message function{named(1, name), named(10, "local")};
  append_names(function, 4, inputs);
  append_names(function, 5, outputs);
  for (const Field& each : nodes) function.push_back(nested(7, each.fields));
  return nested(25, function);
}

Field metadata(const std::string& key, const std::string& value) {
  return nested(14, {named(1, key), named(2, value)});
}

Message model(const Message& graph, Message rest) {
  constexpr Index ir_version = 10;
  constexpr Index opset = 20;
  rest.insert(rest.begin(), {whole(1, ir_version), nested(8, {whole(2, opset)}), nested(7, graph)});
  return rest;
}

Recurrence::Recurrence(Index features)
    : width(features),
      weight(Random(1).values(width * width, 0.1)),
      table(Random(2).values(words * width)),
      file(encoded(
          model({input("state", {"rows", std::to_string(width)}), input("ids", {"rows"}, Type::s64),
                 floats("weight", {width, width}, weight), floats("table", {words, width}, table),
                 node("MatMul", {"state", "weight"}, {"product"}),
                 node("Gather", {"table", "ids"}, {"looked_up"}),
                 node("Add", {"product", "looked_up"}, {"sum"}), node("Relu", {"sum"}, {"next"}),
                 output("next")},
                {metadata("author", "a test")}))) {}

Values Recurrence::next(const std::vector<float>& state, const Integers& ids) const {
  Values result;
  for (Index row = 0; row < std::ssize(ids); ++row) {
    for (Index column = 0; column < width; ++column) {
      double sum = table[ids[row] * width + column];
      for (Index k = 0; k < width; ++k) sum += state[row * width + k] * weight[k * width + column];
      result.push_back(std::max(sum, 0.0));
    }
  }
  return result;
}

Values values_of(const ConstTensorView& view) {
  const auto* first = static_cast<const float*>(view.data);
  return {first, first + checked_elements("the tensor", view.shape)};
}

}  // namespace treadle::test::onnx
