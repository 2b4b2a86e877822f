#include "onnx/operators/products.hpp"

#include "onnx/operators/integer_layers.hpp"

namespace treadle::onnx {
namespace {

Expr linear(const Call& c, const Expr& x, const Expr& weight, const Expr& bias) {
  const bool joins = bias && bias.constant() != nullptr && bias.rank() <= x.rank() &&
                     bias.rank() > 0 && product(bias.shape()).is_same(weight.size(1)) &&
                     bias.size(-1).is_same(weight.size(1));
  const LinearOp op{.math = c.math(x.type()), .quantize = c.options().quantize};
  Ints shape = x.shape();
  shape.back() = weight.size(1);
  const Expr result = reshape(c.builder().add(op, {as_matrix(x, x.rank() - 1), transpose(weight),
                                                   joins ? flatten(bias) : Expr()}),
                              shape);
  return bias && !joins ? result + bias : result;
}

Expr gemm(Call& c) {
  const auto factor = [&](std::size_t index, std::string_view transposes) {
    return c.integer(transposes, 0) != 0 && c[index].rank() > 1 ? transpose(c[index]) : c[index];
  };
  const DataType type = c[0].type();
  const auto scaled = [&](const Expr& x, double factor_of_x) {
    return is_integer(type) && factor_of_x != 1 ? cast(x, DataType::f64) * factor_of_x
                                                : x * factor_of_x;
  };
  const double alpha = c.real("alpha", 1);
  const double beta = c.real("beta", 1);
  const Expr bias = c.optional(2) && beta != 0 ? scaled(c[2], beta) : Expr();
  if (alpha == 1 && !is_integer(type))
    return matmul(c, factor(0, "transA"), factor(1, "transB"), bias);
  const Expr result = scaled(matmul(c, factor(0, "transA"), factor(1, "transB")), alpha);
  return cast(!bias                            ? result
              : result.type() == DataType::f64 ? result + bias
                                               : bias + result,
              type);
}

constexpr Operator product_table[] = {
    {"MatMul", [](Call& c) { return matmul(c, c[0], c[1]); }},
    {"Gemm", gemm, "alpha beta transA transB"},
};

}  // namespace

Expr matmul(const Call& c, const Expr& left, const Expr& right, const Expr& bias) {
  if (left.size(-1) != right.size(right.rank() == 1 ? 0 : -2)) {
    fail("shapes ", hints_of(left.shape()), " and ", hints_of(right.shape()),
         " cannot be multiplied");
  }
  if (Expr on_integers = dequantized_matmul(left, right, bias)) return on_integers;
  if (is_float(left.type()) && right.rank() == 2 && right.constant() != nullptr)
    return linear(c, left, right, bias);
  const Expr a = left.rank() == 1 ? unsqueeze(left, 0) : left;
  const Expr b = right.rank() == 1 ? unsqueeze(right, 1) : right;
  Expr result;
  if (is_float(a.type())) {
    result = c.builder().add(MatmulSpec{.math = c.math(a.type())}, {a, b});
  } else {
    const Expr terms = unsqueeze(a, -2) * unsqueeze(transpose(b), -3);
    result = squeeze(sum(terms, {-1}), -1);
  }
  if (left.rank() == 1) result = squeeze(result, -2);
  if (right.rank() == 1) result = squeeze(result, -1);
  return bias ? result + bias : result;
}

Operators product_operators() { return product_table; }

}  // namespace treadle::onnx
