#include "treadle/matmul.hpp"

#include "base/tensor_matrix.hpp"
#include "ops/integer/arguments.hpp"
#include "ops/matmul/call.hpp"
#include "ops/product/blocking.hpp"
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

Matrix first_matrix(const Argument& tensor) {
  return {tensor.data, tensor.type, stride_from_end(tensor, 2, 0), stride_from_end(tensor, 1, 1)};
}

Index batch_size(const Dims& shape) {
  Index entries = 1;
  for (int axis = 3; axis <= shape.rank(); ++axis) entries *= size_from_end(shape, axis);
  return entries;
}

/// A larger right factor is packed by all the workers together.
constexpr Index most_own_packed_bytes = 256 * kib;

}  // namespace

struct Matmul::Operator {
  explicit Operator(const MatmulSpec& checked_spec) : spec(checked_spec) {}

  MatmulSpec spec;
};

Matmul::Matmul(const MatmulSpec& spec) {
  check_option("math", spec.math);
  if (spec.integer_factors) {
    check_any_type("output_type", spec.output_type);
    if (spec.math != Math::f32) fail("math is ", spec.math, ", expected f32 with integer factors");
  } else {
    check_option("output_type", spec.output_type);
  }
  operator_ = cached_operator<Operator>(
      cache_key("matmul", spec.math, spec.output_type, spec.integer_factors), spec);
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
  const auto bound = spec().integer_factors ? MatmulCall::integer_needs_bound : product_needs_bound;
  return bound(row_count(shape), size_from_end(shape, 1), size_from_end(left, 1), workers)
      .scratch_bytes();
}

TeamNeeds MatmulCall::integer_needs_bound(Index rows, Index columns, Index depth, int workers) {
  const PackedLayer right(active_kernels(), Encoding::given, depth, columns);
  TeamNeeds needs = right.needs_bound(rows, workers);
  needs.worker_bytes += smaller(right.bytes(), most_own_packed_bytes);
  needs.shared_bytes = right.bytes();
  return needs;
}

MatmulCall::MatmulCall(Math math, const ConstTensorView& left, const ConstTensorView& right,
                       const TensorView& output, int workers,
                       const MatmulQuantization* quantization) {
  const Argument a = Argument("left", left).of_any_type(quantization != nullptr);
  const Argument b = Argument("right", right).of_any_type(quantization != nullptr);
  const Argument c = Argument("output", output).of_any_type(quantization != nullptr);
  check_tensor(a, 2);
  check_tensor(b, 2);
  check_tensor(c, Matmul::output_shape(left.shape, right.shape));
  check_no_overlap({c}, {a, b});

  plain_ = {.rows = size_from_end(output.shape, 2),
            .columns = size_from_end(output.shape, 1),
            .depth = size_from_end(left.shape, 1),
            .math = math,
            .a = first_matrix(a),
            .b = first_matrix(b),
            .output = first_matrix(c),
            .b_is_recent = true};
  for (int axis = 3; axis <= output.shape.rank(); ++axis) {
    const auto bytes = [axis](const Argument& tensor) {
      return stride_from_end(tensor, axis, 0) * element_bytes(tensor.type);
    };
    axes_[axis - 3] = {size_from_end(output.shape, axis), bytes(a), bytes(b), bytes(c)};
    last_right_bytes_ += larger(0, (size_from_end(right.shape, axis) - 1) * bytes(b));
  }
  first_ = product_at(0);
  batch_ = batch_size(output.shape);
  // A batch that shares its right factor is one tall product, if its rows line up.
  if (batch_ > 1 && batch_size(right.shape) == 1 && row_stride_of(a) && row_stride_of(c)) {
    first_.rows *= batch_;
    first_.a = as_rows(a);
    first_.output = as_rows(c);
    batch_ = 1;
  }
  if (quantization != nullptr) {
    check_bytes(a);
    check_type(b, DataType::s8);
    plan_integers(*quantization, workers);
    return;
  }
  plan_ = plan_product(active_kernels(), first_, workers, batch_);
  needs_ = plan_.needs;
}

