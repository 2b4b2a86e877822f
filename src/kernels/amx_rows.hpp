// A contraction's rows as AMX's tiles: how they are cut, and how their sums are written.
#pragma once

#include "kernels/register_tile.hpp"
#include "kernels/tile_output.hpp"

namespace treadle::kernels {

/// Evenly spaced rows of A, which one load takes.
struct RowTile {
  const std::byte* a = nullptr;
  Index row_bytes = 0;
  Index first = 0;
  Index height = 0;
  Index repeated = 0;  ///< Its first rows, which belong to the tile before.
};

/// A new height costs a new configuration. So the tiles of each run of evenly spaced rows are all
/// equally high, and the last overlaps the one before.
template <class Method>
class RowCutter {
 public:
  explicit RowCutter(const Contraction& work) : work_(work) {}

  /// After the last, one of no height.
  RowTile next() {
    if (row_ == work_.rows) return {};
    if (row_ == run_end_) start_run();
    const Index first = smaller(row_, run_end_ - height_);
    const Index repeated = row_ - first;
    row_ = first + height_;
    return {work_.a.data + offset_of(first), row_bytes_, first, height_, repeated};
  }

 private:
  Index offset_of(Index row) const { return Geometry<Method>::place_of(work_, row).a; }

  void start_run() {
    row_bytes_ = row_ + 1 < work_.rows ? offset_of(row_ + 1) - offset_of(row_) : 0;
    run_end_ = work_.places == nullptr ? work_.rows : row_ + 1;
    while (run_end_ < work_.rows && offset_of(run_end_) - offset_of(run_end_ - 1) == row_bytes_) {
      ++run_end_;
    }
    height_ = ceil_div(run_end_ - row_, ceil_div(run_end_ - row_, Method::Config::most_rows));
  }

  const Contraction& work_;
  Index row_ = 0;
  Index run_end_ = 0;
  Index row_bytes_ = 0;
  Index height_ = 0;
};

/// The sums of one block, on their way from the tiles to the output. The vector units write them a
/// few rows at a time, while the tiles multiply the next block.
template <class Method>
class HeldSums {
  using Isa = typename Method::Isa;
  static constexpr int tile_rows = Method::Config::most_rows;
  static constexpr int rows_at_once = 4;

 public:
  explicit HeldSums(const Contraction& work) : work_(work) {}

  /// Returns the room for such a block, whose rows are `Vectors` long.
  template <int RowTiles, int Vectors>
  float* hold(const RowTile* tiles, Index column) {
    write_all();
    write_rows_ = write_rows<Vectors>;
    column_ = column;
    row_floats_ = Index{Vectors} * Isa::lanes;
    for (tiles_left_ = 0; tiles_left_ < RowTiles; ++tiles_left_) {
      const int index = RowTiles - 1 - tiles_left_;
      const RowTile& tile = tiles[index];
      left_[tiles_left_] = {{tile.first + tile.repeated, tile.first + tile.height},
                            values_ + (Index{index} * tile_rows + tile.repeated) * row_floats_};
    }
    return values_;
  }

  TREADLE_INLINE void write_some() {
    if (tiles_left_ == 0) return;
    Part& part = left_[tiles_left_ - 1];
    work_.rows = part.rows.end;
    write_rows_(work_, part.values, part.rows.begin, column_);
    part.values += rows_at_once * row_floats_;
    part.rows.begin += rows_at_once;
    if (part.rows.begin >= part.rows.end) --tiles_left_;
  }

  void write_all() {
    while (tiles_left_ > 0) write_some();
  }

 private:
  struct Part {
    Range rows;
    const float* values;
  };

  template <int Vectors>
  static void write_rows(const Contraction& work, const float* values, Index row, Index column) {
    float* sums[rows_at_once];
    TREADLE_UNROLL
    for (int r = 0; r < rows_at_once; ++r) {
      sums[r] = work.sums + Geometry<Method>::place_of(work, smaller(row + r, work.rows - 1)).sums;
    }
    const typename Method::template Tile<rows_at_once, Vectors> tile{values};
    TileOutput<Method, rows_at_once, Vectors, 1>::write(work, {sums, row, column}, tile);
  }

  /// Four tiles, and the rows past the last that are read and dropped.
  alignas(cache_line_bytes) float values_[4 * (tile_rows + rows_at_once) * Isa::lanes];
  Contraction work_;  ///< Its rows end with the tile that is being written.
  void (*write_rows_)(const Contraction&, const float*, Index, Index) = nullptr;
  Index column_ = 0;
  Index row_floats_ = 0;
  Part left_[2] = {};  ///< The last comes first.
  int tiles_left_ = 0;
};

}  // namespace treadle::kernels
