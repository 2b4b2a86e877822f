// Convolution in int8. A tile copies the windows of its outputs into rows, and multiplies those as
// a Linear does. Bytes make that copy cheap, and it supplies padding, which is the zero point.
#pragma once

#include <optional>

#include "ops/conv/algorithm.hpp"
#include "ops/conv/integer_weights.hpp"
#include "ops/conv/quantized_images.hpp"
#include "ops/conv/tile_grid.hpp"

namespace treadle {

class IntegerConv {
 public:
  /// It leaves the shared scratch before `offset` alone.
  IntegerConv(const IntegerWeights& weights, const Extents& extents, int workers, Index offset);

  Index tiles() const { return grid_.count(); }
  const TeamNeeds& needs() const { return needs_; }
  void run(Worker& worker, const DataPass& pass) const;

 private:
  void run_phase(const Worker& worker, const DataPass& pass, const TileGrid::Tile& tile,
                 const Box& box, const Windows& windows) const;
  /// A row for each output of the phase.
  Matrix gather_rows(const Worker& worker, Index block, const Windows& windows) const;
  Matrix copy_float_rows(const Worker& worker, const Source& input, const Windows& windows) const;

  const IntegerWeights& weights_;
  const Correlation& correlation_;
  Extents extents_;
  DataType a_type_;
  std::optional<QuantizedImages> images_;  ///< None if each pixel is rounded by itself.
  Index images_at_once_;
  TileGrid grid_;
  Index rows_offset_;
  Index sums_offset_;
  TeamNeeds needs_;
};

}  // namespace treadle
