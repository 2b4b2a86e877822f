// The kernels that run along rows: dot products, recurrent cells, softmax, chains, resizing.
#include TREADLE_ISA_HEADER

#include "kernels/cells.hpp"
#include "kernels/dot.hpp"
#include "kernels/elementwise.hpp"
#include "kernels/interpolate.hpp"
#include "kernels/kernels.hpp"
#include "kernels/rotary.hpp"
#include "kernels/softmax.hpp"

namespace treadle::kernels::TREADLE_ISA {
namespace {

template <DataType BType, DataType Rounding>
ContractionKernel describe_dots(void (*pack_a)(const Conversion&)) {
  return {.name = "dot",
          .form = KernelForm::dots,
          .a = {DataType::f32, 1, 1},
          .b = {BType, 1, 1},
          .b_rounding = Rounding,
          .lanes = Isa::lanes,
          .tile_rows = Isa::dot_rows,
          .contract = DotProducts<Isa, BType, Rounding>::contract,
          .pack_a = pack_a};
}

}  // namespace

void add_vector(KernelTable& table) {
  using enum DataType;
  const auto pack_a = table.of(f32).convert;
  for_each_type([&]<DataType Type>() {
    table.contractions.add(describe_dots<Type, f32>(pack_a));
    if constexpr (Type != f32) table.contractions.add(describe_dots<f32, Type>(pack_a));
  });
  table.cell_forward = Cells<Isa>::forward;
  table.cell_backward = Cells<Isa>::backward;
  table.dropout = Cells<Isa>::dropout;
  table.norms.softmax = Softmax<Isa>::along_rows;
  table.norms.weigh_scores = Softmax<Isa>::weigh_scores;
  table.rotate_halves = rotate_halves<Isa>;
  table.apply = Elementwise<Isa>::apply;
  table.interpolate = interpolate<Isa>;
}

}  // namespace treadle::kernels::TREADLE_ISA
