#include "ops/scalar/indexing.hpp"

#include "ops/scalar/scalar.hpp"

namespace treadle {
namespace {

Index index_at(const ConstTensorView& indices, Index place) {
  return static_cast<const Index*>(indices.data)[place * indices.strides[0]];
}

/// Of its last two axes.
Matrix last_axes(const ConstTensorView& view) {
  const int rank = view.shape.rank();
  return {as_bytes(view.data), view.type, view.strides[rank - 2], view.strides[rank - 1]};
}

template <class Word>
void gather_words(const Matrix& data, Index size, bool wraps, const ConstTensorView& indices,
                  Range places, const Matrix& output, const IndexFault& fault) {
  for (Index i = places.begin; i < places.end; ++i) {
    const Index row = fault.place(index_at(indices, i), size, wraps);
    reinterpret_cast<Word*>(output.data)[i * output.row_stride] =
        row < 0 ? 0 : reinterpret_cast<const Word*>(data.data)[row * data.row_stride];
  }
}

}  // namespace

GatherCall::GatherCall(const GatherSpec& spec, const ConstTensorView& data,
                       const ConstTensorView& indices, const TensorView& output, int workers)
    : spec_(spec), data_(data), indices_(indices), output_(output) {
  check_tensor({"data", data}, {data.shape[0], data.shape[1], data.shape[2]}, data.type);
  check_tensor({"indices", indices}, {indices.shape[0]}, DataType::s64);
  check_tensor({"output", output}, {data.shape[0], indices.shape[0], data.shape[2]}, data.type);
  // A row starts with a miss of the cache, which takes as long as copying this many elements.
  const Index miss = data.shape[2] > 1 ? 128 : 4;
  const Index elements = checked_elements("output", output.shape);
  tiling_ = copy_tiling(elements == 0 ? 0 : elements + elements / data.shape[2] * miss, workers);
}

void GatherCall::run(Worker& worker) const {
  const Index count = indices_.shape[0];
  const Index size = data_.shape[1];
  const Index columns = data_.shape[2];
  const Index bytes = element_bytes(data_.type);
  // A row shorter than a vector does not repay the vector kernels' set-up.
  constexpr Index short_row = 16;
  const auto copy = columns < short_row ? copy_elements : copy_matrix;
  worker.phase(columns == 0 ? 0 : tiling_.tiles, [&](Index tile) {
    const Range rows = even_part(data_.shape[0] * count, tiling_.tiles, tile);
    for (Index row = rows.begin; row < rows.end;) {
      const Range places{row % count, smaller(count, row % count + rows.end - row)};
      Matrix data = last_axes(data_);
      Matrix output = last_axes(output_);
      data.data += row / count * data_.strides[0] * bytes;
      output.data += row / count * output_.strides[0] * bytes;
      row += places.size();
      if (columns == 1) {
        const auto gather = bytes == 1   ? gather_words<std::uint8_t>
                            : bytes == 2 ? gather_words<std::uint16_t>
                            : bytes == 4 ? gather_words<std::uint32_t>
                                         : gather_words<std::uint64_t>;
        gather(data, size, spec_.wraps, indices_, places, output, fault_);
        continue;
      }
      for (Index i = places.begin; i < places.end; ++i) {
        const Index place = fault_.place(index_at(indices_, i), size, spec_.wraps);
        if (place >= 0) copy(1, columns, data.from(place, 0), output.from(i, 0));
      }
    }
  });
}

ScatterCall::ScatterCall(const ScatterSpec& spec, const ConstTensorView& data,
                         const ConstTensorView& indices, const ConstTensorView& updates,
                         const TensorView& output, int workers)
    : combine_(spec.combine),
      copy_(data, output, workers),
      indices_(indices),
      updates_(updates),
      output_(output) {
  check_tensor({"output", output}, {data.shape[0], data.shape[1]}, data.type);
  check_tensor({"indices", indices}, {indices.shape[0]}, DataType::s64);
  check_tensor({"updates", updates}, {indices.shape[0], data.shape[1]}, data.type);
}

void ScatterCall::run(Worker& worker) const {
  copy_.run(worker);
  const Index columns = output_.shape[1];
  worker.phase(columns == 0 ? 0 : 1, [&](Index) {
    for (Index i = 0; i < indices_.shape[0]; ++i) {
      const Index row = fault_.place(index_at(indices_, i), output_.shape[0]);
      if (row < 0) continue;
      const Matrix target = last_axes(output_).from(row, 0);
      const Matrix matrices[] = {target, last_axes(updates_).from(i, 0), target};
      if (combine_ == ScalarFunction::copy) {
        copy_elements(1, columns, matrices[1], target);
      } else {
        apply_scalar(combine_, target.type, 1, columns, matrices, fault_);
      }
    }
  });
}

IndexCopyCall::IndexCopyCall(const IndexCopySpec& spec, const ConstTensorView& data,
                             const ConstTensorView& indices, const ConstTensorView& updates,
                             const TensorView& output, int workers)
    : axis_(spec.axis),
      copy_(data, output, workers),
      indices_(indices),
      updates_(updates),
      output_(output) {
  if (axis_ < 0 || axis_ >= data.shape.rank()) {
    fail("axis is ", axis_, ", expected 0 to ", data.shape.rank() - 1);
  }
  check_tensor({"indices", indices}, {indices.shape[0]}, DataType::s64);
  Dims slices = data.shape;
  slices[axis_] = indices.shape[0];
  check_tensor({"updates", updates}, slices, output.type);
}

void IndexCopyCall::run(Worker& worker) const {
  copy_.run(worker);
  worker.phase(1, [&](Index) {
    for (Index i = 0; i < indices_.shape[0]; ++i) {
      const Index place =
          fault_.place(index_at(indices_, i), output_.shape[axis_], /*wraps=*/false);
      if (place < 0) continue;
      ConstTensorView slice = updates_;
      TensorView target = output_;
      slice.shape[axis_] = target.shape[axis_] = 1;
      advance(slice, axis_, i);
      advance(target, axis_, place);
      copy_piece(slice, target, 0, 0, 1);
    }
  });
}

}  // namespace treadle
