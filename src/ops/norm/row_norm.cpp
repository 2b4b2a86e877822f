#include "ops/norm/row_norm.hpp"

#include <algorithm>

#include "base/tensor_matrix.hpp"
#include "kernels/norm_blocks.hpp"
#include "ops/copy_block.hpp"
#include "ops/epilogue.hpp"
#include "ops/integer/rounded_rows.hpp"
#include "runtime/cpu.hpp"

namespace treadle {
namespace {

/// The input, the output's gradient and the preactivation.
constexpr int row_gradient_buffers = 3;

Index last_size_of(const Dims& shape) { return shape[shape.rank() - 1]; }

/// A slice's totals cost about as much as a few of its rows.
Index slices_for(Index rows, Index length) {
  constexpr Index most_slices = 64;
  const Index slice_rows = std::clamp<Index>(64 * kib / larger(length, 1), 16, 256);
  return smaller(ceil_div(rows, slice_rows), most_slices);
}

Index slice_bytes(Index length) {
  return round_up(2 * length * Index{sizeof(double)}, cache_line_bytes);
}

Index row_bytes(Index length) { return spread_stride(length) * Index{sizeof(float)}; }

}  // namespace

RowParameters::RowParameters(const ConstTensorView& weight, const ConstTensorView& bias,
                             Index length, Layout& own)
    : weight_(as_rows({"weight", weight})), bias_(as_rows({"bias", bias})), length_(length) {
  if (!weight_.has_f32_rows() || !bias_.has_f32_rows()) widened_ = Buffers(own, 2, 1, length);
}

RowParameters::Floats RowParameters::read(const Worker& worker) const {
  const auto as_floats = [&](const Matrix& row, Index which) {
    if (!row || row.has_f32_rows()) return row.floats();
    const Matrix place = widened_.in(worker.own_scratch(), which);
    copy_block(active_kernels(), 1, length_, row, place);
    return place.floats();
  };
  return {as_floats(weight_, 0), as_floats(bias_, 1)};
}

RowNormCall::RowNormCall(const NormSpec& spec, const NormTensors& tensors, int workers)
    : spec_(spec),
      rounds_mean_(rounds_mean(spec, tensors)),
      has_epilogue_(spec.activation.kind != Activation::Kind::none || tensors.residual.given() ||
                    tensors.preactivation.given()),
      first_output_(as_bytes(tensors.output.data)),
      rounded_(as_rows({"rounded", tensors.rounded})) {
  check_norm(spec, tensors);
  const Argument list[] = {
      {"input", tensors.input},       {"output", tensors.output},
      {"residual", tensors.residual}, {"preactivation", tensors.preactivation},
      {"mean", tensors.mean},         {"inverse_deviation", tensors.inverse_deviation}};
  const Staging staging{
      .tensors = mean, .buffers = 1, .is_forced = has_epilogue_ || !tensors.output.given()};
  rows_ = RowBlocks(list, tensors.input.shape.rank() - 1, staging,
                    /*cycles_per_element=*/rounded_ ? 1.2 : 0.7, workers);
  Layout own;
  own.add(rows_.needs().worker_bytes);
  parameters_ = RowParameters(tensors.weight, tensors.bias, rows_.length(), own);
  if (rounded_) {
    rounder_offset_ = own.add(RowRounder(active_kernels(), rows_.length()).scratch_bytes());
  }
  needs_ = {.workers = rows_.needs().workers, .worker_bytes = own.bytes()};
}

TeamNeeds RowNormCall::needs_bound(const Dims& input, int workers) {
  const Index length = last_size_of(input);
  return {.workers = workers,
          .worker_bytes = RowBlocks::scratch_bound(length, 1) + 2 * row_bytes(length)};
}

void RowNormCall::normalize(const TensorBlock& block, const RowParameters::Floats& parameters,
                            const Worker& worker) const {
  const KernelTable& kernels = active_kernels();
  const Matrix spare = rows_.spare(worker, 0);
  const Matrix result = block.place_for(output, spare);
  const Matrix normalized = has_epilogue_ ? spare : result;
  float means[RowBlocks::most_rows];
  float factors[RowBlocks::most_rows];
  kernels.norms.normalize(
      {.rows = block.rows,
       .length = block.columns,
       .input = block.read(input, spare),
       .output = normalized,
       .weight = parameters.weight,
       .bias = parameters.bias,
       .epsilon = spec_.epsilon,
       .centres = spec_.kind == NormKind::layer,
       .statistics = rounds_mean_ ? RowStatistics::rounded : RowStatistics::exact,
       .means = means,
       .inverse_deviations = factors});
  copy_block(kernels, 1, block.rows, f32_rows(means, 0), block[mean].transposed());
  copy_block(kernels, 1, block.rows, f32_rows(factors, 0), block[inverse_deviation].transposed());
  if (has_epilogue_) {
    finish(kernels, {block.rows, block.columns, normalized, block[residual], block[preactivation],
                     result, spec_.activation});
  }
  block.write(output, result);
  if (!rounded_ || !block[output]) return;
  const Index bytes = block.columns * element_bytes(block[output].type);
  Matrix target = rounded_.from((block[output].data - first_output_) / bytes, 0);
  target.row_stride *= larger(1, block[output].row_stride / block.columns);
  RowRounder(kernels, block.columns)
      .round(block.rows, result, target, worker.own_scratch() + rounder_offset_);
}

void RowNormCall::run(Worker& worker) const {
  worker.phase(rows_.tiles(), [&](Index tile) {
    const RowParameters::Floats parameters = parameters_.read(worker);
    const Range blocks = rows_.blocks_of(tile);
    for (Index number = blocks.begin; number < blocks.end; ++number) {
      normalize(rows_.block(number), parameters, worker);
    }
  });
}

RowNormGradientCall::RowNormGradientCall(const NormSpec& spec, const NormGradients& tensors,
                                         int workers)
    : spec_(spec) {
  check_norm(spec, tensors);
  length_ = last_size_of(tensors.input.shape);
  if (length_ == 0) return;
  const Argument list[] = {{"input", tensors.input},
                           {"output_gradient", tensors.output_gradient},
                           {"input_gradient", tensors.input_gradient},
                           {"preactivation", tensors.preactivation},
                           {"residual_gradient", tensors.residual_gradient},
                           {"mean", tensors.mean},
                           {"inverse_deviation", tensors.inverse_deviation}};
  const Staging staging{.tensors = mean,
                        .buffers = row_gradient_buffers,
                        .is_forced = spec.activation.kind != Activation::Kind::none};
  rows_ =
      RowBlocks(list, tensors.input.shape.rank() - 1, staging, /*cycles_per_element=*/1.2, workers);
  Layout own;
  own.add(rows_.needs().worker_bytes);
  parameters_ = RowParameters(tensors.weight, tensors.bias, length_, own);
  parameter_gradients_ = ParameterGradients(tensors);
  slices_ = rows_.tiles();
  if (parameter_gradients_.are_wanted()) {
    slices_ = smaller(rows_.blocks(), slices_for(rows_.rows(), length_));
    sums_ = Buffers(own, 1, 2, length_);
    needs_.shared_bytes = slices_ * slice_bytes(length_);
  }
  needs_.workers = static_cast<int>(std::clamp<Index>(slices_, 1, rows_.needs().workers));
  needs_.worker_bytes = own.bytes();
}

TeamNeeds RowNormGradientCall::needs_bound(const Dims& input, int workers) {
  const Index length = last_size_of(input);
  return {.workers = workers,
          .shared_bytes = slices_for(row_count(input), length) * slice_bytes(length),
          .worker_bytes =
              RowBlocks::scratch_bound(length, row_gradient_buffers) + 4 * row_bytes(length)};
}

double* RowNormGradientCall::totals_of(Index slice, const Worker& worker) const {
  return reinterpret_cast<double*>(worker.shared_scratch() + slice * slice_bytes(length_));
}

void RowNormGradientCall::differentiate(const TensorBlock& block,
                                        const RowParameters::Floats& parameters, const Matrix& sums,
                                        const Worker& worker) const {
  const KernelTable& kernels = active_kernels();
  const bool centres = spec_.kind == NormKind::layer;
  float means[RowBlocks::most_rows];
  float factors[RowBlocks::most_rows];
  copy_block(kernels, 1, block.rows, block[mean].transposed(), f32_rows(means, 0));
  copy_block(kernels, 1, block.rows, block[inverse_deviation].transposed(), f32_rows(factors, 0));
  const Matrix values = block.read(input, rows_.spare(worker, 0));
  Matrix gradient = block.read(output_gradient, rows_.spare(worker, 1));
  if (spec_.activation.kind != Activation::Kind::none) {
    Matrix before = block.read(preactivation, rows_.spare(worker, 2));
    if (!before) {
      before = rows_.spare(worker, 2);
      kernels.norms.normalize({block.rows, length_, values, before, parameters.weight,
                               parameters.bias, spec_.epsilon, centres, RowStatistics::given, means,
                               factors});
    }
    kernels.activation_gradient(
        {block.rows, length_, gradient, before, rows_.spare(worker, 1), spec_.activation});
    gradient = rows_.spare(worker, 1);
  }
  block.write(residual_gradient, gradient);
  const Matrix result =
      block[input_gradient] ? block.place_for(input_gradient, rows_.spare(worker, 1)) : Matrix{};
  kernels.norms.normalize_gradient({.rows = block.rows,
                                    .length = length_,
                                    .input = values,
                                    .output_gradient = gradient,
                                    .input_gradient = result,
                                    .weight = parameters.weight,
                                    .centres = centres,
                                    .means = means,
                                    .inverse_deviations = factors,
                                    .weight_sums = sums.floats(),
                                    .bias_sums = sums.from(1, 0).floats()});
  block.write(input_gradient, result);
}

void RowNormGradientCall::run_slice(Index slice, const Worker& worker) const {
  const RowParameters::Floats parameters = parameters_.read(worker);
  const Range blocks = even_part(rows_.blocks(), slices_, slice);
  if (!parameter_gradients_.are_wanted()) {
    for (Index number = blocks.begin; number < blocks.end; ++number) {
      differentiate(rows_.block(number), parameters, {}, worker);
    }
    return;
  }
  constexpr Index chain_rows = 128;
  const Matrix sums = sums_.in(worker.own_scratch());
  double* totals = totals_of(slice, worker);
  std::fill_n(totals, 2 * length_, 0);
  for (Index number = blocks.begin; number < blocks.end;) {
    copy_block(active_kernels(), 2, length_, {}, sums);
    for (Index rows = 0; rows < chain_rows && number < blocks.end; ++number) {
      const TensorBlock block = rows_.block(number);
      differentiate(block, parameters, sums, worker);
      rows += block.rows;
    }
    for (Index which = 0; which < 2; ++which) {
      const float* chain = sums.from(which, 0).floats();
      for (Index i = 0; i < length_; ++i) totals[which * length_ + i] += chain[i];
    }
  }
}

void RowNormGradientCall::add_slices(Range columns, const Worker& worker) const {
  constexpr Index width = 128;
  for (Index first = columns.begin; first < columns.end; first += width) {
    const Index count = smaller(width, columns.end - first);
    double weight_sums[width] = {};
    double bias_sums[width] = {};
    for (Index slice = 0; slice < slices_; ++slice) {
      const double* totals = totals_of(slice, worker) + first;
      for (Index i = 0; i < count; ++i) {
        weight_sums[i] += totals[i];
        bias_sums[i] += totals[length_ + i];
      }
    }
    for (Index i = 0; i < count; ++i) {
      parameter_gradients_.write(first + i, weight_sums[i], bias_sums[i]);
    }
  }
}

void RowNormGradientCall::run(Worker& worker) const {
  worker.phase(slices_, [&](Index slice) { run_slice(slice, worker); });
  if (!parameter_gradients_.are_wanted()) return;
  worker.phase(needs_.workers, [&](Index tile) {
    add_slices(even_part(length_, needs_.workers, tile, /*unit=*/16), worker);
  });
}

}  // namespace treadle
