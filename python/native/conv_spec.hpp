#pragma once

#include <nanobind/nanobind.h>

#include "treadle/conv.hpp"

namespace treadle::python {

/// `form` holds stride, dilation, padding, padding_end, output_padding, groups, transposed and
/// winograd.
ConvSpec conv_spec(const TensorView& weight, const nanobind::tuple& form,
                   nanobind::handle activation, Math math, DataType output_type);

}  // namespace treadle::python
