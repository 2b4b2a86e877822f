#include "ops/norm/group_norm.hpp"

#include <algorithm>
#include <cmath>

#include "base/tensor_matrix.hpp"
#include "runtime/cpu.hpp"

namespace treadle {
namespace {

/// Sums of squares are kept about their own means, where a large mean cancels nothing.
struct Moments {
  double count;
  double mean;
  double squares;

  void include(const Moments& other) {
    const double share = other.count / (count + other.count);
    const double gap = other.mean - mean;
    squares += other.squares + gap * share * count * gap;
    mean += gap * share;
    count += other.count;
  }
};

/// One for each part and line. They come first in the shared scratch.
Moments* moments_in(std::byte* shared) { return reinterpret_cast<Moments*>(shared); }

float element_or(const Matrix& row, Index column, float otherwise) {
  return row ? element_at(row, 0, column) : otherwise;
}

}  // namespace

GroupNormCall::GroupNormCall(const GroupNormSpec& spec, const ConstTensorView& input,
                             const ConstTensorView& weight, const ConstTensorView& bias,
                             const TensorView& output, int workers)
    : spec_(&spec) {
  const Argument from("input", input);
  const Argument to("output", output);
  check_size("groups", spec.groups, 1);
  check_tensor(from, 2);
  check_tensor(to, input.shape);
  channels_ = input.shape[1];
  if (channels_ % spec.groups != 0) {
    fail("input has shape ", input.shape, ", expected channels that divide into ", spec.groups,
         " groups");
  }
  check_optional({"weight", weight}, {channels_});
  check_optional({"bias", bias}, {channels_});
  if (checked_elements("input", input.shape) == 0) return;
  weight_ = as_rows({"weight", weight});
  bias_ = as_rows({"bias", bias});

  SharedAxes batch;
  batch.add(shared_axis(from, to, 0));
  SharedAxes pixels;
  for (int axis = 2; axis < input.shape.rank(); ++axis) pixels.add(shared_axis(from, to, axis));
  lines_ = Lines(from, to, shared_axis(from, to, 1), batch, pixels, workers);
  Layout layout;
  layout.add(lines_.parts() * lines_.count() * Index{sizeof(Moments)});
  coefficients_ = Buffers(layout, 3, 1, lines_.count());
  needs_ = lines_.needs();
  needs_.shared_bytes = layout.bytes();
}

void GroupNormCall::measure(const Lines::Tile& tile, const Worker& worker) const {
  Moments* moments =
      moments_in(worker.shared_scratch()) + tile.part * lines_.count() + tile.first_line;
  std::fill_n(moments, tile.lines, Moments{});
  const Range pieces = lines_.pieces(tile);
  for (Index number = pieces.begin; number < pieces.end; ++number) {
    const LineBlock block = lines_.read(tile, lines_.piece(tile, number), worker.own_scratch());
    const auto count = static_cast<double>(block.length);
    const double share = 1 / count;
    float centres[Lines::widest_block];
    float sums[Lines::widest_block];
    float squares[Lines::widest_block];
    active_kernels().norms.sum_lines({block, centres});
    for (Index line = 0; line < tile.lines; ++line) centres[line] *= static_cast<float>(share);
    active_kernels().norms.sum_lines({block, sums, centres, squares});
    for (Index line = 0; line < tile.lines; ++line) {
      const double excess = sums[line] * share;
      moments[line].include({count, centres[line] + excess, squares[line] - excess * sums[line]});
    }
  }
}

/// Groups are numbered through the whole batch.
void GroupNormCall::settle(Index group, std::byte* shared) const {
  const Index width = channels_ / spec_->groups;
  const Range lines{group * width, (group + 1) * width};
  Moments whole{};
  for (Index part = 0; part < lines_.parts(); ++part) {
    const Moments* moments = moments_in(shared) + part * lines_.count();
    for (Index line = lines.begin; line < lines.end; ++line) whole.include(moments[line]);
  }
  const double scale = 1 / std::sqrt(std::max(whole.squares / whole.count, 0.0) + spec_->epsilon);
  const auto centre = static_cast<float>(whole.mean);
  Index channel = lines.begin % channels_;
  for (Index line = lines.begin; line < lines.end; ++line, ++channel) {
    const double factor = scale * element_or(weight_, channel, 1);
    const double offset = element_or(bias_, channel, 0) - (whole.mean - centre) * factor;
    coefficients_.in(shared, 0).floats()[line] = centre;
    coefficients_.in(shared, 1).floats()[line] = static_cast<float>(factor);
    coefficients_.in(shared, 2).floats()[line] = static_cast<float>(offset);
  }
}

void GroupNormCall::normalize(const Lines::Tile& tile, const Worker& worker) const {
  const auto coefficients = [&](Index which) {
    return coefficients_.in(worker.shared_scratch(), which).floats() + tile.first_line;
  };
  const Range pieces = lines_.pieces(tile);
  for (Index number = pieces.begin; number < pieces.end; ++number) {
    const Lines::Piece piece = lines_.piece(tile, number);
    const Matrix output = lines_.place_for(piece.output, worker.own_scratch());
    active_kernels().norms.scale_lines({.block = lines_.read(tile, piece, worker.own_scratch()),
                                        .output = output,
                                        .factors = coefficients(1),
                                        .centres = coefficients(0),
                                        .offsets = coefficients(2)});
    lines_.copy(tile.lines, piece.length, output, piece.output);
  }
}

void GroupNormCall::run(Worker& worker) const {
  if (lines_.tiles() == 0) return;
  worker.phase(lines_.tiles(), [&](Index tile) { measure(lines_.tile(tile), worker); });
  const Index groups = lines_.count() / channels_ * spec_->groups;
  worker.phase(needs_.workers, [&](Index tile) {
    const Range part = even_part(groups, needs_.workers, tile);
    for (Index group = part.begin; group < part.end; ++group) {
      settle(group, worker.shared_scratch());
    }
  });
  worker.phase(lines_.tiles(), [&](Index tile) { normalize(lines_.tile(tile), worker); });
}

}  // namespace treadle
