// What convolution needs beside the contraction: depthwise lines and Winograd's transforms.
#include TREADLE_ISA_HEADER

#include "kernels/depthwise.hpp"
#include "kernels/kernels.hpp"
#include "kernels/magnitudes.hpp"
#include "kernels/winograd.hpp"

namespace treadle::kernels::TREADLE_ISA {

void add_convolution(KernelTable& table) {
  for_each_type([&]<DataType Type>() {
    if constexpr (Type == DataType::f32) {
      table.of(Type).depthwise = Depthwise<Isa, false>::run;
    } else {
      table.of(Type).depthwise = slide_over_narrow<Isa, Type>;
    }
  });
  table.depthwise_gradient = Depthwise<Isa, true>::run;
  table.spread = spread<Isa>;
  table.winograd_squares[0] = winograd_kernels<Isa, 4, true>();
  table.winograd_squares[1] = winograd_kernels<Isa, 2, true>();
  table.winograd_line = winograd_kernels<Isa, 4, false>();
  table.pixel_magnitudes = Magnitudes<Isa>::of_pixels;
}

}  // namespace treadle::kernels::TREADLE_ISA
