// The lives of the operators that multiply by weights.
#include <algorithm>
#include <array>

#include "fuzz_lives.hpp"

namespace treadle::test {
namespace {

/// What Linear and Conv have in common.
template <class Handle>
struct Layer {
  const Handle* handle;
  treadle_status (*packed_bytes)(const Handle*, size_t*);
  treadle_status (*pack)(const Handle*, const treadle_tensor*, const treadle_tensor*, void*, size_t,
                         const treadle_context*);
  treadle_status (*forward)(const Handle*, const treadle_forward_args*, const treadle_context*);
  treadle_status (*backward)(const Handle*, const treadle_backward_args*, const treadle_context*);
  List input;
  List weight;
  List bias;
  List output;
};

template <class Handle, class Spec>
void run_pass(FuzzInput& in, const Layer<Handle>& layer, const Spec& spec, std::int32_t pass,
              const treadle_context* context) {
  const treadle_tensor* input = in.tensor(layer.input, in.type());
  const treadle_tensor* output = in.tensor(layer.output, spec.output_type);
  const treadle_tensor* weight = in.tensor(layer.weight, spec.weight_type);
  const treadle_tensor* bias = in.optional_tensor(layer.bias);
  const treadle_tensor* residual = in.optional_tensor(layer.output);
  const treadle_tensor* preactivation = in.optional_tensor(layer.output);
  if (pass == TREADLE_PASS_BACKWARD) {
    const auto* args = in.sized(treadle_backward_args{
        0, output, input, weight, preactivation, in.optional_tensor(layer.input),
        in.optional_tensor(layer.weight), bias, residual, in.number(0, 1)});
    TRY(layer.backward(layer.handle, args, context));
    return;
  }
  treadle_forward_args fields{0, input, output, nullptr, 0, weight, bias, residual, preactivation};
  if (in.flag()) {
    std::size_t bytes = 0;
    TRY(layer.packed_bytes(layer.handle, &bytes));
    const std::span<std::byte> packed = in.memory(bytes);
    TRY(layer.pack(layer.handle, weight, bias, packed.data(), packed.size(), context));
    fields = {0, input, output, packed.data(), packed.size(), {}, {}, residual, preactivation};
  }
  const auto* args = in.sized(fields);
  TRY(layer.forward(layer.handle, args, context));
}

/// Of a spec that was accepted.
struct RnnShapes {
  explicit RnnShapes(const treadle_rnn_spec& accepted)
      : spec(accepted),
        directions(spec.bidirectional == 1 ? 2 : 1),
        entries(std::max<std::int64_t>(spec.layers, 1) * directions),
        width(spec.projection_size > 0 ? spec.projection_size : spec.hidden_size) {}

  const treadle_rnn_weights* weights(FuzzInput& in) const {
    if (entries > 40) throw TooCostly{};
    const std::int64_t sums = spec.hidden_size * std::array{4, 3, 1, 1}[spec.cell];
    std::vector<treadle_rnn_weights> all;
    for (std::int64_t entry = 0; entry < entries; ++entry) {
      const std::int64_t inputs = entry < directions ? spec.input_size : directions * width;
      all.push_back({sizeof(treadle_rnn_weights), in.tensor({sums, inputs}, spec.weight_type),
                     in.tensor({sums, width}, spec.weight_type), in.optional_tensor({sums}),
                     in.optional_tensor({sums}),
                     spec.projection_size > 0
                         ? in.tensor({width, spec.hidden_size}, spec.weight_type)
                         : nullptr});
    }
    return in.keep(all);
  }

