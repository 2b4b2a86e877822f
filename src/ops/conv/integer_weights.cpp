#include "ops/conv/integer_weights.hpp"

#include <cstring>

#include "ops/copy_block.hpp"

namespace treadle {
namespace {

/// Whole vectors on every ISA.
constexpr Index packed_columns = 16;

Index taps_of(const Windows& windows) { return volume(each(windows, &Window::taps)); }

}  // namespace

IntegerWeights::IntegerWeights(const Correlation& correlation)
    : correlation_(correlation),
      block_groups_(smaller(correlation.groups, larger(1, correlation.kernels->lanes /
                                                              larger(1, correlation.outputs)))),
      first_windows_(correlation.windows({{}, {1, 1, 1, 1}})) {
  for (int axis = 0; correlation.scatters && axis < pixel_axes; ++axis) {
    phases_[axis] = smaller(-first_windows_[axis].tap_step, correlation.kernel[axis]);
  }
  for (Index phase = 0; phase < phase_count() + (correlation.scatters ? 1 : 0); ++phase) {
    phase_offsets_.push_back(block_bytes_);
    block_bytes_ += layer_for(phase_windows(phase)).bytes();
  }
}

Windows IntegerWeights::phase_windows(Index phase) const {
  if (phase == phase_count()) return {};
  Windows windows = first_windows_;
  for (int axis = pixel_axes - 1; correlation_.scatters && axis >= 0; --axis) {
    Window& window = windows[axis];
    window.tap = correlation_.kernel[axis] - 1 - phase % phases_[axis];
    window.taps = window.tap / -window.tap_step + 1;
    phase /= phases_[axis];
  }
  return windows;
}

Index IntegerWeights::phase_of(const Windows& windows) const {
  if (taps_of(windows) == 0) return phase_count();
  Index phase = 0;
  for (int axis = 0; correlation_.scatters && axis < pixel_axes; ++axis) {
    phase = phase * phases_[axis] + correlation_.kernel[axis] - 1 - windows[axis].tap;
  }
  return phase;
}

PackedLayer IntegerWeights::layer_for(const Windows& windows) const {
  return {*correlation_.kernels, correlation_.encoding, taps_of(windows) * block_inputs(),
          block_outputs()};
}

Product IntegerWeights::product(std::byte* data, Index block, const Windows& windows) const {
  Product product =
      layer_for(windows).product(data + block * block_bytes_ + phase_offsets_[phase_of(windows)]);
  product.columns = groups_in(block) * correlation_.outputs;
  return product;
}

Index IntegerWeights::pack_scratch_bytes() const {
  const Index row_bytes = spread_stride(taps_of(phase_windows(0)) * block_inputs()) * 4;
  return packed_columns * row_bytes + deepest_layer().pack_scratch_bytes();
}

void IntegerWeights::pack(Worker& worker, const Filter& filter, const Matrix& bias,
                          const GivenScales& given, std::byte* data) const {
  const Index parts = ceil_div(block_outputs(), packed_columns);
  const DataType type = is_from_host(correlation_.encoding) ? DataType::s8 : DataType::f32;
  worker.phase(blocks() * parts, [&](Index tile) {
    const Index block = tile / parts;
    const Index first = tile % parts * packed_columns;
    const Range columns{first,
                        smaller(first + packed_columns, groups_in(block) * correlation_.outputs)};
    const Index channel = block * block_outputs() + first;
    for (Index phase = 0; phase < std::ssize(phase_offsets_); ++phase) {
      const Windows windows = phase_windows(phase);
      const Matrix rows{worker.own_scratch(), type,
                        spread_stride(taps_of(windows) * block_inputs(), type)};
      gather_columns(filter, block, columns, windows, given.from(channel), rows);
      layer_for(windows).pack_columns(data + block * block_bytes_ + phase_offsets_[phase], first,
                                      columns.size(), rows.transposed(), bias.from(0, channel),
                                      given.from(channel), rows.at(packed_columns, 0));
    }
  });
}

void IntegerWeights::gather_columns(const Filter& filter, Index block, Range columns,
                                    const Windows& windows, const GivenScales& given,
                                    const Matrix& rows) const {
  const Correlation& c = correlation_;
  for (Index row = 0; block_groups_ > 1 && row < columns.size(); ++row) {
    const std::byte zero = given.zero_points ? *given.zero_points.at(0, row) : std::byte{};
    std::memset(rows.at(row, 0), static_cast<int>(zero), rows.row_bytes());
  }
  for (Index column = columns.begin; column < columns.end;) {
    const Index group = column / c.outputs;
    const Index count = smaller(columns.end, (group + 1) * c.outputs) - column;
    const Image weights = filter.at(block * block_groups_ + group, 0, column % c.outputs);
    Index k = group * c.inputs;
    for_each_position(each(windows, &Window::taps), [&](Coordinates tap) {
      for (int axis = 1; axis < pixel_axes; ++axis) {
        tap[axis] = windows[axis].tap + tap[axis] * windows[axis].tap_step;
      }
      copy_block(*c.kernels, count, c.inputs,
                 {weights.from(tap).data, weights.type, weights.channel_stride, weights.stride[0]},
                 rows.from(column - columns.begin, k));
      k += block_inputs();
    });
    column += count;
  }
}

}  // namespace treadle
