// The left factor of an integer product, as its kernel reads it.
#pragma once

#include "base/memory.hpp"
#include "kernels/kernels.hpp"

namespace treadle {

/// The depth that rows are padded to before they are rotated. Larger blocks spread an outlier
/// further, so it pads to as large a one as costs at most a sixteenth.
Index rotated_depth(Index depth);

/// The kernel for weights that Treadle has rounded itself.
inline const ContractionKernel& quantized_kernel(const KernelTable& kernels) {
  return kernels.select({.b_type = DataType::s8, .has_safe_pairs = true});
}

/// The layout of rows of integers, each of which is followed by its `Quantization`.
class RoundedRows {
 public:
  RoundedRows(DataType type, Index depth)
      : type_(type), scale_offset_(round_up(depth, rotation_block) * element_bytes(type)) {}

  Index row_bytes() const {
    return spread_stride(scale_offset_ + Index{sizeof(Quantization)}, DataType::u8);
  }
  Matrix at(std::byte* data) const { return {data, type_, row_bytes() / element_bytes(type_)}; }
  /// The first row's. The others' are as far apart as the rows.
  std::byte* scales(const Matrix& rows) const { return rows.data + scale_offset_; }

 private:
  DataType type_;
  Index scale_offset_;
};

/// Rotates and rounds rows of any float type and strides.
class RowRounder {
 public:
  /// Of activations.
  RowRounder(const KernelTable& kernels, Index depth)
      : RowRounder(kernels, kernels.integers.round_activations, quantized_kernel(kernels).a.type,
                   depth, rotated_depth(depth)) {}
  static RowRounder of_weights(const KernelTable& kernels, Index depth, bool rotates) {
    return {kernels, kernels.integers.round_weights, DataType::s8, depth,
            rotates ? rotated_depth(depth) : 0};
  }
  /// It only rotates and scales weights, and leaves the rounding to their kernel's packer.
  static RowRounder before_sub_scales(const KernelTable& kernels, Index depth) {
    return {kernels, kernels.integers.scale_weights, DataType::f32, depth, rotated_depth(depth)};
  }

  /// About what each value takes.
  static double cycles_per_value(const KernelTable& kernels) { return 7.5 / kernels.lanes; }

  const RoundedRows& layout() const { return layout_; }
  /// It never shrinks as the depth grows.
  Index scratch_bytes() const {
    const Index staged = larger(stride(), smaller(most_staged_rows * stride(), most_staged_floats));
    return (buffer_floats() + staged) * Index{sizeof(float)};
  }

  /// `target` has the layout's type, and at least its stride.
  void round(Index rows, const Matrix& source, const Matrix& target, std::byte* scratch) const;

 private:
  using Kernel = void (*)(const RowRounding&);

  /// A transposing copy takes whole cache lines of rows, if so many fit in L2.
  static constexpr Index most_staged_rows = 16;
  static constexpr Index most_staged_floats = 64 * kib;

  RowRounder(const KernelTable& kernels, Kernel kernel, DataType type, Index depth, Index rotated)
      : kernels_(&kernels),
        kernel_(kernel),
        depth_(depth),
        rotated_depth_(rotated),
        layout_(type, depth) {}

  Index stride() const { return spread_stride(round_up(depth_, rotation_block)); }
  Index buffer_floats() const { return larger(stride(), least_rounding_buffer); }
  Index staged_rows() const {
    return larger(1, smaller(most_staged_rows, most_staged_floats / stride()));
  }

  const KernelTable* kernels_;
  Kernel kernel_;
  Index depth_;
  Index rotated_depth_;
  RoundedRows layout_;
};

}  // namespace treadle
