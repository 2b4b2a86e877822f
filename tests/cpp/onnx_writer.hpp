// Writes small ONNX files. A message stays a tree until it is encoded, so that a test can alter it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/tensor.hpp"
#include "treadle/model.hpp"

namespace treadle::test::onnx {

struct Field;
using Message = std::vector<Field>;

struct Field {
  enum class Kind : std::uint8_t { integer, real, name, operator_name, data, message };

  int number;
  Kind kind;
  Index integer = 0;
  std::string bytes = {};
  Message fields = {};
};

std::string encoded(const Message& message);
Model loaded(const std::string& file, const ModelOptions& options = {},
             const Context& context = {});

/// ONNX's numbers for element types.
enum class Type : std::uint8_t { f32 = 1, s64 = 7, boolean = 9 };
using Names = std::vector<std::string>;
using Integers = std::vector<Index>;

// The parts of a graph.

/// An axis is a number or a name.
Field input(const std::string& name, const Names& axes, Type type = Type::f32);
/// Without a shape.
Field output(const std::string& name, Type type = Type::f32);
Field floats(const std::string& name, const Integers& shape, const Values& values);
Field integers(const std::string& name, const Integers& values);
/// `rest` holds its attributes, and its domain.
Field node(const std::string& type, const Names& inputs, const Names& outputs, Message rest = {});

// The rest of a node.

Field int_attribute(const std::string& name, Index value);
Field ints_attribute(const std::string& name, const Integers& values);
Field float_attribute(const std::string& name, float value);
Field string_attribute(const std::string& name, const std::string& value);
Field graph_attribute(const std::string& name, const Message& graph);
Field local_domain();

// The rest of a model.

Field local_function(const std::string& name, const Names& inputs, const Names& outputs,
                     const Message& nodes);
Field metadata(const std::string& key, const std::string& value);

Message model(const Message& graph, Message rest = {});

/// next = relu(state · weight + table[ids]), for any number of rows.
struct Recurrence {
  static constexpr Index words = 10;

  explicit Recurrence(Index features);
  Values next(const std::vector<float>& state, const Integers& ids) const;

  Index width;
  Values weight;
  Values table;
  std::string file;
};

/// Of a dense f32 tensor.
Values values_of(const ConstTensorView& view);

}  // namespace treadle::test::onnx
