// Brings a file's tensors into memory of their own, so that the model outlives any change to it.
#pragma once

#include <map>
#include <memory>

#include "graph/constant.hpp"
#include "onnx/proto.hpp"
#include "platform/file.hpp"
#include "treadle/context.hpp"

namespace treadle::onnx {

class WeightReader {
 public:
  /// `file` is the one that `bytes` maps, or null.
  WeightReader(std::string_view bytes, std::shared_ptr<const File> file)
      : bytes_(bytes), file_(std::move(file)) {}

  /// Of a type that Treadle has. A large one is read when it is first needed, so that a weight that
  /// is then packed and released leaves its pages to the next.
  graph::Constant read(const proto::Tensor& tensor);
  /// Reads those that nothing has needed yet.
  void finish(const Context& context);

 private:
  struct Extent {
    std::shared_ptr<const File> file;
    Index offset;
  };

  graph::Constant read_once(const proto::Tensor& tensor);
  graph::Constant read_from_file(DataType type, const Dims& shape, const Extent& extent);
  Extent external_extent(const proto::Tensor& tensor, Index bytes);
  std::shared_ptr<const File> open_beside(std::string_view location);

  std::string_view bytes_;
  std::shared_ptr<const File> file_;
  std::map<std::string_view, std::shared_ptr<const File>> external_files_;
  std::map<const proto::Tensor*, graph::Constant>
      constants_;  ///< A function's serve all its calls.
};

}  // namespace treadle::onnx
