#include "ops/norm/channel_norm.hpp"

#include <algorithm>
#include <cmath>

#include "base/tensor_matrix.hpp"
#include "ops/bounds.hpp"
#include "ops/epilogue.hpp"
#include "runtime/cpu.hpp"

namespace treadle {

ChannelNormCall::ChannelNormCall(const NormSpec& spec, const NormTensors& tensors, int workers)
    : spec_(spec),
      rounds_mean_(rounds_mean(spec, tensors)),
      has_epilogue_(
          tensors.preactivation.given() ||
          (spec.activation.kind != Activation::Kind::none && !bounds_of(spec.activation).apply)),
      has_outputs_(tensors.output.given() || tensors.preactivation.given()) {
  check_norm(spec, tensors);
  weight_ = as_rows({"weight", tensors.weight});
  bias_ = as_rows({"bias", tensors.bias});
  mean_ = as_rows({"mean", tensors.mean});
  inverse_deviation_ = as_rows({"inverse_deviation", tensors.inverse_deviation});
  running_mean_ = as_rows({"running_mean", tensors.running_mean});
  running_variance_ = as_rows({"running_variance", tensors.running_variance});
  new_running_mean_ = as_rows({"new_running_mean", tensors.new_running_mean});
  new_running_variance_ = as_rows({"new_running_variance", tensors.new_running_variance});
  const Argument list[] = {{"input", tensors.input},
                           {"output", tensors.output},
                           {"residual", tensors.residual},
                           {"preactivation", tensors.preactivation}};
  if (!list[input].has_elements() && !mean_ && !inverse_deviation_ && !running_mean_ &&
      !running_variance_) {
    return;
  }
  channels_ = Channels(spec, list, {tensor_count, buffers, has_epilogue_}, workers);
  const auto elements = static_cast<double>(larger(channels_.group_elements(), 1));
  for (Index part = 0; part < channels_.lines().parts(); ++part) {
    part_shares_[part] = static_cast<double>(channels_.lines().length_of(part)) / elements;
  }
}

void ChannelNormCall::measure(const Lines::Tile& tile, const Worker& worker) const {
  const Lines& lines = channels_.lines();
  const Range pieces = lines.pieces(tile.part);
  if (pieces.size() == 0) return;
  double means[Lines::widest_strip];
  double squares[Lines::widest_strip];
  Index pixels = 0;
  for (Index number = pieces.begin; number < pieces.end; ++number) {
    const TensorBlock piece = lines.piece(tile, number);
    const ChannelBlock block{piece.rows, piece.columns, lines.runs_across(),
                             piece.read(input, lines.spare(worker, 0))};
    active_kernels().norms.measure_channels({block, pixels, means, squares});
    pixels += lines.runs_across() ? piece.rows : piece.columns;
  }
  std::copy_n(means, tile.lines, channels_.sums(worker, tile.part, 0) + tile.first_line);
  std::copy_n(squares, tile.lines, channels_.sums(worker, tile.part, 1) + tile.first_line);
}

ChannelNormCall::Statistics ChannelNormCall::statistics_of(const Channels::Group& group,
                                                           const Worker& worker) const {
  if (spec_.uses_running_statistics) {
    return {element_at(running_mean_, 0, group.number),
            element_at(running_variance_, 0, group.number)};
  }
  if (channels_.group_elements() == 0) return {0, 0};
  // The parts' means are taken from the first one, so that a large mean cancels nothing.
  const double origin = channels_.sums(worker, 0, 0)[group.lines.begin];
  double excess = 0;
  double between = 0;
  double within = 0;
  for (Index part = 0; part < channels_.lines().parts(); ++part) {
    const double* means = channels_.sums(worker, part, 0);
    const double* squares = channels_.sums(worker, part, 1);
    for (Index line = group.lines.begin; line < group.lines.end; ++line) {
      const double gap = means[line] - origin;
      excess += part_shares_[part] * gap;
      between += part_shares_[part] * gap * gap;
      within += squares[line];
    }
  }
  const auto elements = static_cast<double>(channels_.group_elements());
  return {origin + excess, std::max(within / elements + (between - excess * excess), 0.0)};
}

void ChannelNormCall::update_running(Index channel, const Statistics& statistics) const {
  const auto elements = static_cast<double>(channels_.group_elements());
  const bool stays = spec_.uses_running_statistics || elements == 0;
  const auto update = [&](const Matrix& old, const Matrix& updated, double value) {
    if (!updated) return;
    const double before = element_at(old, 0, channel);
    const double share = spec_.momentum;
    set_element(updated, 0, channel, stays ? before : (1 - share) * before + share * value);
  };
  update(running_mean_, new_running_mean_, statistics.mean);
  update(running_variance_, new_running_variance_, statistics.variance * elements / (elements - 1));
}

void ChannelNormCall::settle(const Channels::Group& group, const Worker& worker) const {
  const Statistics statistics = statistics_of(group, worker);
  const auto centre = static_cast<float>(statistics.mean);
  const auto scale = static_cast<float>(1 / std::sqrt(statistics.variance + spec_.epsilon));
  set_element(mean_, group.image, group.number, centre);
  set_element(inverse_deviation_, group.image, group.number, scale);
  if (new_running_mean_ || new_running_variance_) update_running(group.number, statistics);
  const bool is_exact = rounds_mean_ || spec_.uses_running_statistics;
  Index channel = group.first_channel;
  for (Index line = group.lines.begin; line < group.lines.end; ++line, ++channel) {
    const float factor = scale * element_or(weight_, 0, channel, 1);
    const double correction = is_exact ? 0 : (statistics.mean - centre) * factor;
    channels_.coefficients(worker, Channels::centres)[line] = centre;
    channels_.coefficients(worker, Channels::factors)[line] = factor;
    channels_.coefficients(worker, Channels::offsets)[line] =
        static_cast<float>(element_or(bias_, 0, channel, 0) - correction);
  }
}

void ChannelNormCall::normalize(const Lines::Tile& tile, const Worker& worker) const {
  const KernelTable& kernels = active_kernels();
  const Lines& lines = channels_.lines();
  const Matrix spare = lines.spare(worker, 0);
  const Range pieces = lines.pieces(tile.part);
  for (Index number = pieces.begin; number < pieces.end; ++number) {
    const TensorBlock piece = lines.piece(tile, number);
    const Matrix result = has_epilogue_ ? spare : piece.place_for(output, spare);
    kernels.norms.scale_channels(
        {.block = {piece.rows, piece.columns, lines.runs_across(), piece.read(input, spare)},
         .map = channels_.map_of(tile, worker),
         .residual = piece.read(residual, lines.spare(worker, 1)),
         .output = result,
         .bounds = has_epilogue_ ? Bounds{} : bounds_of(spec_.activation)});
    piece.write(preactivation, result);
    if (has_epilogue_ && piece[output]) {
      finish(kernels, {piece.rows, piece.columns, result, {}, {}, piece[output], spec_.activation});
    } else {
      piece.write(output, result);
    }
  }
}

void ChannelNormCall::run(Worker& worker) const {
  channels_.run(worker, [&](const Channels::Share& share) {
    const bool measures = !spec_.uses_running_statistics;
    const auto write = [&](const Lines::Tile& tile) { normalize(tile, worker); };
    if (measures) share.for_each_tile([&](const Lines::Tile& tile) { measure(tile, worker); });
    share.for_each_group([&](const Channels::Group& group) { settle(group, worker); });
    if (has_outputs_) measures ? share.for_each_tile_again(write) : share.for_each_tile(write);
  });
}

}  // namespace treadle
