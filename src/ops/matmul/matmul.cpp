#include "treadle/matmul.hpp"

#include "base/tensor_matrix.hpp"
#include "ops/matmul/call.hpp"
#include "runtime/cache.hpp"
#include "runtime/cpu.hpp"
#include "runtime/trace.hpp"

namespace treadle {
namespace {

/// Axes count from the end here, as broadcasting aligns them: 1 is the last.
Index size_from_end(const Dims& shape, int axis) {
  return axis <= shape.rank() ? shape[shape.rank() - axis] : 1;
}

Index stride_from_end(const Argument& tensor, int axis, Index if_broadcast) {
  const int rank = tensor.shape.rank();
  return axis <= rank ? stride_or(tensor, rank - axis, if_broadcast) : if_broadcast;
}

/// The matrix that meets this entry of the output's batch.
Matrix matrix_at(const Argument& tensor, const Dims& output_shape, Index entry) {
  Index offset = 0;
  for (int axis = 3; entry > 0; ++axis) {
    const Index size = size_from_end(output_shape, axis);
    offset += entry % size * stride_from_end(tensor, axis, 0);
    entry /= size;
  }
  return {tensor.data + offset * element_bytes(tensor.type), tensor.type,
          stride_from_end(tensor, 2, 0), stride_from_end(tensor, 1, 1)};
}

Index batch_size(const Dims& shape) {
  Index entries = 1;
  for (int axis = 3; axis <= shape.rank(); ++axis) entries *= size_from_end(shape, axis);
  return entries;
}

}  // namespace

struct Matmul::Operator {
  explicit Operator(const MatmulSpec& checked_spec) : spec(checked_spec) {}

  MatmulSpec spec;
};

Matmul::Matmul(const MatmulSpec& spec) {
  check_option("math", spec.math);
  check_option("output_type", spec.output_type);
  operator_ = cached_operator<Operator>(cache_key("matmul", spec.math, spec.output_type), spec);
}

const MatmulSpec& Matmul::spec() const { return operator_->spec; }

Dims Matmul::output_shape(const Dims& left, const Dims& right) {
  checked_elements("left", left);
  checked_elements("right", right);
  if (left.rank() < 2) fail("left has shape ", left, ", expected 2 or more axes");
  if (right.rank() < 2) fail("right has shape ", right, ", expected 2 or more axes");
  if (size_from_end(right, 2) != size_from_end(left, 1)) {
    fail("right has shape ", right, ", expected ", size_from_end(left, 1),
         " rows to match left's shape ", left);
  }
  Dims shape = left.rank() > right.rank() ? left : right;
  const int rank = shape.rank();
  shape[rank - 1] = size_from_end(right, 1);
  shape[rank - 2] = size_from_end(left, 2);
  for (int axis = 3; axis <= rank; ++axis) {
    const Index of_left = size_from_end(left, axis);
    const Index of_right = size_from_end(right, axis);
    if (of_left != of_right && of_left != 1 && of_right != 1) {
      fail("right has shape ", right, ", expected leading axes that broadcast with left's shape ",
           left);
    }
    shape[rank - axis] = of_left == 1 ? of_right : of_left;
  }
  checked_elements("output", shape);
  return shape;
}

std::size_t Matmul::scratch_bytes(const Dims& left, const Dims& right, int workers) const {
  check_size("workers", workers, 1);
  const Dims shape = output_shape(left, right);
  return product_needs_bound(row_count(shape), size_from_end(shape, 1), size_from_end(left, 1),
                             workers)
      .scratch_bytes();
}

MatmulCall::MatmulCall(Math math, const ConstTensorView& left, const ConstTensorView& right,
                       const TensorView& output, int workers)
    : math_(math), left_(left), right_(right), output_(output) {
  const Argument a("left", left);
  const Argument b("right", right);
  const Argument c("output", output);
  check_tensor(a, 2);
  check_tensor(b, 2);
  check_tensor(c, Matmul::output_shape(left.shape, right.shape));
  check_no_overlap({c}, {a, b});

  first_ = product_at(0);
  batch_ = batch_size(output.shape);
  // A batch that shares its right factor is one tall product, if its rows line up.
  if (batch_ > 1 && batch_size(right.shape) == 1 && row_stride_of(a) && row_stride_of(c)) {
    first_.rows *= batch_;
    first_.a = as_rows(a);
    first_.output = as_rows(c);
    batch_ = 1;
  }
  plan_ = plan_product(active_kernels(), first_, workers, batch_);
}

Product MatmulCall::product_at(Index entry) const {
  const Dims& shape = output_.shape;
  return {.rows = size_from_end(shape, 2),
          .columns = size_from_end(shape, 1),
          .depth = size_from_end(left_.shape, 1),
          .math = math_,
          .a = matrix_at({"left", left_}, shape, entry),
          .b = matrix_at({"right", right_}, shape, entry),
          .output = matrix_at({"output", output_}, shape, entry)};
}

void MatmulCall::run(Worker& worker) const {
  if (batch_ == 1) {
    run_product(worker, first_, plan_, worker.shared_scratch());
    return;
  }
  worker.phase(batch_ * plan_.tiles(), [&](Index tile) {
    run_product_tile(product_at(tile / plan_.tiles()), plan_, tile % plan_.tiles(),
                     worker.own_scratch());
  });
}

void Matmul::forward(const ConstTensorView& left, const ConstTensorView& right,
                     const TensorView& output, const Context& context) const {
  const Trace trace;
  const MatmulCall call(spec().math, left, right, output, worker_count(context));
  check_type({"output", output}, spec().output_type);
  run_team(context, call.needs(), [&](Worker& worker) { call.run(worker); });
  trace.finish("matmul forward", "kernel=", call.kernel(), " left=", left.shape,
               " right=", right.shape, " math=", spec().math, " workers=", call.needs().workers);
}

}  // namespace treadle
