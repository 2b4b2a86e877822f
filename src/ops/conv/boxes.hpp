// Cuts pixels into boxes, which are the tiles of every algorithm. The cut follows from the sizes
// alone, never from the workers, so neither does the order of any sum.
#pragma once

#include "ops/conv/image.hpp"

namespace treadle {

struct Box {
  Box moved_by(const Coordinates& offset) const {
    Box moved = *this;
    for (int axis = 0; axis < pixel_axes; ++axis) moved.corner[axis] += offset[axis];
    return moved;
  }

  Coordinates corner;
  Coordinates size;
};

class Boxes {
 public:
  /// Boxes of at most `units` cells of `unit` pixels, which fill the last axis first: up to
  /// `widest` cells, if there are other lines to fill them with.
  Boxes(const Coordinates& size, Index units, Index widest, const Coordinates& unit = {1, 1, 1, 1})
      : size_(size), unit_(unit) {
    for (int axis = pixel_axes - 1; axis >= 0; --axis) {
      const Index cells = larger(1, ceil_div(size[axis], unit[axis]));
      const bool is_capped = axis == pixel_axes - 1 && size[2] > 1;
      const Index most = smaller(cells, is_capped ? smaller(units, widest) : units);
      parts_[axis] = ceil_div(cells, most);
      // Sizes of scratch follow the cap rather than the even cut, so that the batch does not show.
      const Index largest = axis == 0 ? most : ceil_div(cells, parts_[axis]);
      largest_[axis] = largest * unit[axis];
      units /= largest;
    }
  }

  Index count() const { return volume(size_) == 0 ? 0 : volume(parts_); }
  const Coordinates& unit() const { return unit_; }
  /// At least the size of any box, in whole cells.
  const Coordinates& largest() const { return largest_; }

  Box at(Index index) const {
    Box box{};
    for (int axis = pixel_axes - 1; axis >= 0; --axis) {
      const Index outer = quotient(index, parts_[axis]);
      const Range part =
          even_part(size_[axis], parts_[axis], index - outer * parts_[axis], unit_[axis]);
      box.corner[axis] = part.begin;
      box.size[axis] = part.size();
      index = outer;
    }
    return box;
  }

 private:
  Coordinates size_;
  Coordinates unit_;
  Coordinates parts_{};
  Coordinates largest_{};
};

/// Cuts channels into even blocks of whole units.
class ChannelBlocks {
 public:
  ChannelBlocks(Index channels, Index unit, Index most)
      : channels_(channels),
        unit_(unit),
        count_(ceil_div(ceil_div(channels, unit), larger(1, most / unit))),
        largest_(count_ == 0 ? 0 : ceil_div(ceil_div(channels, unit), count_) * unit) {}

  /// Cuts further, until the workers can share `others` times these blocks evenly.
  void share(Index others, int workers) {
    const Index units = ceil_div(channels_, unit_);
    const auto is_even = [&] {
      return others * count_ % workers == 0 || others * count_ >= 8 * workers;
    };
    while (count_ < units && !is_even()) ++count_;
  }

  /// Halves blocks of one unit, if they then still hold whole vectors.
  bool narrow(int lanes) {
    if (unit_ % (2 * Index{lanes}) != 0 || count_ < ceil_div(channels_, unit_)) return false;
    unit_ /= 2;
    count_ = ceil_div(channels_, unit_);
    return true;
  }

  Index count() const { return count_; }
  /// Before any sharing.
  Index largest() const { return largest_; }
  Range at(Index index) const { return even_part(channels_, count_, index, unit_); }

 private:
  Index channels_;
  Index unit_;
  Index count_;
  Index largest_;
};

}  // namespace treadle
