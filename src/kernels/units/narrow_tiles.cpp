// Narrow tiles, for the ISAs whose vectors hold more than four columns.
#include TREADLE_ISA_HEADER

#include "kernels/narrow_tiles.hpp"
#include "kernels/describe.hpp"
#include "kernels/kernels.hpp"

namespace treadle::kernels::TREADLE_ISA {

void add_narrow_tiles(KernelTable& table) {
  ContractionKernel kernel =
      describe_tiles<NarrowMethod<Isa>>("fma_narrow", table.of(DataType::f32).convert);
  kernel.form = KernelForm::narrow_tiles;
  kernel.speed = 1;
  table.contractions.add(kernel);
}

}  // namespace treadle::kernels::TREADLE_ISA
