// The shapes of AMX's eight tiles, which are a state of each thread.
#pragma once

#include "kernels/access.hpp"
#include "kernels/thread_state.hpp"

namespace treadle::kernels {

template <class Tiles>
struct AmxConfig {
  static constexpr int most_rows = 16;
  static constexpr int most_row_bytes = 64;
  /// Four tiles of sums come first, then two of A and two of B.
  static constexpr int first_a = 4;
  static constexpr int first_b = 6;

  /// For `rows` of A and of the sums, and `groups` words of depth.
  TREADLE_INLINE static void set(Index rows, Index groups) {
    Layout config{.palette = 1};
    for (int tile = 0; tile < first_b + 2; ++tile) {
      const bool is_a = tile >= first_a && tile < first_b;
      config.row_bytes[tile] = static_cast<std::uint16_t>(is_a ? 4 * groups : most_row_bytes);
      config.rows[tile] = static_cast<std::uint8_t>(tile < first_b ? rows : groups);
    }
    adopt(&config);
  }

  TREADLE_INLINE static void save(ThreadState& state) { Tiles::store_config(&state); }

  /// A host may count on its own shapes. Without any, the thread's state is small again.
  TREADLE_INLINE static void restore(const ThreadState& state) {
    load_bytes<Layout>(&state).palette == 0 ? Tiles::release() : adopt(&state);
  }

 private:
  struct Layout {
    std::uint8_t palette;  ///< Zero if no tile is in use.
    std::uint8_t reserved[15] = {};
    std::uint16_t row_bytes[16] = {};
    std::uint8_t rows[16] = {};
  };
  static_assert(sizeof(Layout) == sizeof(ThreadState));

  /// Loading takes ten times as long as looking. And a host may have set others since the last
  /// call.
  TREADLE_INLINE static void adopt(const void* config) {
    ThreadState current;
    save(current);
    if (__builtin_memcmp(&current, config, sizeof current) != 0) Tiles::load_config(config);
  }
};

}  // namespace treadle::kernels
