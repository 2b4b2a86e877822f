// Conversions into each type, residuals, activations and masks.
#include TREADLE_ISA_HEADER

#include "kernels/activations.hpp"
#include "kernels/add.hpp"
#include "kernels/convert.hpp"
#include "kernels/kernels.hpp"
#include "kernels/masks.hpp"

namespace treadle::kernels::TREADLE_ISA {

void add_epilogue(KernelTable& table) {
  for_each_type([&]<DataType Type>() {
    table.of(Type).convert = Converter<Isa, Type>::convert;
    table.of(Type).add = add_rows<Isa, Type>;
  });
  table.activate = activate<Isa>;
  table.activation_gradient = activation_gradient<Isa>;
  table.widen_booleans = Masks<Isa>::widen;
  table.dropout_factors = Masks<Isa>::draw;
}

}  // namespace treadle::kernels::TREADLE_ISA
