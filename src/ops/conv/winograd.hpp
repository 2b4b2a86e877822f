// Winograd's convolution: a box of tiles is transformed into planes, each plane is one product, and
// the results are transformed back. Its data is f32 in every math, since bf16 would err by 1e-2.
// Tiles that trip the guard take the fallback instead.
#pragma once

#include <atomic>

#include "ops/conv/algorithm.hpp"
#include "ops/conv/tile_grid.hpp"
#include "ops/conv/winograd_fallback.hpp"
#include "ops/conv/winograd_tiles.hpp"
#include "ops/product/packed_matrix.hpp"

namespace treadle {

/// Each group is panels whose depth is [plane][slice of taps][input].
class WinogradWeights {
 public:
  WinogradWeights(const Correlation& correlation, const WinogradKernels& form);

  Index bytes() const { return correlation_.groups * group_bytes_; }
  /// Sets `is_refused` and gives up, if the guard finds fault with the filter.
  void pack(Worker& worker, const Filter& filter, std::byte* data,
            std::atomic_ref<bool> is_refused) const;

 private:
  friend class Winograd;

  Panels at(std::byte* data, Index group, Index plane, Index k, Index output) const {
    return panels_.placed_at(data + group * group_bytes_)
        .from(plane * plane_depth_ + k, output)
        .panels();
  }

  const Correlation& correlation_;
  const WinogradKernels& form_;
  Index depth_;
  Index plane_depth_;  ///< Odd, so that the planes fall into different sets of the cache.
  PackedMatrix panels_;
  Index group_bytes_;
};

class Winograd {
 public:
  /// `form` has the weights' planes, or a corner of them. `plain` is null on packed weights.
  Winograd(const WinogradWeights& weights, const WinogradKernels& form, const DirectWeights& direct,
           const Filter* plain, const Extents& extents, int workers);

  static double cycles(const Correlation& correlation, const WinogradKernels& form,
                       const Extents& extents, bool packs);

  const WinogradWeights& weights() const { return weights_; }
  Index tiles() const { return grid_.count(); }
  Index worker_bytes() const { return worker_bytes_; }
  void run(Worker& worker, const DataPass& pass) const;
  /// How many tiles have tripped the guard, over all groups.
  Index tripped() const { return tripped_.load(std::memory_order_relaxed); }

 private:
  void run_tile(const Worker& worker, const DataPass& pass, const TileGrid::Tile& tile) const;
  /// Transforms what a box reads of these groups, and writes the tripped tiles of each.
  void read(const DataPass& pass, const Box& box, Range groups, const Planes& inputs,
            TileSet* tripped, std::byte* scratch) const;
  /// What is read next, if the outputs before that channel are the last to need this input.
  PrefetchRange upcoming_input(const DataPass& pass, const TileGrid::Tile& tile,
                               Index next_channel) const;
  void multiply(const Planes& inputs, Index tiles, const TileSet& skipped, std::byte* weights,
                Index group, Range outputs, const Planes& products, const PrefetchRange& written,
                const PrefetchRange& upcoming) const;

  const WinogradWeights& weights_;
  const Correlation& correlation_;
  FallbackWeights fallback_weights_;
  WinogradTiles tiles_;
  Extents extents_;
  TileGrid grid_;
  Index inputs_offset_;
  Index products_offset_;
  Index magnitudes_offset_;
  Index sums_offset_;
  Index worker_bytes_;
  mutable std::atomic<Index> tripped_ = 0;
};

}  // namespace treadle
