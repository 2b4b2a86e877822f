// Construction, packing and sizes.
#include <array>

#include "ops/rnn/operator.hpp"
#include "ops/rnn/workspace.hpp"
#include "runtime/cache.hpp"
#include "runtime/trace.hpp"

namespace treadle {
namespace {

constexpr Index max_layers = 1024;

void check_spec(const RnnSpec& spec) {
  if (spec.cell > Cell::relu) {
    fail("cell is number ", static_cast<int>(spec.cell), ", expected lstm, gru, tanh or relu");
  }
  check_size("input_size", spec.input_size);
  check_size("hidden_size", spec.hidden_size, 1);
  check_size("projection_size", spec.projection_size);
  if (spec.projection_size > 0 && spec.cell != Cell::lstm) {
    fail("projection_size is ", spec.projection_size, ", expected 0: only an LSTM projects");
  }
  if (spec.layers < 1 || spec.layers > max_layers) {
    fail("layers is ", spec.layers, ", expected 1 to ", max_layers);
  }
  const Index depth = spec.input_size + 4 * larger(spec.hidden_size, spec.projection_size);
  checked_product(checked_product(8 * spec.hidden_size, depth, "weights"), spec.layers, "weights");
  check_option("weight_type", spec.weight_type);
  check_option("quantize", spec.quantize);
  check_option("math", spec.math);
  check_option("output_type", spec.output_type);
}

std::string describe(const RnnSpec& spec) {
  return join("Rnn cell=", spec.cell, " input_size=", spec.input_size,
              " hidden_size=", spec.hidden_size, " projection_size=", spec.projection_size,
              " layers=", spec.layers, " directions=", spec.bidirectional ? 2 : 1,
              " weight_type=", spec.weight_type, " math=", spec.math,
              " output_type=", spec.output_type, " quantize=", spec.quantize);
}

}  // namespace

Rnn::Operator::Operator(const RnnSpec& checked_spec)
    : RnnModel(checked_spec), frame(describe(spec), entry_offset(entries())) {}

Rnn::Rnn(const RnnSpec& spec) {
  check_spec(spec);
  const std::string key = cache_key("rnn", spec.cell, spec.input_size, spec.hidden_size,
                                    spec.projection_size, spec.layers, spec.bidirectional,
                                    spec.weight_type, spec.math, spec.output_type, spec.quantize);
  operator_ = cached_operator<Operator>(key, spec);
}

const RnnSpec& Rnn::spec() const { return operator_->spec; }

bool Rnn::is_quantized() const { return operator_->integer_needs_bound(0, 1).worker_bytes > 0; }

std::size_t Rnn::packed_bytes() const { return operator_->frame.bytes(); }

PackedWeights Rnn::pack(std::span<const RnnWeights> weights, const Context& context) const {
  operator_->check_weights(weights, {});
  PackedWeights packed = operator_->frame.allocate();
  pack_into(writable_bytes(packed), weights, context);
  return packed;
}

PackedWeights Rnn::pack_into(std::span<std::byte> memory, std::span<const RnnWeights> weights,
                             const Context& context) const {
  const Trace trace;
  const Operator& op = *operator_;
  std::byte* payload = op.frame.begin(memory);
  const ConstTensorView written = raw_view(memory.first(op.frame.bytes()));
  op.check_weights(weights, std::array{Argument("memory", written)});

  const int workers = workers_for(double(op.frame.bytes()) / 4, worker_count(context));
  run_team(context, op.integer_needs_bound(0, workers), [&](Worker& worker) {
    for (Index entry = 0; entry < op.entries(); ++entry) {
      const Index layer = entry / op.directions;
      std::byte* data = payload + op.entry_offset(entry);
      op.pack_recurrent(worker, data, weights[entry]);
      op.input_layer(layer).pack(worker, data + op.recurrent_bytes(),
                                 op.plain_products(layer, weights[entry]).input);
    }
  });
  trace.finish("rnn pack", "kernel=", op.hidden_layer.kernel().name, " cell=", op.spec.cell,
               " bytes=", op.frame.bytes(), " workers=", workers);
  return op.frame.seal(memory);
}

std::size_t Rnn::scratch_bytes(Index steps, Index batch, int workers, Pass pass) const {
  check_size("steps", steps);
  check_size("batch", batch);
  check_size("workers", workers, 1);
  const auto bound = pass == Pass::forward ? forward_needs_bound : backward_needs_bound;
  return bound(*operator_, steps, batch, workers).scratch_bytes();
}

std::size_t Rnn::workspace_bytes(Index rows) const {
  check_size("rows", rows);
  return Workspace::bytes(*operator_, rows);
}

}  // namespace treadle
