// Construction and packing.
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

const ContractionKernel& kernel_for(const KernelTable& kernels, const LinearSpec& spec) {
  const ContractionKernel& tiles = kernel_for_packing(kernels, spec.math, spec.weight_type);
  if (!suits_dots(tiles, spec.in_features, spec.out_features)) return tiles;
  return kernel_for_packing(kernels, spec.math, spec.weight_type, KernelForm::dots);
}

}  // namespace

Linear::Operator::Operator(const LinearSpec& checked_spec)
    : spec(checked_spec),
      kernels(active_kernels()),
      layer(kernels, kernel_for(kernels, spec), spec.math, spec.in_features, spec.out_features),
      frame(describe(spec), layer.bytes()) {}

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
  check_no_overlap({{"memory", raw_view(memory.first(op.frame.bytes()))}},
                   {{"weight", weight}, {"bias", bias}});

  const Product plain = plain_product(op.spec.math, op.spec.in_features, columns,
                                      as_rows({"weight", weight}), as_rows({"bias", bias}));
  const int workers = workers_for(double(columns * op.spec.in_features), worker_count(context));
  run_team(context, {.workers = workers},
           [&](Worker& worker) { op.layer.pack(worker, payload, plain); });
  trace.finish("linear pack", "kernel=", op.layer.kernel().name, " in=", op.spec.in_features,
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
