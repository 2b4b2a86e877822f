#include "onnx/script.hpp"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "base/arithmetic.hpp"
#include "onnx/limits.hpp"
#include "onnx/log_softmax.hpp"
#include "onnx/operators.hpp"
#include "onnx/order.hpp"

namespace treadle::onnx {
namespace {

using Attributes = std::vector<proto::Attribute>;

/// Of a graph, or of one call of a function.
struct Scope {
  Variable find(std::string_view name) const {
    if (name.empty()) return no_variable;
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->variables.find(name); found != scope->variables.end())
        return found->second;
    }
    fail("it is damaged: nothing makes \"", name, "\"");
  }

  const Scope* outer;
  const proto::Opsets& opsets;
  const Attributes& arguments;  ///< Of the function.
  std::string prefix;           ///< Of labels.
  int depth;
  std::unordered_map<std::string_view, Variable> variables = {};
};

const proto::Attribute* find_attribute(const Attributes& attributes, std::string_view name) {
  const auto found = std::ranges::find(attributes, name, &proto::Attribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

/// With the values of the function's call in place of references.
Attributes resolved_attributes(const proto::Node& node, const Scope& scope) {
  Attributes attributes;
  for (const proto::Attribute& attribute : node.attributes) {
    const proto::Attribute* value = attribute.reference.empty()
                                        ? &attribute
                                        : find_attribute(scope.arguments, attribute.reference);
    if (value != nullptr) attributes.emplace_back(*value).name = attribute.name;
  }
  return attributes;
}

std::size_t bytes_of(std::string_view text) { return sizeof(std::string_view) + text.size(); }

/// About what it costs to inline the graph once, without its attributes.
std::size_t bytes_of_names(const proto::Graph& graph) {
  std::size_t bytes = 0;
  const auto add = [&](std::string_view name) { bytes += bytes_of(name); };
  for (const proto::Node& node : graph.nodes) {
    std::ranges::for_each(std::array{node.name, node.domain, node.op_type, node.overload}, add);
    std::ranges::for_each(node.inputs, add);
    std::ranges::for_each(node.outputs, add);
  }
  std::ranges::for_each(graph.inputs, add, &proto::ValueInfo::name);
  std::ranges::for_each(graph.outputs, add, &proto::ValueInfo::name);
  std::ranges::for_each(graph.initializers, add, &proto::Tensor::name);
  return bytes;
}

std::size_t bytes_of_attributes(const Attributes& attributes) {
  std::size_t bytes = 0;
  for (const proto::Attribute& each : attributes) {
    bytes += sizeof each + each.name.size() + each.reference.size() +
             std::span(each.integers).size_bytes() + std::span(each.floats).size_bytes();
    for (const std::string_view words : each.strings) bytes += bytes_of(words);
  }
  return bytes;
}

template <class Element>
graph::Constant list_constant(DataType type, const std::vector<Element>& values, bool is_list) {
  const graph::Constant constant =
      graph::Constant::dense(type, is_list ? Dims{std::ssize(values)} : Dims{});
  if (!is_list && values.size() != 1) fail("it is damaged: a Constant has no single value");
  std::ranges::copy(values, reinterpret_cast<Element*>(constant.storage->memory().get()));
  return constant;
}

class ScriptWriter {
 public:
  ScriptWriter(const proto::Model& model, WeightReader& weights, Script& script)
      : model_(model), weights_(weights), script_(script) {
    for (const proto::Function& function : model.functions) {
      functions_[{function.domain, function.name, function.overload}] = &function;
    }
  }

  void write_model() {
    const Attributes none;
    Scope scope{nullptr, model_.opsets, none, {}, 0};
    // An input that has an initializer is a weight, as older files list them.
    for (const proto::Tensor& tensor : model_.graph.initializers)
      scope.variables[tensor.name] = no_variable;
    for (const proto::ValueInfo& input : model_.graph.inputs) {
      if (scope.variables.contains(input.name)) continue;
      script_.inputs.push_back(described(input, "input"));
      scope.variables[input.name] = new_variable();
    }
    script_.output_variables = write_graph(model_.graph, scope);
    for (const proto::ValueInfo& output : model_.graph.outputs)
      script_.outputs.push_back(described(output, "output"));
    if (std::ranges::count(script_.output_variables, no_variable) > 0)
      fail("it is damaged: an output has no value");
    throw_refusals();
  }

 private:
  struct Occurrences {
    std::string first;
    Index count = 0;
  };

  /// Functions that call each other twice would let a small file fill any memory.
  void count_inlined(std::size_t bytes) {
    inlined_bytes_ += static_cast<Index>(bytes);
    if (inlined_bytes_ > most_inlined_bytes) {
      fail("its names and attributes take over ", most_inlined_bytes / kib / kib,
           " MiB, with its functions inlined");
    }
  }

  void note_refusal(const std::string& what, const std::string& place) {
    Occurrences& places = refusals_[what];
    if (places.count++ == 0) places.first = place;
  }

  void throw_refusals() const {
    std::string list;
    for (const auto& [what, places] : refusals_) {
      list += join("\n  ", what, ": ", places.first,
                   places.count > 1 ? join(" and ", places.count - 1, " more") : "");
    }
    if (!list.empty()) fail("it needs what Treadle does not support:", list);
  }

  TensorInfo described(const proto::ValueInfo& value, const char* kind) {
    const std::string place = join(kind, " \"", value.name, "\"");
    const std::optional<DataType> type = data_type_of(value.type);
    const bool may_be_untyped = value.type == 0 && kind == std::string_view("output");
    if (!value.is_tensor) {
      note_refusal("a sequence, map or optional value", place);
    } else if (!type && !may_be_untyped) {
      note_refusal(join("the type ", type_name(value.type)), place);
    }
    TensorInfo info{
        std::string(value.name), type.value_or(DataType::f32), value.shape.has_value(), {}};
    for (const proto::Axis& axis : value.shape.value_or(std::vector<proto::Axis>())) {
      info.shape.push_back({axis.size, std::string(axis.name)});
    }
    if (info.shape.size() > Dims::max_rank)
      note_refusal(join("over ", Dims::max_rank, " axes"), place);
    return info;
  }

  Variable new_variable(std::optional<graph::Constant> constant = {}) {
    script_.constants.push_back(std::move(constant));
    return static_cast<Variable>(script_.constants.size() - 1);
  }

  std::optional<graph::Constant> read(const proto::Tensor& tensor, const std::string& place) {
    if (!data_type_of(tensor.type)) {
      note_refusal(join("the type ", type_name(tensor.type)), place);
    } else if (tensor.dims.size() > Dims::max_rank) {
      note_refusal(join("over ", Dims::max_rank, " axes"), place);
    } else {
      return weights_.read(tensor);
    }
    return std::nullopt;
  }

  /// Returns its outputs.
  std::vector<Variable> write_graph(const proto::Graph& graph, Scope& scope) {
    if (scope.depth > most_nesting)
      fail("its functions and graphs nest over ", most_nesting, " deep, or call themselves");
    count_inlined(bytes_of_names(graph));
    if (graph.has_sparse_initializers) fail("sparse initializers are not supported");
    for (const proto::Tensor& tensor : graph.initializers) {
      scope.variables[tensor.name] =
          new_variable(read(tensor, join("tensor \"", tensor.name, "\"")));
    }
    for (const proto::Node* node : topological_order(graph)) {
      if (++nodes_ > most_nodes)
        fail("it has over ", most_nodes, " nodes, with its functions inlined");
      const std::vector<Variable> results = write_node(*node, scope);
      if (results.size() < node->outputs.size())
        fail("it is damaged: ", node->op_type, " node \"", node->name, "\" has too many outputs");
      for (std::size_t i = 0; i < node->outputs.size(); ++i)
        scope.variables[node->outputs[i]] = results[i];
    }
    std::vector<Variable> outputs;
    outputs.reserve(graph.outputs.size());
    for (const proto::ValueInfo& output : graph.outputs) outputs.push_back(scope.find(output.name));
    return outputs;
  }

  std::vector<Variable> write_node(const proto::Node& node, const Scope& scope) {
    const std::string_view name =
        !node.name.empty() || node.outputs.empty() ? node.name : node.outputs[0];
    Statement statement{.label = scope.prefix + printable(name),
                        .attributes = resolved_attributes(node, scope)};
    count_inlined(bytes_of_attributes(statement.attributes));
    for (const std::string_view input : node.inputs) statement.inputs.push_back(scope.find(input));
    if (const auto function = functions_.find({node.domain, node.op_type, node.overload});
        function != functions_.end()) {
      return inline_call(*function->second, statement, scope);
    }
    const std::string place = join("node \"", statement.label, "\"");
    const auto opset = scope.opsets.find(node.domain);
    statement.opset = opset != scope.opsets.end()           ? opset->second
                      : model_.opsets.contains(node.domain) ? model_.opsets.at(node.domain)
                                                            : 0;
    if (node.domain.empty() && (statement.opset < oldest_opset || statement.opset > newest_opset)) {
      note_refusal(
          join("opset ", statement.opset, ", outside ", oldest_opset, " to ", newest_opset), place);
    }
    const std::string type = join(node.domain, node.domain.empty() ? "" : ".", node.op_type);
    if (type == "Constant") return {new_variable(constant_of(statement.attributes, place))};
    for (const std::string_view output : node.outputs)
      statement.outputs.push_back(output.empty() ? no_variable : new_variable());
    std::vector<Variable> outputs = statement.outputs;
    if (type == "If") {
      write_if(statement, scope);
    } else {
      write_operator(type, std::move(statement), place);
    }
    return outputs;
  }

  void write_operator(const std::string& type, Statement statement, const std::string& place) {
    statement.op = find_operator(type);
    if (statement.op == nullptr) return note_refusal(join("the operator ", type), place);
    for (proto::Attribute& attribute : statement.attributes) {
      if (const std::optional<std::string> fault = statement.op->refusal_of(attribute)) {
        note_refusal(join(type, " with ", *fault), place);
      }
      if (attribute.tensor) statement.tensor = read(*attribute.tensor, place);
      attribute.tensor = nullptr;
      attribute.graph = nullptr;
    }
    script_.statements.push_back(std::move(statement));
  }

  std::optional<graph::Constant> constant_of(const Attributes& attributes,
                                             const std::string& place) {
    if (attributes.size() != 1)
      fail("it is damaged: the Constant in ", place, " has no single value");
    const proto::Attribute& value = attributes[0];
    if (value.tensor) return read(*value.tensor, place);
    const bool is_list = value.name.ends_with('s');
    if (value.name.starts_with("value_int"))
      return list_constant(DataType::s64, value.integers, is_list);
    if (value.name.starts_with("value_float"))
      return list_constant(DataType::f32, value.floats, is_list);
    note_refusal(join("Constant with ", value.name), place);
    return std::nullopt;
  }

  std::vector<Variable> inline_call(const proto::Function& function, const Statement& call,
                                    const Scope& scope) {
    Attributes arguments = call.attributes;
    arguments.insert(arguments.end(), function.defaults.begin(), function.defaults.end());
    count_inlined(bytes_of_attributes(function.defaults));
    // A label stays short, however deep the calls nest.
    Scope inner{nullptr, function.opsets, arguments,
                scope.prefix.empty() ? call.label.substr(0, 200) + "/" : scope.prefix,
                scope.depth + 1};
    for (std::size_t i = 0; i < function.body.inputs.size(); ++i) {
      inner.variables[function.body.inputs[i].name] =
          i < call.inputs.size() ? call.inputs[i] : no_variable;
    }
    return write_graph(function.body, inner);
  }

  void write_if(const Statement& node, const Scope& scope) {
    std::vector<Statement>& statements = script_.statements;
    const auto write_branch = [&](std::string_view name) {
      const proto::Attribute* branch = find_attribute(node.attributes, name);
      if (branch == nullptr || !branch->graph ||
          branch->graph->outputs.size() != node.outputs.size() || node.inputs.size() != 1 ||
          node.inputs[0] == no_variable) {
        fail("it is damaged: the If node \"", node.label, "\" lacks its condition, or a ", name,
             " for its outputs");
      }
      Scope inner{&scope, scope.opsets, scope.arguments, scope.prefix, scope.depth + 1};
      const std::vector<Variable> results = write_graph(*branch->graph, inner);
      for (std::size_t i = 0; i < results.size(); ++i) {
        statements.push_back(
            {find_operator("Identity"), node.label, node.opset, {results[i]}, {node.outputs[i]}});
      }
    };
    const std::size_t test = statements.size();
    statements.push_back({.label = node.label, .inputs = node.inputs});
    write_branch("then_branch");
    const std::size_t skip = statements.size();
    statements.emplace_back();
    statements[test].target = statements.size();
    write_branch("else_branch");
    statements[skip].target = statements.size();
  }

  const proto::Model& model_;
  WeightReader& weights_;
  Script& script_;
  std::map<std::array<std::string_view, 3>, const proto::Function*> functions_;
  std::map<std::string, Occurrences> refusals_;
  Index nodes_ = 0;
  Index inlined_bytes_ = 0;
};

}  // namespace

Script::Script(const proto::Model& model, WeightReader& weights) : metadata(model.metadata) {
  ScriptWriter(model, weights, *this).write_model();
  recognise_log_softmax(*this);
  last_reads.resize(constants.size());
  std::vector<Index> reads(constants.size());
  for (std::size_t place = 0; place < statements.size(); ++place) {
    for (const Variable input : statements[place].inputs) {
      if (input == no_variable) continue;
      last_reads[input] = place;
      ++reads[input];
    }
  }
  for (const Variable output : output_variables) last_reads[output] = statements.size();
  for (Statement& statement : statements) {
    for (const Variable input : statement.inputs) {
      statement.is_sole_reader.push_back(input != no_variable && reads[input] == 1 &&
                                         last_reads[input] < statements.size());
    }
  }
}

}  // namespace treadle::onnx