  treadle_rnn_spec spec;
  std::int64_t directions;
  std::int64_t entries;
  std::int64_t width;
};

}  // namespace

void fuzz_linear(FuzzInput& in, std::int32_t workers, std::int32_t pass) {
  const treadle_linear_spec spec{0,         in.number(0, 70), in.number(0, 70), in.number(0, 10),
                                 in.real(), in.real(),        in.type(),        in.math(),
                                 in.type(), in.quantize(),    in.real()};
  treadle_linear* linear = nullptr;
  TRY(treadle_linear_create(in.sized(spec), &linear));
  const Owner<treadle_linear> owner(linear, treadle_linear_destroy);
  const std::int64_t rows = in.number(0, 70);
  std::size_t bytes = 0;
  TRY(treadle_linear_scratch_bytes(linear, rows, workers, pass, &bytes));
  Layer<treadle_linear> layer{linear,
                              treadle_linear_packed_bytes,
                              treadle_linear_pack,
                              treadle_linear_forward,
                              treadle_linear_backward,
                              {rows, spec.in_features},
                              {spec.out_features, spec.in_features},
                              {spec.out_features},
                              {rows, spec.out_features}};
  if (rows % 2 == 0 && in.flag()) {
    layer.input = {2, rows / 2, spec.in_features};
    layer.output = {2, rows / 2, spec.out_features};
  }
  run_pass(in, layer, spec, pass, in.context(workers, bytes));
}

void fuzz_conv(FuzzInput& in, std::int32_t workers, std::int32_t pass) {
  const std::int64_t rank = in.number(1, 3);
  const auto axes = static_cast<std::size_t>(std::clamp<std::int64_t>(rank, 1, 3));
  const auto list = [&](int low, int high) {
    return in.flag() ? in.keep(in.numbers(axes, low, high)) : nullptr;
  };
  const std::int64_t groups = in.number(1, 9);
  const auto channels = [&] {
    return static_cast<std::int64_t>(static_cast<std::uint64_t>(groups) * in.number(0, 20));
  };
  const List kernel = in.numbers(axes, 1, 4);
  const treadle_conv_spec spec{0,
                               channels(),
                               channels(),
                               rank,
                               in.keep(kernel),
                               list(1, 3),
                               list(1, 3),
                               list(0, 3),
                               list(0, 3),
                               list(0, 2),
                               groups,
                               in.number(0, 1),
                               in.number(0, 10),
                               in.real(),
                               in.real(),
                               in.type(),
                               in.math(),
                               in.type(),
                               in.number(0, 3),
                               in.number(0, 1),
                               in.quantize(),
                               in.real()};
  treadle_conv* conv = nullptr;
  TRY(treadle_conv_create(in.sized(spec), &conv));
  const Owner<treadle_conv> owner(conv, treadle_conv_destroy);

  List input{in.number(0, 3), spec.in_channels};
  List weight{spec.out_channels, spec.in_channels};
  if (spec.transposed == 1) std::swap(weight[0], weight[1]);
  weight[1] /= std::max<std::int64_t>(groups, 1);
  for (const std::int64_t taps : kernel) {
    input.push_back(in.number(0, 12));
    weight.push_back(taps);
  }
  List output(input.size());
  std::size_t bytes = 0;
  TRY(treadle_conv_output_shape(conv, in.shape_only(input), output.data()));
  TRY(treadle_conv_scratch_bytes(conv, in.shape_only(input), workers, pass, &bytes));
  const Layer<treadle_conv> layer{conv,
                                  treadle_conv_packed_bytes,
                                  treadle_conv_pack,
                                  treadle_conv_forward,
                                  treadle_conv_backward,
                                  input,
                                  weight,
                                  {spec.out_channels},
                                  output};
  run_pass(in, layer, spec, pass, in.context(workers, bytes));
}

void fuzz_matmul(FuzzInput& in, std::int32_t workers, std::int32_t) {
  const treadle_matmul_spec spec{0, in.math(), in.type()};
  treadle_matmul* matmul = nullptr;
  TRY(treadle_matmul_create(in.sized(spec), &matmul));
  const Owner<treadle_matmul> owner(matmul, treadle_matmul_destroy);
  const auto batch = [&] { return in.numbers(in.number(0, 7) & 7, 1, 2); };
  List left = batch();
  List right = batch();
  const std::int64_t depth = in.number(0, 70);
  left.insert(left.end(), {in.number(0, 70), depth});
  right.insert(right.end(), {depth, in.number(0, 70)});
  List output(std::max(left.size(), right.size()));
  const std::array shapes{in.shape_only(left), in.shape_only(right)};
  std::size_t bytes = 0;
  TRY(treadle_matmul_output_shape(matmul, shapes[0], shapes[1], output.data()));
  TRY(treadle_matmul_scratch_bytes(matmul, shapes[0], shapes[1], workers, &bytes));
  const std::array tensors{in.tensor(left, in.type()), in.tensor(right, in.type()),
                           in.tensor(output, spec.output_type)};
  const treadle_context* context = in.context(workers, bytes);
  TRY(treadle_matmul_forward(matmul, tensors[0], tensors[1], tensors[2], context));
}

void fuzz_rnn(FuzzInput& in, std::int32_t workers, std::int32_t pass) {
  const treadle_rnn_spec spec{sizeof spec,
                              in.number(0, 3),
                              in.number(0, 20),
                              in.number(1, 20),
                              in.flag() ? in.number(0, 20) : 0,
                              in.number(0, 3),
                              in.number(0, 1),
                              in.type(),
                              in.math(),
                              in.type(),
                              in.quantize()};
  treadle_rnn* rnn = nullptr;
  TRY(treadle_rnn_create(&spec, &rnn));
  const Owner<treadle_rnn> owner(rnn, treadle_rnn_destroy);
  const RnnShapes shapes(spec);
  const std::int64_t steps = in.number(0, 9);
  const std::int64_t batch = in.number(0, 9);
  std::size_t forward_bytes = 0;
  std::size_t bytes = 0;
  TRY(treadle_rnn_scratch_bytes(rnn, steps, batch, workers, TREADLE_PASS_FORWARD, &forward_bytes));
  TRY(treadle_rnn_scratch_bytes(rnn, steps, batch, workers, pass, &bytes));
  const treadle_context* context = in.context(workers, std::max(bytes, forward_bytes));

  List lengths;
  List batch_sizes;
  std::uint64_t rows = static_cast<std::uint64_t>(steps) * batch;
  if (batch < 100 && in.flag()) lengths = in.numbers(batch, 0, steps);
  if (steps < 100 && in.flag()) {
    rows = 0;
    for (std::int64_t size = batch; std::ssize(batch_sizes) < steps; size -= in.flag() ? 1 : 0) {
      rows += batch_sizes.emplace_back(size);
    }
  }
  const auto sequence = [&](std::int64_t features) {
    if (batch_sizes.empty()) return List{steps, batch, features};
    return List{static_cast<std::int64_t>(rows), features};
  };
  const List input = sequence(spec.input_size);
  const List output = sequence(shapes.directions * shapes.width);
  const auto hidden = [&] { return in.optional_tensor({shapes.entries, batch, shapes.width}); };
  const auto cell = [&] { return in.optional_tensor({shapes.entries, batch, spec.hidden_size}); };
  std::span<std::byte> workspace;
  if (pass == TREADLE_PASS_BACKWARD) {
    TRY(treadle_rnn_workspace_bytes(rnn, static_cast<std::int64_t>(rows), &bytes));
    workspace = in.memory(bytes);
  }
  const treadle_rnn_weights* weights = shapes.weights(in);
  const auto count = static_cast<std::size_t>(shapes.entries);
  treadle_rnn_forward_args fields{0,
                                  in.tensor(input, in.type()),
                                  in.tensor(output, spec.output_type),
                                  nullptr,
                                  0,
                                  weights,
                                  count,
                                  hidden(),
                                  cell(),
                                  hidden(),
                                  cell(),
                                  lengths.data(),
                                  lengths.size(),
                                  batch_sizes.data(),
                                  batch_sizes.size(),
                                  in.real(),
                                  1,
                                  workspace.data(),
                                  workspace.size()};
  if (in.flag()) {
    TRY(treadle_rnn_packed_bytes(rnn, &bytes));
    const std::span<std::byte> packed = in.memory(bytes);
    TRY(treadle_rnn_pack(rnn, weights, count, packed.data(), packed.size(), context));
    fields.packed = packed.data();
    fields.packed_bytes = packed.size();
    fields.weights = nullptr;
    fields.weights_count = 0;
  }
  const auto* forward = in.sized(fields);
  TRY(treadle_rnn_forward(rnn, forward, context));

  const auto* backward = in.sized(treadle_rnn_backward_args{
      0, workspace.data(), workspace.size(), weights, count, lengths.data(), lengths.size(),
      batch_sizes.data(), batch_sizes.size(), in.optional_tensor(output), hidden(), cell(),
      in.optional_tensor(input), hidden(), cell(), in.flag() ? shapes.weights(in) : nullptr,
      in.number(0, 1)});
  TRY(treadle_rnn_backward(rnn, backward, context));
}

}  // namespace treadle::test
