#include "ops/integer/columns.hpp"

#include <cstring>

#include "ops/product/b_access.hpp"

namespace treadle {

IntegerColumns::IntegerColumns(const KernelTable& kernels, Encoding encoding, Index depth,
                               Index columns)
    : kernels_(&kernels),
      encoding_(encoding),
      depth_(depth),
      stored_depth_(is_rotated(encoding) ? rotated_depth(depth) : depth),
      stride_(encoding == Encoding::floats ? 0 : round_up(columns, kernels.lanes)) {}

ColumnLists IntegerColumns::lists(std::byte* data) const {
  return {.depth = stored_depth_,
          .scales = reinterpret_cast<float*>(data),
          .sums = reinterpret_cast<std::int32_t*>(data) + stride_,
          .slice_stride = stride_,
          .zero_points =
              is_given() ? reinterpret_cast<std::int8_t*>(data + zero_points_offset()) : nullptr};
}

Index IntegerColumns::scratch_bytes() const {
  if (encoding_ == Encoding::floats || is_given()) return 0;
  return rounder().scratch_bytes() + kernels_->lanes * rounder().layout().row_bytes();
}

void IntegerColumns::pack(const PackedMatrix& panels, const ColumnLists& lists, Index column,
                          Index count, const Matrix& b, const GivenScales& given,
                          std::byte* scratch) const {
  const Index lanes = kernels_->lanes;
  const RowRounder rounder = this->rounder();
  for (Index first = 0; first < count; first += lanes) {
    const Index width = smaller(lanes, count - first);
    const Index place = column + first;
    Matrix integers = b.from(0, first);
    GivenScales source = given.from(first);
    if (!is_given()) {
      const Matrix rows = rounder.layout().at(scratch + rounder.scratch_bytes());
      rounder.round(width, integers.transposed(), rows, scratch);
      integers = rows.transposed();
      source.scales = {rounder.layout().scales(rows), DataType::f32, 0, rows.row_bytes() / 4};
    }
    for (Index i = 0; i < lanes; ++i) {
      lists.scales[place + i] = source.scales && i < width ? element_at(source.scales, 0, i) : 1;
      if (!is_given()) continue;
      const bool has_one = source.zero_points && i < width;
      lists.zero_points[place + i] =
          static_cast<std::int8_t>(has_one ? *source.zero_points.at(0, i) : std::byte{});
    }
    for (Index slice = 0; slice < slices(); ++slice) {
      const Index k = slice * exact_depth;
      panels.from(k, place).pack_integers(integers.from(k, 0),
                                          smaller(exact_depth, stored_depth_ - k), width,
                                          lists.sums + slice * stride_ + place);
    }
  }
}

bool quantizing_pays(const KernelTable& kernels, const ContractionKernel& float_kernel, Index depth,
                     Index columns, Index float_bytes) {
  if (depth == 0 || columns == 0) return false;
  const ContractionKernel& kernel = quantized_kernel(kernels);
  const IntegerColumns lists(kernels, Encoding::rotated, depth, columns);
  const Index bytes = PackedMatrix(kernel, lists.stored_depth(), columns).bytes() + lists.bytes();
  // Less than half of L1 is no gain.
  constexpr Index least_saved_bytes = 16 * kib;
  if (float_bytes - bytes >= least_saved_bytes) return true;

  // The cycles of one row, with two multiply-adds of vectors in each.
  constexpr double cycles_per_row = 16;
  constexpr double cycles_per_scaled_vector = 3;
  const auto vectors = double(ceil_div(columns, kernels.lanes));
  const auto padded = double(round_up(lists.stored_depth(), kernel.b.group));
  const double instructions = float_kernel.is_dot()
                                  ? double(columns * ceil_div(depth, kernels.lanes))
                              : float_kernel.multiplies_in_f32()
                                  ? double(instructions_per_row(float_kernel, depth, columns))
                                  : vectors * double(depth) / float_kernel.speed;
  return vectors * (padded / 2 / kernel.speed + cycles_per_scaled_vector) +
             padded * RowRounder::cycles_per_value(kernels) + cycles_per_row <
         instructions / 2;
}

}  // namespace treadle
