// One batched product with its tensors, and what the reference says that it should give.
#pragma once

#include <string>

#include "support/random.hpp"
#include "support/tensor.hpp"
#include "treadle/matmul.hpp"

namespace treadle::test {

struct MatmulCase {
  /// Up to three batch axes that broadcast, in random types and strides.
  static MatmulCase draw(Random& random, Index max_multiply_adds);

  std::string description() const;
  /// Erases the output first.
  Values run(const Context& context = {});
  Values expected() const;
  void expect_output() const;

  MatmulSpec spec;
  Tensor left;
  Tensor right;
  Tensor output;
};

}  // namespace treadle::test
