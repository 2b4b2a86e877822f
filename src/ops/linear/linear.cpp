// Construction and packing.
#include <algorithm>

#include "base/tensor_matrix.hpp"
#include "ops/linear/operator.hpp"
#include "runtime/cache.hpp"
#include "runtime/cpu.hpp"
#include "runtime/trace.hpp"

namespace treadle {
namespace {

void check_spec(const LinearSpec& spec) {
  check_size("in_features", spec.in_features);
  check_size("out_features", spec.out_features);
  checked_product(spec.out_features, spec.in_features, "weight");
  check_option("activation", spec.activation);
  check_option("weight_type", spec.weight_type);
  check_option("math", spec.math);
  check_option("output_type", spec.output_type);
}

std::string describe(const LinearSpec& spec) {
  return join("Linear in_features=", spec.in_features, " out_features=", spec.out_features,
              " activation=", spec.activation, " weight_type=", spec.weight_type,
              " math=", spec.math, " output_type=", spec.output_type);
}

}  // namespace

Linear::Operator::Operator(const LinearSpec& checked_spec)
    : spec(checked_spec),
      kernels(active_kernels()),
      panels(packed_kernel(kernels, spec.math, spec.weight_type), kernels.lanes, spec.in_features,
             spec.out_features),
      bias_offset(round_up(panels.bytes(), cache_line_bytes)),
      frame(describe(spec), bias_offset + spec.out_features * element_bytes(DataType::f32)) {}

Linear::Linear(const LinearSpec& spec) {
  check_spec(spec);
  const std::string key = cache_key("linear", spec.in_features, spec.out_features,
                                    spec.activation.kind, spec.activation.min, spec.activation.max,
                                    spec.weight_type, spec.math, spec.output_type);
  operator_ = cached_operator<Operator>(key, spec);
}

const LinearSpec& Linear::spec() const { return operator_->spec; }

std::size_t Linear::packed_bytes() const { return operator_->frame.bytes(); }

PackedWeights Linear::pack(const ConstTensorView& weight, const ConstTensorView& bias,
                           const Context& context) const {
  operator_->check_weight({"weight", weight});
  PackedWeights packed = operator_->frame.allocate();
  pack_into(writable_bytes(packed), weight, bias, context);
  return packed;
}

PackedWeights Linear::pack_into(std::span<std::byte> memory, const ConstTensorView& weight,
                                const ConstTensorView& bias, const Context& context) const {
  const Trace trace;
  const Operator& op = *operator_;
  const Index columns = op.spec.out_features;
  op.check_weight({"weight", weight});
  check_optional({"bias", bias}, {columns});
  std::byte* payload = op.frame.begin(memory);
  check_outside("memory", memory.first(op.frame.bytes()), {{"weight", weight}, {"bias", bias}});

  const Matrix source = as_rows({"weight", weight}).transposed();
  const Index width = op.panels.kernel().b.width;
  const int workers = workers_for(double(columns * op.spec.in_features), worker_count(context));
  run_team(context, {.workers = workers}, [&](Worker& worker) {
    worker.phase(ceil_div(columns, width), [&](Index panel) {
      op.panels.pack(payload, source, {panel * width, smaller((panel + 1) * width, columns)},
                     false);
    });
  });
  const Matrix packed_bias = f32_rows(payload + op.bias_offset, 0);
  if (bias.given()) {
    op.kernels.finish(
        {.rows = 1, .columns = columns, .values = as_rows({"bias", bias}), .output = packed_bias});
  } else {
    std::fill_n(packed_bias.floats(), columns, 0.0F);
  }
  trace.finish("linear pack", "kernel=", op.panels.kernel().name, " in=", op.spec.in_features,
               " out=", columns, " bytes=", op.frame.bytes(), " workers=", workers);
  return op.frame.seal(memory);
}

std::size_t Linear::scratch_bytes(Index rows, int workers, Pass pass) const {
  check_size("rows", rows);
  check_size("workers", workers, 1);
  checked_product(rows, spec().out_features, "output");
  return (pass == Pass::forward
              ? product_needs_bound(rows, spec().out_features, spec().in_features, workers)
              : operator_->backward_needs_bound(rows, workers))
      .scratch_bytes();
}

}  // namespace treadle
