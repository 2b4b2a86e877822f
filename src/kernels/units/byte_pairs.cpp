// Integer products for an ISA that has no instruction for them: two depths of s8 at a time,
// multiplied in 16 bits.
#include TREADLE_ISA_HEADER

#include "kernels/describe.hpp"
#include "kernels/integer_method.hpp"
#include "kernels/kernels.hpp"

namespace treadle::kernels::TREADLE_ISA {
namespace {

struct PairMethod : IntegerMethod<PairMethod, Isa, DataType::s8, 2> {
  using Halves = Isa::Halves;

  static constexpr int tile_rows = 4;

  TREADLE_INLINE static Halves load_a(const void* address) {
    return load_bytes<std::uint16_t>(address) + Halves{};
  }
  TREADLE_INLINE static Halves load_b(const void* address) { return load_bytes<Halves>(address); }
  TREADLE_INLINE static Vec add(Halves b_pairs, Halves a_pair, Vec sum) {
    return Isa::add_pair_products(a_pair, b_pairs, sum);
  }
};

}  // namespace

void add_byte_pairs(KernelTable& table) {
  table.contractions.add(
      describe_integer_tiles<PairMethod>("byte_pairs", 1, table.integers.convert));
}

}  // namespace treadle::kernels::TREADLE_ISA
