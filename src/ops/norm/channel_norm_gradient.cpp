#include "ops/norm/channel_norm_gradient.hpp"

#include <algorithm>
#include <limits>

#include "base/tensor_matrix.hpp"
#include "ops/bounds.hpp"
#include "runtime/cpu.hpp"

namespace treadle {

ChannelNormGradientCall::ChannelNormGradientCall(const NormSpec& spec, const NormGradients& tensors,
                                                 int workers)
    : spec_(spec),
      bounds_(bounds_of(spec.activation)),
      is_smooth_(spec.activation.kind != Activation::Kind::none && !bounds_.apply),
      has_input_gradient_(tensors.input_gradient.given()) {
  check_norm(spec, tensors);
  // ReLU passes the gradient even at infinity, and nothing is at or beyond NaN.
  if (spec.activation.kind == Activation::Kind::relu) {
    bounds_.max = std::numeric_limits<float>::quiet_NaN();
  }
  weight_ = as_rows({"weight", tensors.weight});
  bias_ = as_rows({"bias", tensors.bias});
  mean_ = as_rows({"mean", tensors.mean});
  inverse_deviation_ = as_rows({"inverse_deviation", tensors.inverse_deviation});
  parameter_gradients_ = ParameterGradients(tensors);
  const Argument list[] = {{"input", tensors.input},
                           {"output_gradient", tensors.output_gradient},
                           {"input_gradient", tensors.input_gradient},
                           {"preactivation", tensors.preactivation},
                           {"residual_gradient", tensors.residual_gradient}};
  channels_ = Channels(spec, list, {tensor_count, buffers, is_smooth_}, workers);
  has_sums_ = !spec.uses_running_statistics || parameter_gradients_.are_wanted() ||
              list[residual_gradient].given;

  // A copy of g spares the second pass the activation, unless it would be rounded.
  const auto holds_g = [&](const Argument& tensor) {
    return tensor.given && (tensor.type == DataType::f32 ||
                            (!is_smooth_ && tensor.type == tensors.output_gradient.type));
  };
  if (is_smooth_ && !list[residual_gradient].given && holds_g(list[input_gradient])) {
    copy_ = input_gradient;
  }
  reads_copy_ = has_sums_ && holds_g(list[copy_]);
}

void ChannelNormGradientCall::prepare(const Channels::Group& group, const Worker& worker) const {
  const float centre = element_at(mean_, group.image, group.number);
  const float scale = element_at(inverse_deviation_, group.image, group.number);
  Index channel = group.first_channel;
  for (Index line = group.lines.begin; line < group.lines.end; ++line, ++channel) {
    channels_.coefficients(worker, Channels::centres)[line] = centre;
    channels_.coefficients(worker, Channels::factors)[line] =
        scale * element_or(weight_, 0, channel, 1);
    channels_.coefficients(worker, Channels::offsets)[line] = element_or(bias_, 0, channel, 0);
  }
}

ChannelGradient ChannelNormGradientCall::gradient_in(const TensorBlock& piece,
                                                     const ChannelMap& map, bool is_copied,
                                                     const Worker& worker) const {
  const Lines& lines = channels_.lines();
  const ChannelBlock block{piece.rows, piece.columns, lines.runs_across(),
                           piece.read(input, lines.spare(worker, 0))};
  const Matrix spare = lines.spare(worker, 1);
  const Matrix gradient = piece.read(is_copied ? copy_ : output_gradient, spare);
  if (is_copied || spec_.activation.kind == Activation::Kind::none) return {block, map, gradient};
  Matrix before = piece.read(preactivation, lines.spare(worker, 2));
  if (!is_smooth_) return {block, map, gradient, bounds_, before};
  if (!before) {
    before = lines.spare(worker, 2);
    active_kernels().norms.scale_channels({block, map, {}, before});
  }
  active_kernels().activation_gradient(
      {piece.rows, piece.columns, gradient, before, spare, spec_.activation});
  return {block, map, spare};
}

void ChannelNormGradientCall::add_up(const Lines::Tile& tile, const Worker& worker) const {
  const Lines& lines = channels_.lines();
  const ChannelMap map = channels_.map_of(tile, worker);
  double sums[Lines::widest_strip];
  double products[Lines::widest_strip];
  std::fill_n(sums, tile.lines, 0);
  std::fill_n(products, tile.lines, 0);
  const Range pieces = lines.pieces(tile.part);
  for (Index number = pieces.begin; number < pieces.end; ++number) {
    const TensorBlock piece = lines.piece(tile, number);
    const Matrix copy = piece[copy_] ? piece.place_for(copy_, lines.spare(worker, 1)) : Matrix{};
    active_kernels().norms.add_channel_gradients(
        {gradient_in(piece, map, false, worker), sums, products, copy});
    piece.write(copy_, copy);
  }
  std::copy_n(sums, tile.lines, channels_.sums(worker, tile.part, 0) + tile.first_line);
  std::copy_n(products, tile.lines, channels_.sums(worker, tile.part, 1) + tile.first_line);
}

/// Leaves each line's share of the bias's and the weight's gradients in the first part's sums.
void ChannelNormGradientCall::settle(const Channels::Group& group, const Worker& worker) const {
  const double scale = element_at(inverse_deviation_, group.image, group.number);
  double shift = 0;
  double slope = 0;
  for (Index line = group.lines.begin; line < group.lines.end; ++line) {
    double sum = 0;
    double product = 0;
    for (Index part = 0; part < channels_.lines().parts(); ++part) {
      sum += channels_.sums(worker, part, 0)[line];
      product += channels_.sums(worker, part, 1)[line];
    }
    channels_.sums(worker, 0, 0)[line] = sum;
    channels_.sums(worker, 0, 1)[line] = product * scale;
    const double factor = channels_.coefficients(worker, Channels::factors)[line];
    shift -= factor * sum;
    slope -= factor * product * scale * scale;
  }
  const double share = 1 / static_cast<double>(larger(channels_.group_elements(), 1));
  for (Index line = group.lines.begin; line < group.lines.end; ++line) {
    channels_.coefficients(worker, Channels::slopes)[line] = static_cast<float>(slope * share);
    channels_.coefficients(worker, Channels::shifts)[line] = static_cast<float>(shift * share);
  }
}

void ChannelNormGradientCall::differentiate(const Lines::Tile& tile, const Worker& worker) const {
  const Lines& lines = channels_.lines();
  const ChannelMap map = channels_.map_of(tile, worker);
  const auto through_statistics = [&](Channels::Coefficient which) -> const float* {
    if (spec_.uses_running_statistics) return nullptr;
    return channels_.coefficients(worker, which) + tile.first_line;
  };
  const Range pieces = lines.pieces(tile.part);
  for (Index number = pieces.begin; number < pieces.end; ++number) {
    const TensorBlock piece = lines.piece(tile, number);
    const Matrix result = piece.place_for(input_gradient, lines.spare(worker, 1));
    active_kernels().norms.channel_input_gradient({gradient_in(piece, map, reads_copy_, worker),
                                                   through_statistics(Channels::slopes),
                                                   through_statistics(Channels::shifts), result});
    piece.write(input_gradient, result);
  }
}

void ChannelNormGradientCall::add_images(Range channels, const Worker& worker) const {
  for (Index channel = channels.begin; channel < channels.end; ++channel) {
    double weight_sum = 0;
    double bias_sum = 0;
    for (Index image = 0; image < channels_.images(); ++image) {
      const Index line = image * channels_.count() + channel;
      bias_sum += channels_.sums(worker, 0, 0)[line];
      weight_sum += channels_.sums(worker, 0, 1)[line];
    }
    parameter_gradients_.write(channel, weight_sum, bias_sum);
  }
}

void ChannelNormGradientCall::run(Worker& worker) const {
  channels_.run(worker, [&](const Channels::Share& share) {
    share.for_each_group([&](const Channels::Group& group) { prepare(group, worker); });
    if (has_sums_) {
      share.for_each_tile([&](const Lines::Tile& tile) { add_up(tile, worker); });
      share.for_each_group([&](const Channels::Group& group) { settle(group, worker); });
    }
    if (has_input_gradient_) {
      share.for_each_tile_again([&](const Lines::Tile& tile) { differentiate(tile, worker); });
    }
  });
  if (!parameter_gradients_.are_wanted()) return;
  const int tiles = needs().workers;
  worker.phase(tiles, [&](Index tile) {
    add_images(even_part(channels_.count(), tiles, tile, /*unit=*/16), worker);
  });
}

}  // namespace treadle
