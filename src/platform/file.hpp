#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "treadle/tensor.hpp"

namespace treadle {

/// A regular file that stays open for reading, so that renaming or deleting it changes nothing.
class File {
 public:
  /// Its bytes in memory, which come from the disk only where they are touched.
  struct Mapping {
    std::string_view bytes;
    std::shared_ptr<const void> owner;
  };

  /// Throws Error with the path and the system's reason.
  explicit File(const std::filesystem::path& path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  Index bytes() const { return stamp_.bytes; }
  Mapping map() const;

  /// False if it fails, or if the file has been written since it was opened.
  bool read(Index offset, std::span<std::byte> target) const noexcept;

 private:
  struct Stamp {
    Index bytes = -1;  ///< Of a regular file.
    Index seconds = 0;
    Index nanoseconds = 0;

    bool operator==(const Stamp&) const = default;
  };

  Stamp current_stamp() const;

  std::filesystem::path path_;
  int descriptor_;
  Stamp stamp_;
};

}  // namespace treadle
