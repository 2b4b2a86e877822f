// The operators that fill a vector from no input. Each is one phase.
#pragma once

#include <atomic>
#include <vector>

#include "base/checks.hpp"
#include "ops/scalar/spec.hpp"
#include "ops/tiling.hpp"

namespace treadle {

/// With the given values, or without any with 0, 1, 2 and so on.
class IntegersCall {
 public:
  IntegersCall(std::vector<Index> values, const TensorView& output);

  static TeamNeeds needs() { return {}; }
  static const char* kernel() { return "scalar"; }
  void run(Worker& worker) const;

 private:
  std::vector<Index> values_;
  Matrix output_;
  Index count_;
};

/// A value depends on the seed, the number of the run and its place, and so not on the threads.
class RandomCall {
 public:
  RandomCall(const RandomSpec& spec, const TensorView& output, int workers);

  const TeamNeeds& needs() const { return tiling_.needs; }
  static const char* kernel() { return "scalar"; }
  void run(Worker& worker) const;

 private:
  bool is_normal_;
  mutable std::uint64_t key_;
  Matrix output_;
  Index count_;
  Tiling tiling_;
};

}  // namespace treadle
