// The contraction kernels that multiply in f32, on a B of each type.
#include TREADLE_ISA_HEADER

#include "kernels/describe.hpp"
#include "kernels/dot.hpp"
#include "kernels/kernels.hpp"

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

void add_contraction(KernelTable& table) {
  using enum DataType;
  table.lanes = Isa::lanes;
  const auto pack_a = table.of(f32).convert;
  for_each_type([&]<DataType Type>() {
    const char* name = Type == f32 ? "fma" : "fma_widening";
    table.contractions.add(describe_tiles<FmaMethod<Isa, Type>>(name, pack_a));
    table.contractions.add(describe_dots<Type, f32>(pack_a));
    if constexpr (Type != f32) table.contractions.add(describe_dots<f32, Type>(pack_a));
  });
}

}  // namespace treadle::kernels::TREADLE_ISA
