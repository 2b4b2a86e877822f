// The operators that move rows by indices.
#pragma once

#include "ops/rearrange/copy.hpp"
#include "ops/scalar/elements.hpp"
#include "ops/scalar/spec.hpp"

namespace treadle {

class GatherCall {
 public:
  GatherCall(const GatherSpec& spec, const ConstTensorView& data, const ConstTensorView& indices,
             const TensorView& output, int workers);

  const TeamNeeds& needs() const { return tiling_.needs; }
  void run(Worker& worker) const;
  void check() const { fault_.check(); }

 private:
  GatherSpec spec_;
  ConstTensorView data_;
  ConstTensorView indices_;
  TensorView output_;
  Tiling tiling_;
  IndexFault fault_;
};

/// After the copy, one worker applies the updates, so that their order is fixed.
class ScatterCall {
 public:
  ScatterCall(const ScatterSpec& spec, const ConstTensorView& data, const ConstTensorView& indices,
              const ConstTensorView& updates, const TensorView& output, int workers);

  const TeamNeeds& needs() const { return copy_.needs(); }
  static const char* kernel() { return "scalar"; }
  void run(Worker& worker) const;
  void check() const { fault_.check(); }

 private:
  ScalarFunction combine_;
  CopyCall copy_;
  ConstTensorView indices_;
  ConstTensorView updates_;
  TensorView output_;
  IndexFault fault_;
};

/// As a scatter, with whole slices.
class IndexCopyCall {
 public:
  IndexCopyCall(const IndexCopySpec& spec, const ConstTensorView& data,
                const ConstTensorView& indices, const ConstTensorView& updates,
                const TensorView& output, int workers);

  const TeamNeeds& needs() const { return copy_.needs(); }
  void run(Worker& worker) const;
  void check() const { fault_.check(); }

 private:
  int axis_;
  CopyCall copy_;
  ConstTensorView indices_;
  ConstTensorView updates_;
  TensorView output_;
  IndexFault fault_;
};

}  // namespace treadle
