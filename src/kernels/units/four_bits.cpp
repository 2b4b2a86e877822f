// Products on weights of 4 bits, with the instructions that every ISA has.
#include TREADLE_ISA_HEADER

#include "kernels/block_scaled.hpp"
#include "kernels/kernels.hpp"
#include "kernels/sub_scaled_pack.hpp"

namespace treadle::kernels::TREADLE_ISA {

void add_four_bits(KernelTable& table) {
  // Only x86 has one instruction for pairs of bytes. AVX2 has a third pipe for their additions.
  constexpr float speed = Isa::byte_type == DataType::s8 ? 1 : Isa::lanes == 8 ? 2 : 1.4F;
  using Dots = PairDots<Isa>;
  ContractionList& list = table.contractions;

  ContractionKernel sub_scaled =
      describe_nibbles<SubScaledMethod<Dots>>("int4", speed, table.integers.convert);
  sub_scaled.sum_type = DataType::s32;
  sub_scaled.pack_b = SubScaledPacker<Isa>::pack;
  sub_scaled.widen_b = SubScaledPacker<Isa>::widen;
  list.add(sub_scaled);

  ContractionKernel exact =
      describe_nibbles<ExactBlockMethod<Isa>>("f32_blocks", 0.7F, table.of(DataType::f32).convert);
  exact.widen_b = ExactBlockMethod<Isa>::widen;
  list.add(exact);
  list.add(describe_rounded_blocks<Dots>("int8_blocks", speed));
}

}  // namespace treadle::kernels::TREADLE_ISA
