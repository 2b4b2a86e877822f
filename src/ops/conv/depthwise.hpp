// Depthwise convolution: each lane of a vector is one output channel, with its own input. A
// group that is too narrow to fill a vector counts its inputs as further taps. The kernel shuffles
// them into place if they lie in the same vector; if not, as with a channel multiplier, a copy
// first spreads every input of a group to each of its outputs.
//
// A few channels would leave most lanes idle. Their copy has no gaps, and a vector takes several
// neighbouring pixels of it, with the weights repeated for each.
#pragma once

#include "ops/conv/algorithm.hpp"
#include "ops/conv/patch.hpp"
#include "ops/conv/tile_grid.hpp"

namespace treadle {

/// [input of a group][tap][output of any group], as f32.
class DepthwiseWeights {
 public:
  explicit DepthwiseWeights(const Correlation& correlation) : correlation_(correlation) {}

  static bool applies(const Correlation& c) {
    if (c.inputs == 0 || c.outputs == 0) return false;
    return c.inputs == 1 || c.outputs == 1 ? c.inputs <= 1024 : c.inputs <= 16 && c.outputs <= 16;
  }
  /// Whether each vector of outputs finds its inputs in the same vector of the input.
  static bool stays_in_vector(const Correlation& c) {
    return c.inputs > 0 && c.inputs == c.outputs && c.kernels->lanes % c.inputs == 0;
  }
  /// How many pixels share a vector, in a pass over data.
  static Index vector_pixels(const Correlation& c);
  /// Whether direct convolution would leave most of its lanes or of its depth unused. To spread the
  /// inputs of a group costs the square of their number.
  static bool pays(const Correlation& c) {
    if (vector_pixels(c) > 1) return true;
    return applies(c) && c.groups > 1 && c.inputs <= 16 &&
           (c.inputs == 1 || stays_in_vector(c) ? c.outputs < c.kernels->lanes
                                                : 4 * c.outputs <= c.kernels->lanes);
  }

  const Correlation& correlation() const { return correlation_; }
  Index channels() const { return correlation_.groups * correlation_.outputs; }
  Image image(std::byte* data) const {
    return Image::dense(data, filter_size(correlation_, correlation_.inputs),
                        spread_stride(channels()));
  }
  Index bytes() const {
    return correlation_.inputs * correlation_.taps() * spread_stride(channels()) * 4;
  }
  void pack(Worker& worker, const Filter& filter, std::byte* data) const;

 private:
  const Correlation& correlation_;
};

/// The plan of a pass over data, or of the weight gradient, which walks the same lines.
class Depthwise {
 public:
  /// `in_place` promises that the call's input passes the test below for what will be called.
  Depthwise(const DepthwiseWeights& weights, const Extents& extents, bool in_place);

  static bool can_run_in_place(const Correlation& correlation, const Source& input);
  /// Unlike `run`, the gradient needs whole vectors of channels.
  static bool can_add_gradient_in_place(const Correlation& correlation, const Source& input);

  const Correlation& correlation() const { return correlation_; }
  const Extents& extents() const { return extents_; }
  bool works_in_place() const { return in_place_; }
  Index worker_bytes() const { return worker_bytes_; }
  const Boxes& boxes() const { return boxes_; }
  const ChannelBlocks& channels() const { return channels_; }

  TileGrid grid(int workers) const;
  void run(Worker& worker, const DataPass& pass) const;

  /// In place, and into an output that can hold the sums, it may be any box and any channels.
  void run_box(const DataPass& pass, const Box& box, Range channels, bool may_stream,
               std::byte* scratch) const;

  /// Adds one box's part of the weight gradient to `sums`, which starts at those channels.
  void add_gradient(const Source& input, const Source& output, const Box& box, Range channels,
                    const Image& sums, std::byte* scratch) const;

 private:
  Patch read(const Source& input, const Windows& windows, Range channels, std::byte* scratch) const;
  /// A box, with several pixels in each vector.
  void run_gapless(const DataPass& pass, const Box& box, std::byte* scratch) const;
  /// What the lines of a box do beside their sums.
  struct Extra {
    bool may_stream = true;
    const float* bias = nullptr;
    Bounds bounds = {};
    Index vector_pixels = 1;
  };

  void run_lines(void (*kernel)(const DepthwiseLine&), const Patch& patch, const Windows& windows,
                 Range channels, const Image& pixels, const Image& filter, const Extra& extra,
                 std::byte* scratch) const;
  bool spreads() const;
  Index pixel_stride() const;
  Index source_stride() const;
  Index spread_step() const { return channels_.largest(); }

  const DepthwiseWeights& weights_;
  const Correlation& correlation_;
  Extents extents_;
  bool in_place_;
  Index tail_;  ///< Channels past the last whole unit, which go with the last block.
  ChannelBlocks channels_;
  Boxes boxes_;
  Index patch_offset_;
  Index spread_offset_;
  Index pixels_offset_;
  Index box_sums_offset_;
  Index terms_offset_;
  Index worker_bytes_;
};

}  // namespace treadle