void MatmulCall::plan_integers(const MatmulQuantization& quantization, int workers) {
  right_scales_ =
      checked_scales({"right_scales", quantization.right_scales},
                     {"right_zero_points", quantization.right_zero_points}, first_.columns, true);
  const PackedLayer& right =
      packed_right_.emplace(active_kernels(), Encoding::given, first_.depth, first_.columns);
  first_ = right.placed_at(first_, nullptr);
  first_.a_quantization = quantization.left;
  first_.output_quantization = quantization.output;
  shares_entries_ = batch_ > 1 && right.bytes() <= most_own_packed_bytes;
  plan_ = plan_product(active_kernels(), first_, shares_entries_ ? 1 : workers);
  needs_ = plan_.needs;
  (shares_entries_ ? needs_.worker_bytes : needs_.shared_bytes) += right.bytes();
  if (shares_entries_) {
    needs_.workers = plan_product(active_kernels(), first_, workers, batch_).needs.workers;
  }
}

void MatmulCall::run_integers(Worker& worker, Index entry, std::byte* memory) const {
  const PackedLayer& right = packed_right_.value();
  const Product plain = product_at(entry);
  right.pack(worker, memory, plain, right_scales_);
  const Product product = right.placed_at(first_, memory);
  run_product(worker, entry == 0 ? product : applied(product, plain.rows, plain.a, plain.output),
              plan_, nullptr);
}

Product MatmulCall::product_at(Index entry) const {
  Product product = plain_;
  for (const BatchAxis* axis = axes_; entry > 0; ++axis) {
    const Index outer = quotient(entry, axis->size);
    const Index position = entry - outer * axis->size;
    product.a.data += position * axis->left_bytes;
    product.b.data += position * axis->right_bytes;
    product.output.data += position * axis->output_bytes;
    entry = outer;
  }
  const Index following_bytes = last_right_bytes_ - (product.b.data - plain_.b.data);
  product.b_is_followed = following_bytes >= widest_lanes * element_bytes(product.b.type);
  return product;
}

void MatmulCall::run(Worker& worker) const {
  if (shares_entries_) {
    worker.phase(batch_, [&](Index entry) {
      Worker alone = worker.alone();
      run_integers(alone, entry, worker.own_scratch() + plan_.needs.worker_bytes);
    });
  } else if (packed_right_) {
    for (Index entry = 0; entry < batch_; ++entry) {
      run_integers(worker, entry, worker.shared_scratch());
    }
  } else if (batch_ == 1) {
    run_product(worker, first_, plan_, worker.shared_scratch());
  } else {
    worker.phase(batch_ * plan_.tiles(), [&](Index tile) {
      run_product_tile(product_at(tile / plan_.tiles()), plan_, tile % plan_.tiles(),
                       worker.own_scratch());
    });
  }
}

void Matmul::forward(const ConstTensorView& left, const ConstTensorView& right,
                     const TensorView& output, const Context& context,
                     const MatmulQuantization& quantization) const {
  const Trace trace;
  const MatmulCall call(spec().math, left, right, output, worker_count(context),
                        spec().integer_factors ? &quantization : nullptr);
  const Argument scales("right_scales", quantization.right_scales);
  const Argument zero_points("right_zero_points", quantization.right_zero_points);
  check_type({"output", output}, spec().output_type);
  check_quantization("quantization.left", quantization.left, {"left", left});
  check_quantization("quantization.output", quantization.output, {"output", output});
  if (!spec().integer_factors) checked_scales(scales, zero_points, 0, false);
  if (scales.given || zero_points.given)
    check_no_overlap({{"output", output}}, {scales, zero_points});
  run_team(context, call.needs(), [&](Worker& worker) { call.run(worker); });
  trace.finish("matmul forward", "kernel=", call.kernel(), " left=", left.shape,
               " right=", right.shape, " math=", spec().math, " workers=", call.needs().workers);
}

}  // namespace treadle
