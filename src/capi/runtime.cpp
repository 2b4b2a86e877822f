#include "treadle/runtime.hpp"

#include <algorithm>
#include <cstring>

#include "capi/arguments.hpp"
#include "capi/status.hpp"

using namespace treadle;
using namespace treadle::capi;

// The version and the names of the ISAs are views of whole literals, so each ends in a zero.
const char* treadle_version() { return version().data(); }

treadle_status treadle_isa(const char** name) {
  return guarded([&] { required("name", name) = isa().data(); });
}

treadle_status treadle_worker_count(const treadle_context* context, int32_t* workers) {
  return guarded([&] { required("workers", workers) = worker_count(HostContext(context)); });
}

treadle_status treadle_get_cache_stats(treadle_cache_stats* stats) {
  return guarded([&] {
    const std::size_t size = struct_size("stats", stats);
    const CacheStats now = cache_stats();
    const treadle_cache_stats known{.struct_size = size,
                                    .entries = now.entries,
                                    .bytes = now.bytes,
                                    .limit = now.limit,
                                    .hits = now.hits,
                                    .misses = now.misses,
                                    .evictions = now.evictions};
    std::memset(stats, 0, size);
    std::memcpy(stats, &known, std::min(size, sizeof known));
  });
}

treadle_status treadle_set_cache_limit(size_t bytes) {
  return guarded([&] { set_cache_limit(bytes); });
}

treadle_status treadle_clear_cache() { return guarded(clear_cache); }
