#pragma once

#include <optional>

#include "ops/product/packed_layer.hpp"
#include "treadle/matmul.hpp"

namespace treadle {

/// The checks and the plan of one batch of products. The views must outlive it. With a
/// `quantization`, the factors are integers, and each right one is packed into scratch.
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
  Product product_at(Index entry) const;
  void plan_integers(const MatmulQuantization& quantization, int workers);
  /// Packs the right factor at `memory`, and multiplies.
  void run_integers(Worker& worker, Index entry, std::byte* memory) const;

  Math math_;
  const ConstTensorView& left_;
  const ConstTensorView& right_;
  const TensorView& output_;
  Index batch_;
  Product first_;
  ProductPlan plan_;
  TeamNeeds needs_;
  std::optional<PackedLayer> packed_right_;
  GivenScales right_scales_;
  bool shares_entries_ = false;  ///< Each worker takes whole integer products.
};

}  // namespace treadle
