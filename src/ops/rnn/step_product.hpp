// The product that a recurrence repeats at each step, cut into blocks of rows and units. A block
// holds all the gates of its units, so the worker that multiplied it can finish it, and a step
// needs just one meeting.
#pragma once

#include "ops/epilogue.hpp"
#include "ops/product/packed_layer.hpp"

namespace treadle {

/// A part of a layer that depends on no other: the steps of some directions of some sequences.
struct Chain {
  Index workers_per_direction() const { return ceil_div(worker.team_size(), directions.size()); }

  Worker& worker;
  Range directions;
  Range ranks;
};

/// Adds `values`, if there are any, to `total`.
inline void add_block(const KernelTable& kernels, Index rows, Index columns, const Matrix& values,
                      const Matrix& total) {
  if (!values) return;
  finish(kernels,
         {.rows = rows, .columns = columns, .values = total, .residual = values, .output = total});
}

class StepProduct {
 public:
  /// The product of each direction has the whole batch as rows. The second may be empty.
  StepProduct(const KernelTable& kernels, const Product& first, const Product& second, Index units,
              Index gates);

  /// Whether packing plain weights for this call costs less than it gains.
  static bool repays_packing(Index steps, Index batch_size) {
    return steps >= 24 || (steps > 1 && steps * smaller(batch_size, 16) >= 64);
  }

  bool interleaved() const { return interleaved_; }
  /// Blocks start on multiples of it, and so on panels.
  Index unit() const { return unit_; }
  const ProductPlan& plan(Index direction) const { return plans_[direction]; }

  /// One phase, which calls `body(direction, ranks, units)` for the chain's first `active` ranks.
  template <class Body>
  void for_blocks(const Chain& chain, Index step, Index active, const Body& body) const {
    const Index rows = smaller(chain.ranks.end, active) - chain.ranks.begin;
    if (rows <= 0) return;
    const Grid grid = cut(chain, rows);
    const Index tiles = grid.row_tiles * grid.unit_tiles;
    chain.worker.phase(chain.directions.size() * tiles, [&](Index tile) {
      const Index direction = chain.directions.begin + tile / tiles;
      const Range part = even_part(rows, grid.row_tiles, tile % grid.row_tiles, 2);
      const Range ranks{chain.ranks.begin + part.begin, chain.ranks.begin + part.end};
      const Range units = even_part(units_, grid.unit_tiles, tile % tiles / grid.row_tiles, unit_);
      const Index blocks = ceil_div(units.size(), grid.block_units);
      for (Index i = 0; i < blocks; ++i) {
        // Every other step sweeps the weights backwards, and so starts on what is still in L2.
        const Index block = grid.alternates && step % 2 != 0 ? blocks - 1 - i : i;
        const Index first = units.begin + block * grid.block_units;
        body(direction, ranks, Range{first, smaller(first + grid.block_units, units.end)});
      }
    });
  }

  /// Writes the sums of all the gates of a block.
  void multiply(Index direction, const Product& product, Range ranks, Range units,
                const Worker& worker) const;

  /// Where the sums of a block are: of all its gates if they are interleaved, or else of the first.
  Range columns(Range units) const {
    return interleaved_ ? Range{units.begin * gates_, round_up(units.end, gate_block) * gates_}
                        : units;
  }

 private:
  struct Grid {
    Index row_tiles;
    Index unit_tiles;
    Index block_units;
    bool alternates;
  };

  Grid cut(const Chain& chain, Index rows) const;

  ProductPlan plans_[2];  ///< By direction, since plain weights may differ in strides and types.
  Index units_;
  Index gates_;
  Index depth_;
  bool interleaved_;
  Index unit_;
  Index swept_units_;
};

}  // namespace treadle
