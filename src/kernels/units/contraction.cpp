// The register tiles that multiply in f32, on a B of each type.
#include TREADLE_ISA_HEADER

#include "kernels/describe.hpp"
#include "kernels/kernels.hpp"

namespace treadle::kernels::TREADLE_ISA {

void add_contraction(KernelTable& table) {
  table.lanes = Isa::lanes;
  for_each_type([&]<DataType Type>() {
    const char* name = Type == DataType::f32 ? "fma" : "fma_widening";
    table.contractions.add(
        describe_tiles<FmaMethod<Isa, Type>>(name, table.of(DataType::f32).convert));
  });
}

}  // namespace treadle::kernels::TREADLE_ISA
