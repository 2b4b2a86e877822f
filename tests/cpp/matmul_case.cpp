#include "matmul_case.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "support/compare.hpp"
#include "support/reference.hpp"

namespace treadle::test {
namespace {

Index from_end(const Dims& shape, int place) {
  return place <= shape.rank() ? shape[shape.rank() - place] : 1;
}

/// The matrix of a factor that goes into the output's matrix number `index`.
Values matrix_for(const Values& values, const Dims& shape, const Dims& output_shape, Index index) {
  const Index size = from_end(shape, 1) * from_end(shape, 2);
  Index offset = 0;
  Index stride = size;
  for (int place = 3; place <= output_shape.rank(); ++place) {
    offset += index % from_end(output_shape, place) % from_end(shape, place) * stride;
    index /= from_end(output_shape, place);
    stride *= from_end(shape, place);
  }
  return {values.begin() + offset, values.begin() + offset + size};
}

}  // namespace

MatmulCase MatmulCase::draw(Random& random, Index max_multiply_adds) {
  std::vector<Index> left;
  std::vector<Index> right;
  std::vector<Index> output;
  for (Index axes = random.between(0, 3); axes > 0; --axes) {
    const Index size = random.one_in(30) ? 0 : random.between(1, 4);
    const Index broadcast = random.between(0, 3);
    // A factor's leading axis of size 1 may as well be absent.
    if (broadcast != 0 || !left.empty() || random.one_in(2)) {
      left.push_back(broadcast == 0 ? 1 : size);
    }
    if (broadcast != 1 || !right.empty() || random.one_in(2)) {
      right.push_back(broadcast == 1 ? 1 : size);
    }
    output.push_back(size);
    max_multiply_adds /= std::max<Index>(size, 1);
  }
  const auto [rows, depth, columns] = random.product_shape(max_multiply_adds);
  left.insert(left.end(), {rows, depth});
  right.insert(right.end(), {depth, columns});
  output.insert(output.end(), {rows, columns});

  const MatmulSpec spec{random.math(), random.type()};
  const double deviation = 1 / std::sqrt(static_cast<double>(depth + 1));
  return {spec, random.input(Dims(left), random.type()),
          random.input(Dims(right), random.type(), deviation),
          random.output(Dims(output), spec.output_type)};
}

std::string MatmulCase::description() const {
  return describe(left) + " times " + describe(right) + " into " + describe(output) + ", math " +
         std::to_string(static_cast<int>(spec.math));
}

Values MatmulCase::run(const Context& context) {
  output.erase();
  Matmul(spec).forward(left.view(), right.view(), output.view(), context);
  return output.values();
}

Values MatmulCase::expected() const {
  const Values lefts = factor(left, spec.math);
  const Values rights = factor(right, spec.math);
  const Dims& shape = output.shape();
  Values result;
  for (Index index = 0; std::ssize(result) < element_count(shape); ++index) {
    const Values product =
        multiply(matrix_for(lefts, left.shape(), shape, index),
                 matrix_for(rights, right.shape(), shape, index), from_end(shape, 2),
                 from_end(left.shape(), 1), from_end(shape, 1));
    result.insert(result.end(), product.begin(), product.end());
  }
  return result;
}

void MatmulCase::expect_output() const {
  const double tolerance =
      accuracy(output.type(), may_round(spec.math) ? DataType::bf16 : DataType::f32);
  EXPECT_TRUE(is_close(output.values(), expected(), tolerance, 1)) << description();
  EXPECT_TRUE(output.written_exactly()) << description();
}

}  // namespace treadle::test
