// The contraction kernels that a CPU runs, and the one function that selects among them.
#pragma once

#include "kernels/contraction.hpp"

namespace treadle {

struct KernelQuery {
  KernelForm form = KernelForm::tiles;
  /// If the CPU has instructions for this math, their kernel is selected, with its own type of B.
  Math math = Math::f32;
  /// Otherwise the kernel multiplies in f32, and widens a B of this type as it reads it.
  DataType b_type = DataType::f32;
  DataType b_rounding = DataType::f32;  ///< Only dot products on an f32 B can apply one.
  bool has_plain_a = false;             ///< The rows of A cannot be interleaved.
  bool has_safe_pairs = false;          ///< An s8 B has been through `round_weights`.
  /// Any other than `whole` selects by itself, and by whether A may be rounded block by block.
  Coding coding = Coding::whole;
  bool rounds_blocks = false;
};

class ContractionList {
 public:
  /// It is preferred to all before it, and replaces any for the same factors.
  void add(const ContractionKernel& kernel);

  /// Null only if no kernel applies that `b_rounding`, or the ISA has no narrow tiles.
  const ContractionKernel* find(const KernelQuery& query) const;

 private:
  static constexpr int capacity = 20;

  ContractionKernel kernels_[capacity] = {};
  int count_ = 0;
};

}  // namespace treadle
