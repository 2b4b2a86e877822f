// Instantiates every kernel for one ISA.
#pragma once

#include "kernels/activations.hpp"
#include "kernels/cells.hpp"
#include "kernels/contract.hpp"
#include "kernels/depthwise.hpp"
#include "kernels/dot.hpp"
#include "kernels/elementwise.hpp"
#include "kernels/epilogue.hpp"
#include "kernels/interpolate.hpp"
#include "kernels/kernels.hpp"
#include "kernels/magnitudes.hpp"
#include "kernels/norms.hpp"
#include "kernels/pack.hpp"
#include "kernels/pool.hpp"
#include "kernels/softmax.hpp"
#include "kernels/winograd.hpp"

namespace treadle::kernels {

template <class Method>
consteval ContractionKernel contraction_kernel(const char* name) {
  using Isa = typename Method::Isa;
  constexpr int a_group = Method::a.width == 1 ? 1 : Method::a.group;
  return {.name = name,
          .a = Method::a,
          .b = Method::b,
          .tile_rows = Isa::tile_rows,
          .contract = Contractor<Method>::contract,
          .pack_a = Packer<Isa, Method::a.type, a_group>::pack,
          .pack_b = Packer<Isa, Method::b.type, Method::b.group>::pack};
}

template <class Isa, DataType BType, bool RoundB>
consteval ContractionKernel dot_kernel() {
  return {.name = "dot",
          .a = {DataType::f32, 1, 1},
          .b = {BType, 1, 1},
          .tile_rows = Isa::dot_rows,
          .contract = DotProducts<Isa, BType, RoundB>::contract,
          .pack_a = Packer<Isa, DataType::f32, 1>::pack,
          .pack_b = nullptr};
}

template <class Isa>
consteval KernelTable make_table(const char* name, ContractionKernel bf16 = {},
                                 ContractionKernel bf16_rows = {}) {
  return {.name = name,
          .lanes = Isa::lanes,
          .f32 = contraction_kernel<FmaMethod<Isa, DataType::f32>>("fma"),
          .widening = contraction_kernel<FmaMethod<Isa, DataType::bf16>>("fma_widening"),
          .bf16 = bf16,
          .bf16_rows = bf16_rows,
          .dot_f32 = dot_kernel<Isa, DataType::f32, false>(),
          .dot_bf16 = dot_kernel<Isa, DataType::bf16, false>(),
          .dot_rounding = dot_kernel<Isa, DataType::f32, true>(),
          .finish = finish<Isa>,
          .activation_gradient = activation_gradient<Isa>,
          .cell_forward = Cells<Isa>::forward,
          .cell_backward = Cells<Isa>::backward,
          .dropout = Cells<Isa>::dropout,
          .depthwise = Depthwise<Isa, false>::run,
          .depthwise_gradient = Depthwise<Isa, true>::run,
          .spread = spread<Isa>,
          .winograd_squares = {winograd_kernels<Isa, 4, true>(), winograd_kernels<Isa, 2, true>()},
          .winograd_line = winograd_kernels<Isa, 4, false>(),
          .pixel_magnitudes = Magnitudes<Isa>::of_pixels,
          .norms = {.normalize = Norms<Isa>::normalize,
                    .softmax = Softmax<Isa>::along_rows,
                    .sum_lines = Norms<Isa>::sum_lines,
                    .scale_lines = Norms<Isa>::scale_lines,
                    .weigh_scores = Softmax<Isa>::weigh_scores},
          .pool = Pooling<Isa>::run,
          .apply = Elementwise<Isa>::apply,
          .interpolate = interpolate<Isa>};
}

}  // namespace treadle::kernels
