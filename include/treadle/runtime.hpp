// What the whole process shares: the choice of kernels, and the cache of operators.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "treadle/api.h"

namespace treadle {

/// The library's version, such as "0.1.0".
TREADLE_API std::string_view version();

/// The kernels in use, such as "avx2": the best that the CPU runs and TREADLE_MAX_ISA allows.
TREADLE_API std::string_view isa();

struct CacheStats {
  std::size_t entries = 0;
  std::size_t bytes = 0;
  std::size_t limit = 0;
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t evictions = 0;
};

/// Constructing an operator looks its spec up in the cache, which holds no weights and no scratch.
TREADLE_API CacheStats cache_stats();

/// The least recently used entries leave first. Operators that exist stay valid.
TREADLE_API void set_cache_limit(std::size_t bytes);

/// Drops every entry and zeroes the counters.
TREADLE_API void clear_cache();

}  // namespace treadle
