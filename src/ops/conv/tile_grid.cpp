#include "ops/conv/tile_grid.hpp"

#include "runtime/team.hpp"

namespace treadle {
namespace {

/// Cutting boxes and blocks further costs little, so it goes on until workers are idle this seldom.
constexpr Index idle_percent = 10;

}  // namespace

TileGrid::TileGrid(const Boxes& boxes, Index groups, const ChannelBlocks& channels, int workers,
                   Index least_cells, int lanes, bool has_light_weights)
    : boxes_(boxes), groups_(groups), channels_(channels) {
  if (count() == 0 || workers == 1) return;
  if (has_light_weights) share_boxes(1, workers, least_cells);
  if (!keeps_busy(count(), workers, idle_percent))
    channels_.share(boxes_.count() * shares_ * groups, workers);
  share_boxes(groups * channels_.count(), workers, least_cells);
  while (count() < workers && !keeps_busy(count(), workers) && channels_.narrow(lanes)) {
  }
}

void TileGrid::share_boxes(Index tiles_per_share, int workers, Index least_cells) {
  const auto is_done = [&] {
    return keeps_busy(boxes_.count() * shares_ * tiles_per_share, workers, idle_percent);
  };
  if (is_done()) return;
  // Whole lines, if there are enough of them.
  Coordinates cells = boxes_.at(0).size;
  for (int axis = 0; axis < pixel_axes; ++axis)
    cells[axis] = ceil_div(cells[axis], boxes_.unit()[axis]);
  share_axis_ = pixel_axes - 1;
  for (int axis = pixel_axes - 2; axis >= 0; --axis) {
    if (cells[axis] >= 4 || cells[axis] >= cells[share_axis_]) share_axis_ = axis;
  }
  const Index most = smaller(cells[share_axis_], volume(cells) / least_cells);
  // A count that divides the lines evenly, or nearly.
  for (Index wanted = shares_ + 1; wanted <= most && !is_done(); ++wanted) {
    shares_ = ceil_div(cells[share_axis_], ceil_div(cells[share_axis_], wanted));
  }
}

TileGrid::Tile TileGrid::at(Index index) const {
  const Index blocks = channels_.count();
  const Index share = index / blocks / groups_;
  const Box box = boxes_.at(share / shares_);
  Tile tile{
      share / shares_, box, {{}, box.size}, index / blocks % groups_, channels_.at(index % blocks)};
  const Range part =
      even_part(box.size[share_axis_], shares_, share % shares_, boxes_.unit()[share_axis_]);
  tile.share.corner[share_axis_] = part.begin;
  tile.share.size[share_axis_] = part.size();
  return tile;
}

}  // namespace treadle
