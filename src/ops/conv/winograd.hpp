// Winograd's convolution: a box of tiles is transformed into planes, each plane is one product, and
// the results are transformed back. Its data is f32 in every math, since bf16 would err by 1e-2.
#pragma once

#include "ops/conv/algorithm.hpp"
#include "ops/conv/tile_grid.hpp"
#include "ops/conv/winograd_tiles.hpp"
#include "ops/product/factors.hpp"

namespace treadle {

/// Each group is panels whose depth is [plane][slice of taps][input].
class WinogradWeights {
 public:
  WinogradWeights(const Correlation& correlation, const WinogradKernels& form);

  Index bytes() const { return correlation_.groups * group_bytes_; }
  void pack(Worker& worker, const Filter& filter, std::byte* data) const;

 private:
  friend class Winograd;

  Panels at(std::byte* data, Index group, Index plane, Index k, Index output) const {
    return panels_.at(data + group * group_bytes_, plane * plane_depth_ + k, output);
  }

  const Correlation& correlation_;
  const WinogradKernels& form_;
  Index depth_;
  Index plane_depth_;  ///< Odd, so that the planes fall into different sets of the cache.
  PanelFormat panels_;
  Index group_bytes_;
};

class Winograd {
 public:
  /// `form` has the weights' planes, or a corner of them.
  Winograd(const WinogradWeights& weights, const WinogradKernels& form, const Extents& extents,
           int workers);

  static double cycles(const Correlation& correlation, const WinogradKernels& form,
                       const Extents& extents, bool packs);

  const WinogradWeights& weights() const { return weights_; }
  Index tiles() const { return grid_.count(); }
  Index worker_bytes() const { return worker_bytes_; }
  void run(Worker& worker, const DataPass& pass) const;

 private:
  void run_tile(const DataPass& pass, const TileGrid::Tile& tile, std::byte* scratch) const;
  /// What is read next, if the outputs before that channel are the last to need this input.
  Stretch upcoming_input(const DataPass& pass, const TileGrid::Tile& tile,
                         Index next_channel) const;
  void multiply(const Planes& inputs, Index tiles, std::byte* weights, Index group, Range outputs,
                const Planes& products, const Stretch& written, const Stretch& upcoming) const;

  const WinogradWeights& weights_;
  const Correlation& correlation_;
  WinogradTiles tiles_;
  Extents extents_;
  TileGrid grid_;
  Index inputs_offset_;
  Index products_offset_;
  Index reading_offset_;
  Index sums_offset_;
  Index worker_bytes_;
};

}  // namespace treadle
