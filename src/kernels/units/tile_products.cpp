// Products by TDPBF16PS and TDPBUSD.
#include "kernels/isa/amx.hpp"

#include "kernels/amx_config.hpp"
#include "kernels/amx_contract.hpp"
#include "kernels/contract.hpp"
#include "kernels/integer_method.hpp"
#include "kernels/kernels.hpp"

namespace treadle::kernels::amx {
namespace {

/// It gives the templates over it no linkage.
struct LocalTiles : Tiles {};

template <DataType AType, DataType BType>
struct AmxMethod {
  using Isa = amx::Isa;
  using Tiles = LocalTiles;
  using Config = AmxConfig<Tiles>;

  /// Rows of sums that the tiles have stored.
  template <int Rows, int Vectors>
  struct Tile {
    const float* values;

    TREADLE_INLINE Isa::Vec sum(int row, int vector) const {
      return load_bytes<Isa::Vec>(values + Index{row * Vectors + vector} * Isa::lanes);
    }
  };

  static constexpr int tile_rows = 2 * Config::most_rows;
  static constexpr int group = 4 / element_bytes(AType);
  static constexpr PanelLayout a{AType, 1, group};
  static constexpr PanelLayout b{BType, Isa::panel_vectors * Isa::lanes, group};

  template <int Sums, int A, int B>
  TREADLE_INLINE static void add_products() {
    if constexpr (is_integer(AType)) {
      Tiles::add_byte_products<Sums, A, B>();
    } else {
      Tiles::add_bf16_products<Sums, A, B>();
    }
  }
};

using Bf16Method = AmxMethod<DataType::bf16, DataType::bf16>;
using ByteMethod = AmxMethod<DataType::u8, DataType::s8>;

/// For up to two rows, VPDPBUSD gets through a tile of B as fast, and sets nothing up. Integer sums
/// are the same in any order. To follow TDPBF16PS's order, vectors would take twice its time.
using FewRowsMethod = QuadMethod<Isa, 2>;

void contract_bytes(const Contraction& work) {
  (work.rows <= FewRowsMethod::tile_rows ? Contractor<FewRowsMethod>::contract
                                         : AmxContractor<ByteMethod>::contract)(work);
}

/// The vector instruction's kernel has the same layouts, so it lends its packers.
TREADLE_INLINE ContractionKernel on_tiles(ContractionKernel kernel, const char* name,
                                          void (*contract)(const Contraction&)) {
  // In 16 cycles, a tile product does the work of 256 such instructions, which take 128.
  constexpr float gain = 8;
  kernel.name = name;
  kernel.tile_rows = Bf16Method::tile_rows;
  kernel.speed *= gain;
  kernel.needs_contiguous_a = true;
  kernel.contract = contract;
  return kernel;
}

}  // namespace

void add_tile_products(KernelTable& table) {
  ContractionList& list = table.contractions;
  list.add(
      on_tiles(*list.find({.math = Math::bf16}), "tdpbf16", AmxContractor<Bf16Method>::contract));
  list.add(on_tiles(*list.find({.b_type = DataType::s8}), "tdpbusd", contract_bytes));
  table.save_thread = [](ThreadState& state) { Bf16Method::Config::save(state); };
  table.restore_thread = [](const ThreadState& state) { Bf16Method::Config::restore(state); };
}

}  // namespace treadle::kernels::amx
