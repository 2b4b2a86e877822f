#include "ops/product/packed_matrix.hpp"

namespace treadle {

void PackedMatrix::repack(const PackedMatrix& source, Index depth, Index columns) const {
  if (const auto widen = source.kernel().widen_b) {
    return widen({source.panels(), depth, columns, panels(), kernel_->b});
  }
  const DataType type = source.kernel().b.type;
  const Index width = kernel_->b.width;
  for (Index column = 0; column < columns; column += width) {
    const Panels panel = source.from(0, column).panels();
    const Matrix rows{panel.data, type, quotient(panel.group_bytes, element_bytes(type))};
    from(0, column).pack(rows, depth, smaller(width, columns - column));
  }
}

}  // namespace treadle
