#include "ops/conv/tile_grid.hpp"

#include "runtime/team.hpp"

namespace treadle {

TileGrid::TileGrid(const Boxes& boxes, Index groups, const ChannelBlocks& channels, int workers,
                   Index least_cells, int lanes)
    : boxes_(boxes), groups_(groups), channels_(channels) {
  channels_.share(boxes_.count() * groups, workers);
  if (count() == 0 || keeps_busy(count(), workers)) return;

  // Whole lines, if there are enough of them.
  Coordinates cells = boxes_.at(0).size;
  for (int axis = 0; axis < pixel_axes; ++axis)
    cells[axis] = ceil_div(cells[axis], boxes_.unit()[axis]);
  for (int axis = pixel_axes - 2; axis >= 0; --axis) {
    if (cells[axis] >= 4 || cells[axis] >= cells[share_axis_]) share_axis_ = axis;
  }
  const Index most = smaller(cells[share_axis_], volume(cells) / least_cells);
  // A count that divides the lines evenly, or nearly.
  for (Index wanted = 2; wanted <= most && !keeps_busy(count(), workers); ++wanted) {
    shares_ = ceil_div(cells[share_axis_], ceil_div(cells[share_axis_], wanted));
  }
  while (count() < workers && !keeps_busy(count(), workers) && channels_.narrow(lanes)) {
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
