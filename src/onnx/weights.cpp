#include "onnx/weights.hpp"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstring>

#include "base/checks.hpp"
#include "runtime/team.hpp"

namespace treadle::onnx {
namespace {

/// A smaller tensor is not worth a system call, nor freeing once it is packed.
constexpr Index least_released_bytes = 32 * kib;

void read_in_parallel(const File& file, Index offset, std::span<std::byte> memory,
                      const Context& context) {
  // Workers that share a huge page would each clear one for it.
  constexpr Index piece_bytes = 2048 * kib;
  const Index pieces = ceil_div(std::ssize(memory), piece_bytes);
  const auto workers = static_cast<int>(std::clamp<Index>(pieces, 1, worker_count(context)));
  std::atomic has_failed = false;
  run_team(context, {workers}, [&](Worker& worker) {
    worker.phase(pieces, [&](Index piece) {
      const Index first = piece * piece_bytes;
      const Index bytes = smaller(piece_bytes, std::ssize(memory) - first);
      if (!file.read(offset + first, memory.subspan(first, bytes))) has_failed = true;
    });
  });
  if (has_failed) {
    fail(file.path().string(),
         " has been overwritten or cannot be read any more; load the model again");
  }
}

bool lies_inside(const std::filesystem::path& path, const std::filesystem::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

std::optional<Index> number_at(const proto::Tensor& tensor, std::string_view key) {
  if (!tensor.external.contains(key)) return std::nullopt;
  const std::string_view digits = tensor.external.at(key);
  Index number = -1;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (end != digits.end() || number < 0)
    fail("its ", key, " is \"", digits, "\", expected a number");
  return number;
}

}  // namespace

graph::Constant WeightReader::read(const proto::Tensor& tensor) {
  try {
    if (!constants_.contains(&tensor)) constants_.emplace(&tensor, read_once(tensor));
    return constants_.at(&tensor);
  } catch (const Error& error) {
    fail(error.what(), " (in tensor \"", tensor.name, "\")");
  }
}

graph::Constant WeightReader::read_once(const proto::Tensor& tensor) {
  const DataType type = data_type_of(tensor.type).value();
  const Dims shape(tensor.dims);
  const Index width = element_bytes(type);
  const Index bytes = checked_elements("a tensor", shape) * width;
  if (tensor.is_external) return read_from_file(type, shape, external_extent(tensor, bytes));

  Index stored = std::ssize(tensor.integers) * width;
  for (const std::string_view piece : tensor.pieces) stored += std::ssize(piece);
  if (stored != bytes)
    fail("it is damaged: shape ", shape, " takes ", bytes, " bytes, and there are ", stored);
  if (file_ && bytes >= least_released_bytes && tensor.pieces.size() == 1 &&
      tensor.integers.empty()) {
    return read_from_file(type, shape, {file_, tensor.pieces[0].data() - bytes_.data()});
  }
  const graph::Constant constant = graph::Constant::dense(type, shape);
  char* target = reinterpret_cast<char*>(constant.storage->memory().get());
  for (const std::string_view piece : tensor.pieces) target = std::ranges::copy(piece, target).out;
  // The lowest bytes of each, which for a float of 16 bits are its bits.
  for (const Index& value : tensor.integers)
    target = std::copy_n(reinterpret_cast<const char*>(&value), width, target);
  return constant;
}

graph::Constant WeightReader::read_from_file(DataType type, const Dims& shape,
                                             const Extent& extent) {
  const auto fill = [extent](std::span<std::byte> memory, const Context& context) {
    read_in_parallel(*extent.file, extent.offset, memory, context);
  };
  const Index bytes = checked_elements("a tensor", shape) * element_bytes(type);
  if (bytes >= least_released_bytes) return graph::Constant::dense(type, shape, fill);
  const graph::Constant small = graph::Constant::dense(type, shape);
  fill({small.storage->memory().get(), static_cast<std::size_t>(bytes)}, {.threads = 1});
  return small;
}

WeightReader::Extent WeightReader::external_extent(const proto::Tensor& tensor, Index bytes) {
  if (!file_) fail("it has external data, which takes the model's path and not its bytes");
  if (!tensor.external.contains("location")) fail("it is damaged: external data has no location");
  const Extent extent{open_beside(tensor.external.at("location")),
                      number_at(tensor, "offset").value_or(0)};
  if (const Index length = number_at(tensor, "length").value_or(bytes); length != bytes) {
    fail("it is damaged: external data has ", length, " bytes, expected ", bytes);
  }
  if (bytes > extent.file->bytes() - extent.offset) {
    File::Mapping start = extent.file->map();
    fail(extent.file->path().string(),
         start.bytes.starts_with("version https://git-lfs") ? " is a Git LFS pointer"
                                                            : " is cut short",
         ": it has ", extent.file->bytes(), " bytes, expected ", bytes, " from ", extent.offset,
         " on");
  }
  return extent;
}

std::shared_ptr<const File> WeightReader::open_beside(std::string_view location) {
  namespace fs = std::filesystem;
  std::shared_ptr<const File>& file = external_files_[location];
  if (file) return file;
  // In a Hugging Face cache, the model and its data are both links into one other folder.
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(file_->path(), error).parent_path(), error);
  const fs::path true_folder = fs::canonical(file_->path(), error).parent_path();
  const fs::path named = (folder / location).lexically_normal();
  const fs::path found = fs::weakly_canonical(named, error);
  if (folder.empty() || true_folder.empty() || location.find('\0') != std::string_view::npos ||
      !lies_inside(named, folder) ||
      !(lies_inside(found, folder) || lies_inside(found, true_folder))) {
    fail("its external data \"", location, "\" lies outside the model's folder");
  }
  return file = std::make_shared<File>(found);
}

void WeightReader::finish(const Context& context) {
  for (const auto& [tensor, constant] : constants_) {
    if (!constant.storage->was_read()) constant.storage->memory(context);
  }
}

}  // namespace treadle::onnx
