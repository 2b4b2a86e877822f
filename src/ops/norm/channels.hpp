// How both passes of batch norm and group norm walk their tensors.
//
// A line is a channel of the whole batch, or of one image for a group norm. A group is the lines
// that share their statistics: just one in a batch norm. A pass sums over tiles, settles each
// group, and goes over the tiles again.
#pragma once

#include "ops/norm/lines.hpp"
#include "ops/norm/spec.hpp"

namespace treadle {

class Channels {
 public:
  /// The arrays in shared scratch that have an f32 for each line.
  enum Coefficient : std::uint8_t { centres, factors, offsets, slopes, shifts };

  struct Group {
    Index image;  ///< These two place it among the statistics.
    Index number;
    Index first_channel;
    Range lines;
  };

  /// Some strips and their groups, as phases of a team.
  class Share {
   public:
    Share(const Channels& channels, Worker& worker, Range strips, Range groups)
        : channels_(channels), worker_(worker), strips_(strips), groups_(groups) {}

    template <class Body>
    void for_each_group(const Body& body) const {
      constexpr Index least_lines = 64;
      const Index lines = groups_.size() * larger(channels_.width_, 1);
      const Index tiles = smaller(worker_.team_size(), ceil_div(lines, least_lines));
      worker_.phase(tiles, [&](Index tile) {
        const Range part = even_part(groups_.size(), tiles, tile);
        for (Index i = part.begin; i < part.end; ++i) body(channels_.group(groups_.begin + i));
      });
    }
    template <class Body>
    void for_each_tile(const Body& body) const {
      worker_.phase(tiles(), [&](Index number) { body(tile(number)); });
    }
    /// Each worker goes back the way it came, and so starts on what is still in its cache.
    template <class Body>
    void for_each_tile_again(const Body& body) const {
      worker_.phase(tiles(), [&](Index number) { body(tile(mirrored(number))); });
    }

   private:
    Index tiles() const { return strips_.size() * channels_.lines_.parts(); }
    Lines::Tile tile(Index number) const;
    Index mirrored(Index number) const;

    const Channels& channels_;
    Worker& worker_;
    Range strips_;
    Range groups_;
  };

  Channels() = default;
  /// The tensors have been checked, and have one shape.
  Channels(const NormSpec& spec, std::span<const Argument> tensors, const Staging& staging,
           int workers);

  static TeamNeeds needs_bound(const NormSpec& spec, const Dims& input, int buffers, int workers);

  const Lines& lines() const { return lines_; }
  const TeamNeeds& needs() const { return needs_; }
  Index count() const { return count_; }
  /// Those that have statistics of their own: one, in a batch norm.
  Index images() const { return images_; }
  /// How many elements each statistic is taken over.
  Index group_elements() const { return group_elements_; }

  float* coefficients(const Worker& worker, Coefficient which) const {
    return coefficients_.in(worker.shared_scratch(), which).floats();
  }
  ChannelMap map_of(const Lines::Tile& tile, const Worker& worker) const;
  /// Each part has two arrays with an f64 for each line.
  double* sums(const Worker& worker, Index part, Index which) const {
    return reinterpret_cast<double*>(worker.shared_scratch()) + (2 * part + which) * line_count_;
  }

  /// Calls `pass(share)` on all strips at once. If there are enough of them, it rather calls it on
  /// each in a tile of its own, whose second reading then comes from the cache.
  template <class Pass>
  void run(Worker& worker, const Pass& pass) const {
    if (!takes_strips_whole_) {
      return pass(Share(*this, worker, {0, lines_.strips()}, {0, images_ * groups_}));
    }
    worker.phase(lines_.strips(), [&](Index strip) {
      Worker alone = worker.alone();
      pass(Share(*this, alone, {strip, strip + 1}, groups_of(strip)));
    });
  }

 private:
  Group group(Index index) const {
    const Index image = quotient(index, groups_);
    const Index number = index - image * groups_;
    return {image, number, number * width_, {index * width_, (index + 1) * width_}};
  }
  Range groups_of(Index strip) const;

  Index count_ = 0;
  Index images_ = 0;
  Index groups_ = 0;  ///< Of each image.
  Index width_ = 0;   ///< Of each group.
  Index line_count_ = 0;
  Index group_elements_ = 0;
  Lines lines_;
  bool takes_strips_whole_ = false;
  Buffers coefficients_;
  TeamNeeds needs_;
};

}  // namespace treadle
