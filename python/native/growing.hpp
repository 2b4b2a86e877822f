// A tensor that grows along its outermost axis from call to call, such as a cache of keys.
//
// Its storage has room to spare, so the longer tensor is the shorter one's memory with more written
// after it. The two share that copy-on-write, so to PyTorch they are as separate as `cat` leaves
// them. The storage's last bytes say how far it is filled, and only a tensor that ends there grows
// in place.
#pragma once

#include <nanobind/nanobind.h>

#include "treadle/tensor.hpp"

namespace treadle::python {

struct TensorMakers {
  nanobind::object allocate;  ///< allocate(sizes, strides, dtype)
  nanobind::object share;     ///< share(tensor, sizes, strides) starts at a lazy clone's offset.
};

/// A tensor that is to begin with the values of `past`, which `seen` views. It holds them already
/// if it starts at the same address. `wanted` is dense, and gets its data here.
nanobind::object grow(nanobind::handle past, const ConstTensorView& seen, TensorView& wanted,
                      nanobind::handle dtype, const TensorMakers& makers);

}  // namespace treadle::python
