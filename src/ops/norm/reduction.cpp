#include "ops/norm/reduction.hpp"

#include <algorithm>

#include "ops/copy_block.hpp"
#include "runtime/cpu.hpp"

namespace treadle {
namespace {

Lines lines_of(const Argument& input, const Argument& output, int workers) {
  check_tensor(input);
  check_tensor(output);
  const Argument tensors[] = {input, output};
  SharedAxes kept;
  SharedAxes summed;
  bool fits = output.shape.rank() == input.shape.rank();
  for (int axis = 0; fits && axis < input.shape.rank(); ++axis) {
    fits = output.shape[axis] == 1 || output.shape[axis] == input.shape[axis];
    (output.shape[axis] == 1 ? summed : kept).add(shared_axis(tensors, axis));
  }
  if (!fits) {
    fail("output has shape ", output.shape, ", expected ", input.shape,
         " with 1 for each axis that is summed");
  }
  const SharedAxis inner = kept.take_innermost();
  return {tensors, inner, kept, summed, {.staging = {.tensors = 1, .buffers = 1}}, workers};
}

}  // namespace

ReductionCall::ReductionCall(const ReductionSpec& spec, const ConstTensorView& input,
                             const TensorView& output, int workers)
    : spec_(&spec),
      lines_(lines_of({"input", input}, {"output", output}, workers)),
      needs_(lines_.needs()) {
  if (lines_.parts() > 1) {
    const Index bytes = lines_.parts() * lines_.count() * Index{sizeof(double)};
    needs_.shared_bytes = round_up(bytes, cache_line_bytes);
  }
}

void ReductionCall::add_up(const Lines::Tile& tile, double* totals, const Worker& worker) const {
  std::fill_n(totals, tile.lines, 0);
  const Range pieces = lines_.pieces(tile.part);
  for (Index number = pieces.begin; number < pieces.end; ++number) {
    float sums[Lines::widest_strip];
    const TensorBlock piece = lines_.piece(tile, number);
    const Matrix values = piece.read(0, lines_.spare(worker, 0));
    const LineBlock block = lines_.runs_across()
                                ? LineBlock{piece.columns, piece.rows, values.transposed()}
                                : LineBlock{piece.rows, piece.columns, values};
    active_kernels().norms.sum_lines({block, sums});
    for (Index line = 0; line < tile.lines; ++line) totals[line] += sums[line];
  }
}

void ReductionCall::write(const Lines::Tile& tile, const double* totals) const {
  const double factor = spec_->averages ? 1 / static_cast<double>(lines_.length()) : 1;
  float results[Lines::widest_strip];
  for (Index line = 0; line < tile.lines; ++line) {
    results[line] = static_cast<float>(totals[line] * factor);
  }
  copy_block(active_kernels(), 1, tile.lines, f32_rows(results, 0), lines_.starts(tile, 1));
}

void ReductionCall::run(Worker& worker) const {
  double totals[Lines::widest_strip];
  if (lines_.parts() == 1) {
    worker.phase(lines_.strips(), [&](Index strip) {
      const Lines::Tile tile = lines_.tile(strip, 0);
      add_up(tile, totals, worker);
      write(tile, totals);
    });
    return;
  }
  const auto part_totals = [&](Index part, const Lines::Tile& tile) {
    auto* all = reinterpret_cast<double*>(worker.shared_scratch());
    return all + part * lines_.count() + tile.first_line;
  };
  worker.phase(lines_.tiles(), [&](Index number) {
    const Lines::Tile tile = lines_.tile(number % lines_.strips(), number / lines_.strips());
    add_up(tile, totals, worker);
    std::copy_n(totals, tile.lines, part_totals(tile.part, tile));
  });
  worker.phase(lines_.strips(), [&](Index strip) {
    const Lines::Tile tile = lines_.tile(strip, 0);
    std::fill_n(totals, tile.lines, 0);
    for (Index part = 0; part < lines_.parts(); ++part) {
      const double* sums = part_totals(part, tile);
      for (Index line = 0; line < tile.lines; ++line) totals[line] += sums[line];
    }
    write(tile, totals);
  });
}

}  // namespace treadle
