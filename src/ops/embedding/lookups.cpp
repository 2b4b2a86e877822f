#include "ops/embedding/lookups.hpp"

#include "base/tensor_matrix.hpp"
#include "ops/indices.hpp"

namespace treadle {

Dims embedded_shape(const Dims& indices, const Dims& table, std::string_view table_name) {
  checked_elements("indices", indices);
  checked_elements(table_name, table);
  if (table.rank() != 2) fail(table_name, " has shape ", table, ", expected [rows, features]");
  if (indices.rank() == Dims::max_rank) {
    fail("indices has shape ", indices, ", expected fewer than ", Dims::max_rank, " axes");
  }
  Index sizes[Dims::max_rank] = {};
  *std::ranges::copy(indices, sizes).out = table[1];
  return Dims(std::span(sizes, indices.rank() + 1));
}

Lookups::Flattened::Flattened(const Argument& tensor, int axes)
    : first{tensor.data, tensor.type, 1,
            axes < tensor.shape.rank() ? stride_or(tensor, axes, 1) : 1} {
  for (int axis = axes - 1; axis >= 0 && tensor.has_elements(); --axis) {
    if (tensor.shape[axis] == 1) continue;
    if (rank > 0 && tensor.strides[axis] == sizes[rank - 1] * strides[rank - 1]) {
      sizes[rank - 1] *= tensor.shape[axis];
    } else {
      sizes[rank] = tensor.shape[axis];
      strides[rank++] = tensor.strides[axis];
    }
  }
}

Lookups::Lookups(const Argument& indices, const Argument& table, const Argument& vectors) {
  if (!indices.given) fail(indices.name, " is missing, expected a tensor");
  check_indices(indices, indices.shape);
  check_tensor(table);
  check_tensor(vectors, embedded_shape(indices.shape, table.shape, table.name));
  count_ = row_count(vectors.shape);
  rows_ = table.shape[0];
  features_ = table.shape[1];
  table_ = as_rows(table);
  indices_ = {indices, indices.shape.rank()};
  vectors_ = {vectors, indices.shape.rank()};
}

void Lookups::find_fault() const {
  fault_.reset();
  for (Index lookup = 0; lookup < count_; ++lookup) {
    const Index row = row_of(lookup);
    if (row >= 0 && row < rows_) continue;
    fault_ = row;
    return;
  }
}

void Lookups::check() const {
  if (fault_)
    fail("indices holds ", *fault_, ", expected 0 or more and less than the ", rows_, " rows");
}

}  // namespace treadle
