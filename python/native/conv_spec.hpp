#pragma once

#include <nanobind/nanobind.h>

#include "treadle/conv.hpp"

namespace treadle::python {

/// As in PyTorch, one integer, bare or in a sequence, stands for every axis.
Dims parse_axes(nanobind::handle value, const char* name, int axes);

/// `form` holds stride, dilation, padding, padding_end, output_padding, groups, transposed and
/// winograd.
ConvSpec conv_spec(const TensorView& weight, const nanobind::tuple& form,
                   nanobind::handle activation, Math math, DataType output_type);

}  // namespace treadle::python
