// A correlation into few channels: the input gradient of a first layer, or the last layer of a
// decoder. A vector of outputs would be mostly empty, so the columns of the contraction are a whole
// line of taps, which each input adds to a run of output pixels.
#pragma once

#include "ops/conv/algorithm.hpp"
#include "ops/conv/patch.hpp"
#include "ops/product/packed_matrix.hpp"

namespace treadle {

/// Panels of [line of taps][input] by [tap of the line][output].
class FewOutputsWeights {
 public:
  explicit FewOutputsWeights(const Correlation& correlation);

  static bool applies(const Correlation& correlation);

  Index bytes() const { return round_up(panels_.bytes(), cache_line_bytes); }
  void pack(Worker& worker, const Filter& filter, std::byte* data) const;

 private:
  friend class FewOutputs;

  const Correlation& correlation_;
  PackedMatrix panels_;
};

class FewOutputs {
 public:
  FewOutputs(const FewOutputsWeights& weights, const Extents& extents);

  Index tiles() const { return boxes_.count(); }
  Index worker_bytes() const { return worker_bytes_; }
  void run(Worker& worker, const DataPass& pass) const;

 private:
  void run_box(const DataPass& pass, const Box& box, std::byte* scratch) const;
  Index input_width() const;
  Index padded_width() const;

  const FewOutputsWeights& weights_;
  const Correlation& correlation_;
  Extents extents_;
  Boxes boxes_;
  Index patch_offset_;
  Index sums_offset_;
  Index terms_offset_;
  Index worker_bytes_;
};

}  // namespace treadle
