// Makes the descriptor of a contraction kernel from its template.
#pragma once

#include "kernels/contract.hpp"
#include "kernels/integer_pack.hpp"
#include "kernels/pack.hpp"

namespace treadle::kernels {

template <class Method>
TREADLE_INLINE ContractionKernel describe_tiles(const char* name,
                                                void (*pack_a)(const Conversion&)) {
  using Isa = typename Method::Isa;
  return {.name = name,
          .form = KernelForm::tiles,
          .a = Method::a,
          .b = Method::b,
          .lanes = Isa::lanes,
          .tile_rows = Isa::tile_rows,
          .speed = Method::b.group,
          .contract = Contractor<Method>::contract,
          .pack_a = pack_a,
          .pack_b = Packer<Isa, Method::b.type, Method::b.group>::pack};
}

template <class Method>
TREADLE_INLINE ContractionKernel describe_integer_tiles(const char* name, float speed,
                                                        void (*pack_a)(const Conversion&)) {
  using Isa = typename Method::Isa;
  return {.name = name,
          .form = KernelForm::tiles,
          .a = Method::a,
          .b = Method::b,
          .sum_type = DataType::s32,
          .lanes = Isa::lanes,
          .tile_rows = Geometry<Method>::tile_rows,
          .speed = speed,
          .contract = Contractor<Method>::contract,
          .pack_a = pack_a,
          .pack_b = IntegerPacker<Method>::pack};
}

}  // namespace treadle::kernels
