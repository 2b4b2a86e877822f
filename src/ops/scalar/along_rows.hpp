// The operators that go along each row of a matrix. Each is one phase.
#pragma once

#include "base/checks.hpp"
#include "ops/scalar/spec.hpp"
#include "ops/tiling.hpp"

namespace treadle {

class RowsCall {
 public:
  const TeamNeeds& needs() const { return tiling_.needs; }
  static const char* kernel() { return "scalar"; }

 protected:
  /// The output has `columns` columns of that type.
  RowsCall(const ConstTensorView& input, const TensorView& output, Index columns, DataType type,
           int workers);

  /// Calls `body(input, output)` on the start of each row.
  template <class Body>
  void for_each_row(Worker& worker, const Body& body) const {
    worker.phase(columns_ == 0 ? 0 : tiling_.tiles, [&](Index tile) {
      const Range rows = even_part(rows_, tiling_.tiles, tile);
      for (Index row = rows.begin; row < rows.end; ++row)
        body(input_.from(row, 0), output_.from(row, 0));
    });
  }

  Matrix input_;
  Matrix output_;
  Index rows_;
  Index length_;
  Index columns_;
  Tiling tiling_;
};

class FoldCall : public RowsCall {
 public:
  FoldCall(const FoldSpec& spec, const ConstTensorView& input, const TensorView& output,
           int workers)
      : RowsCall(input, output, spec.is_running ? input.shape[1] : 1, input.type, workers),
        spec_(spec) {}

  void run(Worker& worker) const;

 private:
  FoldSpec spec_;
};

class RankCall : public RowsCall {
 public:
  RankCall(const RankSpec& spec, const ConstTensorView& input, const TensorView& output,
           int workers);

  void run(Worker& worker) const;

 private:
  RankSpec spec_;
};

/// On matrices of one row.
class PlacesCall : public RowsCall {
 public:
  PlacesCall(const ConstTensorView& input, const TensorView& output, int workers)
      : RowsCall(input, output, output.shape[1], DataType::s64, workers) {
    check_type({"input", input}, DataType::boolean);
  }

  void run(Worker& worker) const;
};

}  // namespace treadle
