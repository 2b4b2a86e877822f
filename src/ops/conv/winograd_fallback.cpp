#include "ops/conv/winograd_fallback.hpp"

#include "runtime/spin.hpp"

namespace treadle {
namespace {

/// The smallest box around the tripped tiles, from the corner of theirs.
Box bounds_of(const Fallback& work) {
  Box bounds{work.box.size, {}};
  Coordinates end{};
  work.tiles.for_each(work.box.size, [&](Index number, const Box& tile) {
    for (int axis = 0; work.tripped[number] && axis < pixel_axes; ++axis) {
      bounds.corner[axis] = smaller(bounds.corner[axis], tile.corner[axis]);
      end[axis] = larger(end[axis], tile.corner[axis] + tile.size[axis]);
      bounds.size[axis] = end[axis] - bounds.corner[axis];
    }
  });
  return bounds;
}

/// Writes a place for each pixel of the tripped tiles, and returns their count. The patch starts at
/// `corner`.
Index write_places(const Fallback& work, const Patch& patch, const Coordinates& corner,
                   RowPlace* places) {
  const Index skipped = patch.output_bytes(corner);
  Index count = 0;
  work.tiles.for_each(work.box.size, [&](Index number, const Box& tile) {
    if (!work.tripped[number]) return;
    const RowPlace first{patch.output_bytes(tile.corner) - skipped, work.sums.offset(tile.corner)};
    for_each_position(tile.size, [&](const Coordinates& at) {
      places[count++] = {first.a + patch.output_bytes(at), first.sums + work.sums.offset(at)};
    });
  });
  return count;
}

Index places_bytes(const Coordinates& size) {
  return round_up(volume(size) * Index{sizeof(RowPlace)}, cache_line_bytes);
}

}  // namespace

void FallbackWeights::pack_once(const Worker& worker, std::byte* data) const {
  const auto is_packed = [&] { return state_.load(std::memory_order_acquire) == State::packed; };
  if (is_packed()) return;
  if (State seen = State::plain; state_.compare_exchange_strong(seen, State::packing)) {
    Worker alone = worker.alone();
    format_.pack(alone, *plain_, data);
    state_.store(State::packed, std::memory_order_release);
  }
  wait_until(is_packed);
}

Index Fallback::scratch_bytes(const DirectWeights& format, const Coordinates& size) {
  const Correlation& c = format.correlation();
  const Patch::Format copy = format.patch_format();
  const Index pixels = volume(Patch::copy_size(c.largest_windows(size)));
  return larger(FilterPieces(c).scratch_bytes(), places_bytes(size) + pixels * copy.pixel_bytes());
}

void Fallback::run(const Worker& worker) const {
  weights.pack_once(worker, pass.fallback_weights);
  const DirectWeights& format = weights.format();
  const Correlation& c = format.correlation();
  const ContractionKernel& kernel = format.kernel();
  const Box bounds = bounds_of(*this);
  const Windows windows = c.windows(bounds.moved_by(box.corner));
  auto* places = reinterpret_cast<RowPlace*>(worker.own_scratch());
  Index rows = 0;
  for (Range chunk{}; chunk.end < c.inputs;) {
    chunk = format.chunk_at(chunk.end);
    Patch::Format copy = format.patch_format();
    copy.written_channels = copy.stage.padded_depth(chunk.size());
    const Patch patch =
        Patch::copy(*c.kernels, pass.input.from({}, group * c.inputs + chunk.begin), input_size,
                    chunk.size(), windows, copy, worker.own_scratch() + places_bytes(box.size));
    if (chunk.begin == 0) rows = write_places(*this, patch, bounds.corner, places);
    const Panels b = format.at(pass.fallback_weights, group, chunk, outputs.begin).panels();
    const Index tap_bytes = format.tap_depth(chunk) / kernel.b.group * b.group_bytes;
    // A slice of taps at a time keeps each chain of additions as short as the direct algorithm's.
    for (Index slice = 0; slice < c.kernel[1]; ++slice) {
      Term terms[WinogradTiles::most_points];
      Index term_count = 0;
      for_each_position({1, 1, c.kernel[2], c.kernel[3]}, [&](Coordinates tap) {
        tap[1] = slice;
        terms[term_count++] = {patch.tap_bytes(tap), c.tap_number(windows, tap) * tap_bytes};
      });
      kernel.contract({.rows = rows,
                       .columns = outputs.size(),
                       .depth = chunk.size(),
                       .a = copy.stage.placed_rows(patch.image.data),
                       .b = b,
                       .sums = sums.floats(),
                       .bias = pass.bias + group * c.outputs + outputs.begin,
                       .accumulate = chunk.begin > 0 || slice > 0,
                       .places = places,
                       .terms = terms,
                       .term_count = term_count});
    }
  }
}

}  // namespace treadle
