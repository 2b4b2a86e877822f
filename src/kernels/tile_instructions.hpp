// The instructions of Intel's AMX. They are assembly, because g++ 12's intrinsics declare too
// little memory as read, and cannot take a tile's number from a template.
#pragma once

#include "base/arithmetic.hpp"

namespace treadle::kernels {

struct TileInstructions {
  /// Both take 64 bytes. Loading clears every tile.
  TREADLE_INLINE static void load_config(const void* config) {
    asm volatile("ldtilecfg (%0)" : : "r"(config) : "memory");
  }
  TREADLE_INLINE static void store_config(void* config) {
    asm volatile("sttilecfg (%0)" : : "r"(config) : "memory");
  }
  TREADLE_INLINE static void release() { asm volatile("tilerelease"); }

  template <int Tile>
  TREADLE_INLINE static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
  }
  template <int Tile>
  TREADLE_INLINE static void load(const void* rows, Index row_bytes) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2"
                 :
                 : "r"(rows), "r"(row_bytes), "i"(Tile)
                 : "memory");
  }
  /// A load of what need not stay in L1.
  template <int Tile>
  TREADLE_INLINE static void stream(const void* rows, Index row_bytes) {
    asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2"
                 :
                 : "r"(rows), "r"(row_bytes), "i"(Tile)
                 : "memory");
  }
  template <int Tile>
  TREADLE_INLINE static void store(void* rows, Index row_bytes) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)"
                 :
                 : "r"(rows), "r"(row_bytes), "i"(Tile)
                 : "memory");
  }

  /// Sums += A * B, in f32.
  template <int Sums, int A, int B>
  TREADLE_INLINE static void add_bf16_products() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(A), "i"(B));
  }
  /// The same in s32, of u8 by s8.
  template <int Sums, int A, int B>
  TREADLE_INLINE static void add_byte_products() {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(A), "i"(B));
  }
};

}  // namespace treadle::kernels
