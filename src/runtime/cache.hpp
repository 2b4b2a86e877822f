// The one cache: bounded in bytes, least recently used out first. It is consulted before a run,
// never during one, and holds no weights, scratch or pointers of a caller.
#pragma once

#include <cstddef>
#include <functional>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>

#include "treadle/runtime.hpp"

namespace treadle {

class Cache {
 public:
  struct Built {
    std::shared_ptr<const void> value;
    std::size_t bytes = 0;
  };

  explicit Cache(std::size_t limit) { stats_.limit = limit; }

  /// Threads that ask for one key build it once, and other keys are not blocked meanwhile. If
  /// `build` throws, they all get the exception and nothing is kept.
  std::shared_ptr<const void> find_or_build(const std::string& key,
                                            const std::function<Built()>& build);

  CacheStats stats() const;
  void set_limit(std::size_t bytes);
  void clear();

  /// Around a fork, so that the child inherits neither a held lock nor a build that nobody runs.
  void before_fork();
  void after_fork(bool in_child);

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const void> value;
    std::size_t bytes;
  };

  void insert(const std::string& key, const Built& built);
  void shrink_to_limit();

  mutable std::mutex mutex_;
  std::list<Entry> entries_;  ///< The most recently used first.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index_;
  std::unordered_map<std::string, std::shared_future<std::shared_ptr<const void>>> building_;
  CacheStats stats_;
};

Cache& process_cache();

/// A key made field by field, since a struct's padding holds anything.
template <class... Fields>
  requires(std::is_scalar_v<Fields> && ...)
std::string cache_key(std::string_view kind, Fields... fields) {
  std::string key(kind);
  key.push_back('\0');
  (key.append(reinterpret_cast<const char*>(&fields), sizeof fields), ...);
  return key;
}

/// The process's operator for this key, constructed from `spec` if there is none.
template <class Operator, class Spec>
std::shared_ptr<const Operator> cached_operator(const std::string& key, const Spec& spec) {
  return std::static_pointer_cast<const Operator>(process_cache().find_or_build(
      key, [&] { return Cache::Built{std::make_shared<const Operator>(spec), sizeof(Operator)}; }));
}

}  // namespace treadle
