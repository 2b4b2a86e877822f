// A cache of [batch, heads, positions, size] that grows from call to call.
//
// Each head has room for more positions, so the longer tensor is the shorter one's memory with more
// written after it. The two share that copy-on-write, so to PyTorch they are as separate as `cat`
// leaves them. The storage's last bytes say how far it is filled, and only a tensor that ends there
// grows in place.
#pragma once

#include <nanobind/nanobind.h>

#include "treadle/tensor.hpp"

namespace treadle::python {

struct TensorMakers {
  nanobind::object allocate;  ///< allocate(sizes, strides, dtype)
  nanobind::object share;     ///< share(tensor, sizes, strides) starts at a lazy clone's offset.
};

/// A tensor that is to begin with the values of `past`, which `seen` views and which may be None.
/// It holds them already if it starts at the same address. `wanted` gets its data and strides here.
nanobind::object grow(nanobind::handle past, const ConstTensorView& seen, TensorView& wanted,
                      nanobind::handle dtype, const TensorMakers& makers);

}  // namespace treadle::python
