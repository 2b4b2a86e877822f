// The loops that bring values to 8 bits.
#include TREADLE_ISA_HEADER

#include "kernels/integer_convert.hpp"
#include "kernels/kernels.hpp"
#include "kernels/quantize.hpp"

namespace treadle::kernels::TREADLE_ISA {

void add_quantization(KernelTable& table) {
  table.integers = {.convert = IntegerConverter<Isa>::convert,
                    .round_activations = Quantizer<Isa>::round_activations,
                    .round_weights = Quantizer<Isa>::round_weights,
                    .scale_weights = Quantizer<Isa>::scale_weights,
                    .find_range = Quantizer<Isa>::find_range,
                    .quantize = Quantizer<Isa>::quantize};
}

}  // namespace treadle::kernels::TREADLE_ISA
