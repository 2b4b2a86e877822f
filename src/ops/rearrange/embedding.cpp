#include "ops/rearrange/embedding.hpp"

#include <algorithm>

#include "ops/rearrange/copy.hpp"

namespace treadle {
namespace {

/// Of the element of `shape` that has this number, counting the last axis fastest.
Index offset_of(Index number, const Dims& shape, const Dims& strides) {
  if (shape.rank() == 0) return 0;
  Index offset = 0;
  for (int axis = shape.rank() - 1; axis > 0; --axis) {
    offset += number % shape[axis] * strides[axis];
    number /= shape[axis];
  }
  return offset + number * strides[0];
}

}  // namespace

EmbeddingCall::EmbeddingCall(const ConstTensorView& table, const IndexView& indices,
                             const TensorView& output, int workers)
    : table_(table),
      indices_(indices),
      output_(output),
      count_(checked_elements("indices", indices.shape)) {
  check_tensor({"table", table});
  check_tensor({"output", output});
  if (table.shape.rank() != 2) fail("table has shape ", table.shape, ", expected 2 axes");
  const int rank = indices.shape.rank();
  if (indices.strides.rank() != rank) {
    fail("indices has strides ", indices.strides, ", expected one for each axis of ",
         indices.shape);
  }
  if (count_ > 0 && indices.data == nullptr)
    fail("indices has null data, expected ", indices.shape);
  if (output.shape.rank() != rank + 1 || output.shape[rank] != table.shape[1] ||
      !std::equal(indices.shape.begin(), indices.shape.end(), output.shape.begin())) {
    fail("output has shape ", output.shape, ", expected that of indices, ", indices.shape,
         ", and then ", table.shape[1]);
  }
  for (Index i = 0; i < count_; ++i) {
    const Index index = indices.data[offset_of(i, indices.shape, indices.strides)];
    if (index < 0 || index >= table.shape[0]) {
      fail("index ", index, " is out of range, at place ", i,
           " of indices: expected at least 0 and below the table's ", table.shape[0], " rows");
    }
  }
  // A row starts with a miss of the cache, which takes as long as copying this many elements.
  constexpr Index miss = 128;
  if (table.shape[1] == 0) count_ = 0;
  tiling_ = copy_tiling(count_ * (table.shape[1] + miss), workers);
}

void EmbeddingCall::run(Worker& worker) const {
  const Matrix table{as_bytes(table_.data), table_.type, table_.strides[0], table_.strides[1]};
  worker.phase(tiling_.tiles, [&](Index tile) {
    const Range rows = even_part(count_, tiling_.tiles, tile);
    for (Index i = rows.begin; i < rows.end; ++i) {
      const Index index = indices_.data[offset_of(i, indices_.shape, indices_.strides)];
      const Matrix output{as_bytes(output_.data), output_.type, 1,
                          output_.strides[indices_.shape.rank()]};
      copy_matrix(1, table_.shape[1], table.from(index, 0),
                  output.from(offset_of(i, indices_.shape, output_.strides), 0));
    }
  });
}

}  // namespace treadle
