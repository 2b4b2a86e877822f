// Direct convolution: the contraction kernel with a row for each pixel and a term for each tap.
// Taps that fall on padding are left out. It has two special cases: a 1x1 kernel on evenly spaced
// pixels is a plain product, and a first layer of up to four channels takes a whole line of taps as
// one term.
#pragma once

#include <optional>

#include "ops/conv/algorithm.hpp"
#include "ops/conv/patch.hpp"
#include "ops/conv/tile_grid.hpp"
#include "ops/product/product.hpp"

namespace treadle {

/// Each group is panels whose depth is [chunk of inputs][tap][input of the chunk].
class DirectWeights {
 public:
  explicit DirectWeights(const Correlation& correlation);

  Index bytes() const { return correlation_.groups * group_bytes_; }
  void pack(Worker& worker, const Filter& filter, std::byte* data) const;

  const Correlation& correlation() const { return correlation_; }
  const ContractionKernel& kernel() const { return *row_kernel_; }
  bool is_first_layer() const { return first_layer_; }
  /// Of a copy of one chunk of the input.
  Patch::Format patch_format() const;

  Range chunk_at(Index input) const {
    const Index first = round_down(input, chunk_);
    return {first, smaller(first + chunk_, correlation_.inputs)};
  }
  /// The depth of one tap of a chunk.
  Index tap_depth(Range chunk) const { return round_up(chunk.size(), row_kernel_->b.group); }
  PackedMatrix at(std::byte* data, Index group, Range chunk, Index output) const {
    return panels_.placed_at(data + group * group_bytes_)
        .from(chunk.begin * correlation_.taps(), output);
  }

 private:
  friend class Direct;

  const Correlation& correlation_;
  bool first_layer_;
  const ContractionKernel* row_kernel_;
  Index chunk_;
  PackedMatrix panels_;
  Index group_bytes_;
};

class Direct {
 public:
  Direct(const DirectWeights& weights, const Extents& extents, int workers);

  static double cycles(const DirectWeights& weights, const Extents& extents, bool packs);

  /// The pass as a plain product, if it is one. With a filter, on its plain weights.
  /// The addresses of the bias and of packed weights are left to be filled in.
  static std::optional<Product> as_product(const DirectWeights& weights, const Extents& extents,
                                           const DataPass& pass, const Filter* plain);
  static bool is_pointwise(const Correlation& correlation, const Extents& extents);

  Index tiles() const { return grid_.count(); }
  Index worker_bytes() const { return worker_bytes_; }
  void run(Worker& worker, const DataPass& pass) const;

 private:
  class Tile;

  Direct(const DirectWeights& weights, const Extents& extents, const Boxes& boxes, int workers);

  const DirectWeights& weights_;
  const Correlation& correlation_;
  Extents extents_;
  Patch::Format format_;
  Index bundle_;  ///< The most groups in a tile.
  TileGrid grid_;
  bool streams_images_;  ///< They come from afar, and are prefetched.
  Index patch_offset_;
  Index sums_offset_;
  Index places_offset_;
  Index regions_offset_;
  Index worker_bytes_;
};

}  // namespace treadle
