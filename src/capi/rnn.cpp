#include "treadle/rnn.hpp"

#include <memory_resource>
#include <optional>
#include <vector>

#include "capi/arguments.hpp"
#include "capi/status.hpp"

using namespace treadle;
using namespace treadle::capi;

struct treadle_rnn : Rnn {
  using Rnn::Rnn;
};

namespace {

/// A caller's array of weights or gradients, translated on the stack unless it is unusually long.
template <class Entry>
class WeightList {
 public:
  WeightList(const Rnn& rnn, std::string_view name, const treadle_rnn_weights* first,
             std::size_t count) {
    const std::size_t expected = rnn.spec().layers * (rnn.spec().bidirectional ? 2 : 1);
    const std::size_t step = struct_size(name, first);
    if (count != expected) {
      fail("weights_count is ", count, ", expected ", expected, ": layers times directions");
    }
    entries_.reserve(count);
    for (std::size_t i = 0; i < count; ++i) {
      const void* given = reinterpret_cast<const std::byte*>(first) + i * step;
      if (const std::size_t size = struct_size(name, given); size != step) {
        fail(name, "[", i, "] has a struct_size of ", size, ", expected ", step, " as the first");
      }
      const auto entry = read_struct(name, static_cast<const treadle_rnn_weights*>(given));
      entries_.push_back({.input_weight = read_tensor("input_weight", entry.input_weight),
                          .hidden_weight = read_tensor("hidden_weight", entry.hidden_weight),
                          .input_bias = read_tensor("input_bias", entry.input_bias),
                          .hidden_bias = read_tensor("hidden_bias", entry.hidden_bias),
                          .projection = read_tensor("projection", entry.projection)});
    }
  }

  std::span<const Entry> entries() const { return entries_; }

 private:
  alignas(Entry) std::byte stack_[16 * sizeof(Entry)];
  std::pmr::monotonic_buffer_resource memory_{stack_, sizeof stack_,
                                              std::pmr::new_delete_resource()};
  std::pmr::vector<Entry> entries_{&memory_};
};

void forward(const Rnn& rnn, const treadle_rnn_forward_args& args, const Context& context) {
  const PackedWeights packed = read_packed(args.packed, args.packed_bytes, args.weights != nullptr);
  const TensorView input = read_tensor("input", args.input);
  const TensorView output = read_tensor("output", args.output);
  const RnnExtras extras{
      .initial_hidden = read_tensor("initial_hidden", args.initial_hidden),
      .initial_cell = read_tensor("initial_cell", args.initial_cell),
      .final_hidden = read_tensor("final_hidden", args.final_hidden),
      .final_cell = read_tensor("final_cell", args.final_cell),
      .lengths = read_list("lengths", args.lengths, args.lengths_count),
      .batch_sizes = read_list("batch_sizes", args.batch_sizes, args.batch_sizes_count),
      .dropout = static_cast<float>(args.dropout),
      .seed = args.seed,
      .workspace = read_memory("workspace", args.workspace, args.workspace_bytes)};
  if (args.packed != nullptr) {
    rnn.forward(input, packed, output, context, extras);
  } else {
    const WeightList<RnnWeights> weights(rnn, "weights", args.weights, args.weights_count);
    rnn.forward(input, weights.entries(), output, context, extras);
  }
}

void backward(const Rnn& rnn, const treadle_rnn_backward_args& args, const Context& context) {
  const WeightList<RnnWeights> weights(rnn, "weights", args.weights, args.weights_count);
  std::optional<WeightList<RnnWeightGradients>> gradients;
  RnnGradients tensors{
      .workspace = read_memory("workspace", args.workspace, args.workspace_bytes),
      .weights = weights.entries(),
      .lengths = read_list("lengths", args.lengths, args.lengths_count),
      .batch_sizes = read_list("batch_sizes", args.batch_sizes, args.batch_sizes_count),
      .output_gradient = read_tensor("output_gradient", args.output_gradient),
      .final_hidden_gradient = read_tensor("final_hidden_gradient", args.final_hidden_gradient),
      .final_cell_gradient = read_tensor("final_cell_gradient", args.final_cell_gradient),
      .input_gradient = read_tensor("input_gradient", args.input_gradient),
      .initial_hidden_gradient =
          read_tensor("initial_hidden_gradient", args.initial_hidden_gradient),
      .initial_cell_gradient = read_tensor("initial_cell_gradient", args.initial_cell_gradient),
      .accumulate = read_flag("accumulate", args.accumulate)};
  if (args.weight_gradients != nullptr) {
    gradients.emplace(rnn, "weight_gradients", args.weight_gradients, args.weights_count);
    tensors.weight_gradients = gradients->entries();
  }
  rnn.backward(tensors, context);
}

}  // namespace

treadle_status treadle_rnn_create(const treadle_rnn_spec* given, treadle_rnn** rnn) {
  return create("rnn", rnn, [&] {
    const treadle_rnn_spec spec = read_struct("spec", given);
    return RnnSpec{.cell = read_option("cell", spec.cell, Cell::relu, "TREADLE_CELL"),
                   .input_size = spec.input_size,
                   .hidden_size = spec.hidden_size,
                   .projection_size = spec.projection_size,
                   .layers = spec.layers == 0 ? 1 : spec.layers,
                   .bidirectional = read_flag("bidirectional", spec.bidirectional),
                   .weight_type = read_type("weight_type", spec.weight_type),
                   .math = read_math(spec.math),
                   .output_type = read_type("output_type", spec.output_type),
                   .quantize = read_quantize(spec.quantize)};
  });
}

void treadle_rnn_destroy(treadle_rnn* rnn) { delete rnn; }

treadle_status treadle_rnn_packed_bytes(const treadle_rnn* rnn, size_t* bytes) {
  return guarded([&] { required("bytes", bytes) = required("rnn", rnn).packed_bytes(); });
}

treadle_status treadle_rnn_pack(const treadle_rnn* rnn, const treadle_rnn_weights* weights,
                                size_t weights_count, void* packed, size_t packed_bytes,
                                const treadle_context* context) {
  return guarded([&] {
    const WeightList<RnnWeights> list(required("rnn", rnn), "weights", weights, weights_count);
    rnn->pack_into(read_memory("packed", packed, packed_bytes), list.entries(),
                   HostContext(context));
  });
}

treadle_status treadle_rnn_scratch_bytes(const treadle_rnn* rnn, int64_t steps, int64_t batch,
                                         int32_t workers, int32_t pass, size_t* bytes) {
  return guarded([&] {
    required("bytes", bytes) =
        required("rnn", rnn).scratch_bytes(steps, batch, workers, read_pass(pass));
  });
}

treadle_status treadle_rnn_workspace_bytes(const treadle_rnn* rnn, int64_t rows, size_t* bytes) {
  return guarded([&] { required("bytes", bytes) = required("rnn", rnn).workspace_bytes(rows); });
}

treadle_status treadle_rnn_forward(const treadle_rnn* rnn, const treadle_rnn_forward_args* args,
                                   const treadle_context* context) {
  return guarded(
      [&] { forward(required("rnn", rnn), read_struct("args", args), HostContext(context)); });
}

treadle_status treadle_rnn_backward(const treadle_rnn* rnn, const treadle_rnn_backward_args* args,
                                    const treadle_context* context) {
  return guarded(
      [&] { backward(required("rnn", rnn), read_struct("args", args), HostContext(context)); });
}
