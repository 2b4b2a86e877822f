// The right factor of an integer product: its panels, and what ends the sums of each column.
#pragma once

#include <cstdint>

#include "ops/integer/rounded_rows.hpp"
#include "ops/product/packed_matrix.hpp"

namespace treadle {

/// How a layer's packed weights stand for their values.
enum class Encoding : std::uint8_t {
  floats,
  rotated,     ///< Rotated and rounded by Treadle. So is each row that meets them.
  sub_scaled,  ///< The same, but to 4 bits.
  rounded,     ///< Only rounded, for rows that come as integers.
  given,       ///< A host's integers.
  reduced,     ///< The same, so small that all their pairs are safe.
};

inline bool is_from_host(Encoding encoding) { return encoding >= Encoding::given; }
inline bool is_rotated(Encoding encoding) {
  return encoding == Encoding::rotated || encoding == Encoding::sub_scaled;
}

/// No sum of this many products of two differences of bytes overflows s32. Longer ones are cut into
/// such slices, and those are added in 64 bits.
inline constexpr Index exact_depth = 32 * kib;

/// All are readable in whole vectors.
struct ColumnLists {
  Index depth = 0;  ///< Of the panels, with any padding for the rotation.
  float* scales = nullptr;
  std::int32_t* sums = nullptr;  ///< Of the weights of each slice.
  Index slice_stride = 0;
  std::int8_t* zero_points = nullptr;  ///< Of a host's weights alone.
};

/// One row each, which may be absent.
struct GivenScales {
  GivenScales from(Index column) const {
    return {scales.from(0, column), zero_points.from(0, column)};
  }

  Matrix scales = {};
  Matrix zero_points = {};
};

class IntegerColumns {
 public:
  IntegerColumns(const KernelTable& kernels, Encoding encoding, Index depth, Index columns);

  static const ContractionKernel& kernel_for(const KernelTable& kernels, Encoding encoding) {
    if (encoding == Encoding::sub_scaled) return kernels.select({.coding = Coding::sub_scaled});
    return kernels.select({.b_type = DataType::s8, .has_safe_pairs = encoding != Encoding::given});
  }

  Index stored_depth() const { return stored_depth_; }
  /// Of the lists.
  Index bytes() const { return zero_points_offset() + (is_given() ? stride_ : 0); }
  ColumnLists lists(std::byte* data) const;

  Index scratch_bytes() const;
  /// Packs `count` columns of `b` to that column, which starts a vector.
  void pack(const PackedMatrix& panels, const ColumnLists& lists, Index column, Index count,
            const Matrix& b, const GivenScales& given, std::byte* scratch) const;

 private:
  bool is_given() const { return is_from_host(encoding_); }
  Index slices() const { return larger(1, ceil_div(stored_depth_, exact_depth)); }
  Index zero_points_offset() const { return (1 + slices()) * stride_ * Index{sizeof(float)}; }
  RowRounder rounder() const {
    if (encoding_ == Encoding::sub_scaled) return RowRounder::before_sub_scales(*kernels_, depth_);
    return RowRounder::of_weights(*kernels_, depth_, encoding_ == Encoding::rotated);
  }

  const KernelTable* kernels_;
  Encoding encoding_;
  Index depth_;
  Index stored_depth_;
  Index stride_;
};

/// Whether a product gains time or memory by `quantize`, over float weights of that many bytes.
bool quantizing_pays(const KernelTable& kernels, const ContractionKernel& float_kernel, Index depth,
                     Index columns, Index float_bytes);

}  // namespace treadle
