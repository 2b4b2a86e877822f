#pragma once

#include "kernels/cell_step.hpp"
#include "ops/product/b_access.hpp"

namespace treadle {

/// The packed form of a weight of [gates * units, depth] and its bias: the panels, the bias as
/// f32, and any lists of integer columns. Several gates are interleaved, `gate_block` units at a
/// time, so that all the sums of a unit fall into one tile.
class PackedLayer {
 public:
  PackedLayer(const KernelTable& kernels, const ContractionKernel& kernel, Math math, Index depth,
              Index units, Index gates = 1, Encoding encoding = Encoding::floats);
  PackedLayer(const KernelTable& kernels, Math math, DataType weight_type, Index depth, Index units,
              Index gates = 1)
      : PackedLayer(kernels, kernel_for_packing(kernels, math, weight_type), math, depth, units,
                    gates) {}
  /// Of integers.
  PackedLayer(const KernelTable& kernels, Encoding encoding, Index depth, Index units,
              Index gates = 1)
      : PackedLayer(kernels, IntegerColumns::kernel_for(kernels, encoding), Math::f32, depth, units,
                    gates, encoding) {}

  /// This layer of floats, or the same in integers if that is asked for and pays.
  PackedLayer quantized(Quantize quantize) const;

  const ContractionKernel& kernel() const { return panels_.kernel(); }
  /// A multiple of the cache line.
  Index bytes() const { return lists_offset() + round_up(integers_.bytes(), cache_line_bytes); }
  Index columns() const { return columns_; }

  Index pack_scratch_bytes() const { return integers_.scratch_bytes(); }
  /// One phase, on the B and the bias of a `plain_product`. An absent bias is packed as zeros.
  void pack(Worker& worker, std::byte* data, const Product& plain,
            const GivenScales& given = {}) const;
  /// Packs `count` columns to that one, which starts a vector.
  void pack_columns(std::byte* data, Index column, Index count, const Matrix& b, const Matrix& bias,
                    const GivenScales& given, std::byte* scratch) const;

  /// For any product on it with up to that many rows, and for packing.
  TeamNeeds needs_bound(Index rows, int workers) const;

  /// A product that lacks only its rows, A and output. With no data, it serves to plan with.
  Product product(std::byte* data) const {
    return placed_at({.columns = columns_, .depth = depth_, .math = math_}, data);
  }
  /// That product, on these weights at `data`.
  Product placed_at(Product product, std::byte* data) const {
    // Any address tells a plan that there is one.
    if (data == nullptr) data = as_bytes(this);
    product.packed = panels_.placed_at(data);
    product.bias = f32_rows(data + bias_offset_, 0);
    product.lists = integers_.lists(data + lists_offset());
    return product;
  }

 private:
  Index lists_offset() const { return bias_offset_ + round_up(columns_ * 4, cache_line_bytes); }

  const KernelTable* kernels_;
  Math math_;
  Index depth_;
  Index units_;
  Index gates_;
  Index columns_;
  IntegerColumns integers_;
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
