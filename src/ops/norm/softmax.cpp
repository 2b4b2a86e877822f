#include "ops/norm/softmax.hpp"

#include "kernels/norm_blocks.hpp"
#include "runtime/cpu.hpp"
#include "runtime/executor.hpp"
#include "runtime/trace.hpp"

namespace treadle {
namespace {

constexpr Staging softmax_staging{.tensors = 2, .buffers = 1, .takes_rows_across = true};
constexpr Staging softmax_gradient_staging{.tensors = 3, .buffers = 2, .takes_rows_across = true};

int softmax_axis(const SoftmaxSpec& spec, std::string_view name, const Dims& shape) {
  if (spec.axis < -shape.rank() || spec.axis >= shape.rank()) {
    fail(name, " has shape ", shape, ", expected one that has axis ", spec.axis);
  }
  return spec.axis < 0 ? spec.axis + shape.rank() : spec.axis;
}

RowBlocks softmax_rows(const SoftmaxSpec& spec, std::initializer_list<Argument> tensors,
                       const Staging& staging, int workers) {
  const Argument& first = *tensors.begin();
  check_tensor(first);
  const int axis = softmax_axis(spec, first.name, first.shape);
  for (const Argument& other : std::span(tensors).subspan(1)) check_tensor(other, first.shape);
  return {tensors, axis, staging, /*cycles_per_element=*/1.5, workers};
}

/// A matrix of a block, with a row for each softmax.
Matrix oriented(const RowBlocks& rows, const Matrix& matrix) {
  return rows.runs_across() ? matrix.transposed() : matrix;
}

/// The kernels run along whatever rows are contiguous, so to run across those they get a copy.
Matrix read_oriented(const RowBlocks& rows, const TensorBlock& block, int tensor,
                     const Matrix& spare) {
  const bool copies = rows.runs_across() && block[tensor].row_stride == 1;
  return oriented(rows, copies ? block.copy(tensor, spare) : block.read(tensor, spare));
}

/// `result` may be `source` itself.
void check_softmax_memory(const Argument& result, const Argument& source) {
  check_no_overlap({result}, {});
  if (!same_view(result, source)) check_no_overlap({result}, {source});
}

}  // namespace

SoftmaxCall::SoftmaxCall(const SoftmaxSpec& spec, const ConstTensorView& input,
                         const TensorView& output, int workers)
    : spec_(spec),
      rows_(softmax_rows(spec, {{"input", input}, {"output", output}}, softmax_staging, workers)) {}

void SoftmaxCall::run(Worker& worker) const {
  enum : std::uint8_t { input, output };
  worker.phase(rows_.tiles(), [&](Index tile) {
    const Matrix spare = rows_.spare(worker, 0);
    const Range blocks = rows_.blocks_of(tile);
    for (Index number = blocks.begin; number < blocks.end; ++number) {
      const TensorBlock block = rows_.block(number);
      const Matrix result = block.place_for(output, spare);
      active_kernels().norms.softmax({rows_.runs_across() ? block.columns : block.rows,
                                      rows_.length(), read_oriented(rows_, block, input, spare),
                                      oriented(rows_, result), spec_.logarithm,
                                      spec_.zeroes_masked_rows});
      block.write(output, result);
    }
  });
}

SoftmaxGradientCall::SoftmaxGradientCall(const SoftmaxSpec& spec,
                                         const ConstTensorView& output_gradient,
                                         const ConstTensorView& output,
                                         const TensorView& input_gradient, int workers)
    : spec_(spec),
      rows_(softmax_rows(spec,
                         {{"output", output},
                          {"output_gradient", output_gradient},
                          {"input_gradient", input_gradient}},
                         softmax_gradient_staging, workers)) {}

void SoftmaxGradientCall::run(Worker& worker) const {
  enum : std::uint8_t { output, output_gradient, input_gradient };
  worker.phase(rows_.tiles(), [&](Index tile) {
    const Matrix spare = rows_.spare(worker, 0);
    const Range blocks = rows_.blocks_of(tile);
    for (Index number = blocks.begin; number < blocks.end; ++number) {
      const TensorBlock block = rows_.block(number);
      const Matrix result = block.place_for(input_gradient, spare);
      active_kernels().norms.softmax_gradient(
          {rows_.runs_across() ? block.columns : block.rows, rows_.length(),
           read_oriented(rows_, block, output_gradient, spare),
           read_oriented(rows_, block, output, rows_.spare(worker, 1)), oriented(rows_, result),
           spec_.logarithm, spec_.zeroes_masked_rows});
      block.write(input_gradient, result);
    }
  });
}

std::size_t Softmax::scratch_bytes(const Dims& input, int workers, Pass pass) const {
  checked_elements("input", input);
  check_size("workers", workers, 1);
  const Index length = input[softmax_axis(spec_, "input", input)];
  const Staging& staging = pass == Pass::forward ? softmax_staging : softmax_gradient_staging;
  return TeamNeeds{.workers = static_cast<int>(smaller(workers, max_workers)),
                   .worker_bytes = RowBlocks::scratch_bound(length, staging.buffers)}
      .scratch_bytes();
}

void Softmax::forward(const ConstTensorView& input, const TensorView& output,
                      const Context& context) const {
  const Trace trace;
  const SoftmaxCall call(spec_, input, output, worker_count(context));
  check_softmax_memory({"output", output}, {"input", input});
  run_team(context, call.needs(), [&](Worker& worker) { call.run(worker); });
  trace.finish("softmax forward", "kernel=vector input=", input.shape, " axis=", spec_.axis,
               spec_.logarithm ? " logarithm" : "", " workers=", call.needs().workers);
}

void Softmax::backward(const ConstTensorView& output_gradient, const ConstTensorView& output,
                       const TensorView& input_gradient, const Context& context) const {
  const Trace trace;
  const SoftmaxGradientCall call(spec_, output_gradient, output, input_gradient,
                                 worker_count(context));
  check_softmax_memory({"input_gradient", input_gradient}, {"output_gradient", output_gradient});
  check_no_overlap({{"input_gradient", input_gradient}}, {{"output", output}});
  run_team(context, call.needs(), [&](Worker& worker) { call.run(worker); });
  trace.finish("softmax backward", "kernel=vector input=", output.shape, " axis=", spec_.axis,
               spec_.logarithm ? " logarithm" : "", " workers=", call.needs().workers);
}

}  // namespace treadle
