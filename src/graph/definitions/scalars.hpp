// The operations that take values of every type.
#pragma once

#include "graph/definitions/define.hpp"
#include "ops/rearrange/concat.hpp"
#include "ops/scalar/along_rows.hpp"
#include "ops/scalar/fill.hpp"
#include "ops/scalar/indexing.hpp"
#include "ops/scalar/scalar.hpp"

namespace treadle::graph {

template <>
struct Define<ConcatSpec> : Defaults {
  static constexpr const char* name = "concat";
  static constexpr bool continues_input = true;
  static constexpr bool takes_any_inputs = true;
  static constexpr ResultLayout layout = ResultLayout::as_inputs;

  static TensorType infer(const ConcatSpec& op, const InputTypes& in) {
    TensorType result = in[0];
    for (std::size_t i = 1; i < in.size(); ++i) {
      result.shape.at(op.axis) =
          result.shape.at(op.axis) + in.of_rank(i, result.rank()).shape[op.axis];
    }
    return result;
  }
  static StepPtr step(const ConcatSpec& op, const Operands& operands) {
    return operands.call<ConcatCall>(op, operands.inputs);
  }
};

template <>
struct Define<ScalarSpec> : Defaults {
  static constexpr const char* name = "scalar";
  static constexpr bool takes_any_inputs = true;
  static constexpr ResultLayout layout = ResultLayout::as_inputs;

  static TensorType infer(const ScalarSpec& op, const InputTypes& in) {
    const DataType type = in[op.function == ScalarFunction::select ? 1 : 0].type;
    return {compares(op.function) ? DataType::boolean : type, in.common_shape()};
  }
  static StepPtr step(const ScalarSpec& op, const Operands& operands) {
    return operands.call<ScalarCall>(op, operands.inputs);
  }
  static std::string describe(const ScalarSpec& op, const Graph& /*graph*/, const Node& /*node*/) {
    return name_of(op.function);
  }
};

template <>
struct Define<GatherSpec> : Defaults {
  static constexpr const char* name = "gather";
  static constexpr std::size_t needed_inputs = 2;

  static TensorType infer(const GatherSpec& /*op*/, const InputTypes& in) {
    TensorType result = in.of_rank(0, 3);
    result.shape[1] = in.of_rank(1, 1).shape[0];
    return result;
  }
  static StepPtr step(const GatherSpec& op, const Operands& operands) {
    return operands.call<GatherCall>(op, operands.input(0), operands.input(1));
  }
};

template <>
struct Define<ScatterSpec> : Defaults {
  static constexpr const char* name = "scatter";
  static constexpr std::size_t needed_inputs = 3;

  static TensorType infer(const ScatterSpec& /*op*/, const InputTypes& in) { return in[0]; }
  static StepPtr step(const ScatterSpec& op, const Operands& operands) {
    return operands.call<ScatterCall>(op, operands.input(0), operands.input(1), operands.input(2));
  }
};

template <>
struct Define<IndexCopySpec> : Defaults {
  static constexpr const char* name = "index_copy";
  static constexpr std::size_t needed_inputs = 3;
  static constexpr bool continues_input = true;

  static TensorType infer(const IndexCopySpec& /*op*/, const InputTypes& in) { return in[0]; }
  static StepPtr step(const IndexCopySpec& op, const Operands& operands) {
    return operands.call<IndexCopyCall>(op, operands.input(0), operands.input(1),
                                        operands.input(2));
  }
};

template <>
struct Define<FoldSpec> : Defaults {
  static constexpr const char* name = "fold";

  static TensorType infer(const FoldSpec& op, const InputTypes& in) {
    return op.is_running ? in[0] : TensorType{in[0].type, {in.of_rank(0, 2).shape[0], 1}};
  }
  static StepPtr step(const FoldSpec& op, const Operands& operands) {
    return operands.call<FoldCall>(op, operands.input(0));
  }
  static std::string describe(const FoldSpec& op, const Graph& /*graph*/, const Node& /*node*/) {
    return join(op.is_running ? "running " : "reduce ", name_of(op.combine));
  }
};

template <>
struct Define<RankSpec> : Defaults {
  static constexpr const char* name = "top_k";

  static StepPtr step(const RankSpec& op, const Operands& operands) {
    return operands.call<RankCall>(op, operands.input(0));
  }
};

template <>
struct Define<PlacesSpec> : Defaults {
  static constexpr const char* name = "nonzero";

  static StepPtr step(const PlacesSpec& /*op*/, const Operands& operands) {
    return operands.call<PlacesCall>(operands.input(0));
  }
};

template <>
struct Define<SizeValues> : Defaults {
  static constexpr const char* name = "sizes";
  static constexpr std::size_t needed_inputs = 0;

  static StepPtr step(const SizeValues& op, const Operands& operands) {
    std::vector<Index> values;
    values.reserve(op.sizes.size());
    for (const Size size : op.sizes) values.push_back(operands.sizes[size]);
    return make<IntegersCall>(values, operands.outputs[0]);
  }
};

template <>
struct Define<IotaSpec> : Defaults {
  static constexpr const char* name = "range";
  static constexpr std::size_t needed_inputs = 0;

  static StepPtr step(const IotaSpec& /*op*/, const Operands& operands) {
    return make<IntegersCall>(std::vector<Index>(), operands.outputs[0]);
  }
};

template <>
struct Define<RandomSpec> : Defaults {
  static constexpr const char* name = "random";
  static constexpr std::size_t needed_inputs = 0;

  static StepPtr step(const RandomSpec& op, const Operands& operands) {
    return operands.call<RandomCall>(op);
  }
};

}  // namespace treadle::graph
