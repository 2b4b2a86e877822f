#pragma once

#include <optional>

#include "ops/product/packed_layer.hpp"
#include "treadle/matmul.hpp"

namespace treadle {

/// The checks and the plan of one batch of products. With a `quantization`, the factors are
/// integers, and each right one is packed into scratch.
class MatmulCall {
 public:
  MatmulCall(Math math, const ConstTensorView& left, const ConstTensorView& right,
             const TensorView& output, int workers,
             const MatmulQuantization* quantization = nullptr);

  static TeamNeeds integer_needs_bound(Index rows, Index columns, Index depth, int workers);

  const TeamNeeds& needs() const { return needs_; }
  const char* kernel() const { return plan_.kernel->name; }
  void run(Worker& worker) const;

 private:
  struct BatchAxis {
    Index size;
    Index left_bytes;
    Index right_bytes;
    Index output_bytes;
  };

  Product product_at(Index entry) const;
  void plan_integers(const MatmulQuantization& quantization, int workers);
  /// Packs the right factor at `memory`, and multiplies.
  void run_integers(Worker& worker, Index entry, std::byte* memory) const;

  Product plain_;                   ///< The first entry, as it was given.
  BatchAxis axes_[Dims::max_rank];  ///< From the innermost.
  Index last_right_bytes_ = 0;      ///< From that entry's right factor to the last in memory.
  Index batch_;
  Product first_;  ///< What the plan is for.
  ProductPlan plan_;
  TeamNeeds needs_;
  std::optional<PackedLayer> packed_right_;
  GivenScales right_scales_;
  bool shares_entries_ = false;  ///< Each worker takes whole integer products.
};

}  // namespace treadle
