#pragma once

#include "kernels/cell_step.hpp"
#include "ops/product/b_access.hpp"

namespace treadle {

/// The packed form of a weight of [gates * units, depth] and its bias: the panels, then the bias as
/// f32. Several gates are interleaved, `gate_block` units at a time, so that all the sums of a unit
/// fall into one tile.
class PackedLayer {
 public:
  PackedLayer(const KernelTable& kernels, const ContractionKernel& kernel, Math math, Index depth,
              Index units, Index gates = 1);
  PackedLayer(const KernelTable& kernels, Math math, DataType weight_type, Index depth, Index units,
              Index gates = 1)
      : PackedLayer(kernels, kernel_for_packing(kernels, math, weight_type), math, depth, units,
                    gates) {}

  const ContractionKernel& kernel() const { return panels_.kernel(); }
  /// A multiple of the cache line.
  Index bytes() const { return bias_offset_ + round_up(columns_ * 4, cache_line_bytes); }
  Index columns() const { return columns_; }

  /// One phase, on the B and the bias of a `plain_product`. An absent bias is packed as zeros.
  void pack(Worker& worker, std::byte* data, const Product& plain) const;

  /// A product that lacks only its rows, A and output.
  Product product(std::byte* data) const {
    return {.columns = columns_,
            .depth = depth_,
            .math = math_,
            .packed = panels_.placed_at(data),
            .bias = f32_rows(data + bias_offset_, 0)};
  }

 private:
  void pack_columns(std::byte* data, Index column, Index count, const Matrix& b,
                    const Matrix& bias) const;

  const KernelTable* kernels_;
  Math math_;
  Index depth_;
  Index units_;
  Index gates_;
  Index columns_;
  PackedMatrix panels_;
  Index bias_offset_;
};

/// The same on a plain weight of [columns, depth].
inline Product plain_product(Math math, Index depth, Index columns, const Matrix& weight,
                             const Matrix& bias = {}) {
  return {.columns = columns, .depth = depth, .math = math, .b = weight.transposed(), .bias = bias};
}

/// Completes such a product.
inline Product applied(const Product& weights, Index rows, const Matrix& a, const Matrix& output) {
  Product product = weights;
  product.rows = rows;
  product.a = a;
  product.output = output;
  return product;
}

}  // namespace treadle
