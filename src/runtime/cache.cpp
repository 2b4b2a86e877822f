#include "runtime/cache.hpp"

#include "platform/process.hpp"

#include <exception>

namespace treadle {
namespace {

constexpr std::size_t default_limit = std::size_t{16} << 20;

/// The nodes of the list and the index, and the shared pointer's counts.
constexpr std::size_t bookkeeping_bytes = 160;

}  // namespace

std::shared_ptr<const void> Cache::find_or_build(const std::string& key,
                                                 const std::function<Built()>& build) {
  std::unique_lock lock(mutex_);
  if (const auto found = index_.find(key); found != index_.end()) {
    ++stats_.hits;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }
  if (const auto found = building_.find(key); found != building_.end()) {
    ++stats_.hits;
    const auto result = found->second;
    lock.unlock();
    return result.get();
  }

  ++stats_.misses;
  std::promise<std::shared_ptr<const void>> promise;
  building_.emplace(key, promise.get_future().share());
  lock.unlock();
  try {
    const Built built = build();
    lock.lock();
    insert(key, built);
    building_.erase(key);
    promise.set_value(built.value);
    return built.value;
  } catch (...) {
    if (!lock.owns_lock()) lock.lock();
    building_.erase(key);
    promise.set_exception(std::current_exception());
    throw;
  }
}

void Cache::insert(const std::string& key, const Built& built) {
  const std::size_t bytes = built.bytes + key.size() + bookkeeping_bytes;
  if (bytes > stats_.limit) return;
  // Spliced in last, so that a failed allocation leaves the cache as it was.
  std::list<Entry> node{{key, built.value, bytes}};
  index_.emplace(node.front().key, node.begin());
  entries_.splice(entries_.begin(), node);
  stats_.bytes += bytes;
  shrink_to_limit();
}

void Cache::shrink_to_limit() {
  while (stats_.bytes > stats_.limit) {
    stats_.bytes -= entries_.back().bytes;
    ++stats_.evictions;
    index_.erase(entries_.back().key);
    entries_.pop_back();
  }
}

CacheStats Cache::stats() const {
  const std::scoped_lock lock(mutex_);
  CacheStats stats = stats_;
  stats.entries = entries_.size();
  return stats;
}

void Cache::set_limit(std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  stats_.limit = bytes;
  shrink_to_limit();
}

void Cache::clear() {
  const std::scoped_lock lock(mutex_);
  index_.clear();
  entries_.clear();
  stats_ = {.limit = stats_.limit};
}

void Cache::before_fork() { mutex_.lock(); }

void Cache::after_fork(bool in_child) {
  if (in_child) building_.clear();
  mutex_.unlock();
}

Cache& process_cache() {
  // Never destroyed, since a host's thread may use it while the process exits.
  static Cache* const cache = [] {
    auto* made = new Cache(default_limit);
    on_fork({.before = [] { process_cache().before_fork(); },
             .in_parent = [] { process_cache().after_fork(false); },
             .in_child = [] { process_cache().after_fork(true); }});
    return made;
  }();
  return *cache;
}

CacheStats cache_stats() { return process_cache().stats(); }
void set_cache_limit(std::size_t bytes) { process_cache().set_limit(bytes); }
void clear_cache() { process_cache().clear(); }

}  // namespace treadle
