// Conversions into each type, residuals and activations.
#include TREADLE_ISA_HEADER

#include "kernels/activations.hpp"
#include "kernels/add.hpp"
#include "kernels/convert.hpp"
#include "kernels/kernels.hpp"

namespace treadle::kernels::TREADLE_ISA {

void add_epilogue(KernelTable& table) {
  for_each_type([&]<DataType Type>() {
    table.of(Type).convert = Converter<Isa, Type>::convert;
    table.of(Type).add = add_rows<Isa, Type>;
  });
  table.activate = activate<Isa>;
  table.activation_gradient = activation_gradient<Isa>;
}

}  // namespace treadle::kernels::TREADLE_ISA
