#include "graph/constant.hpp"

#include <string_view>

#include "base/checks.hpp"
#include "platform/pages.hpp"

namespace treadle::graph {

Storage::Storage(Index bytes)
    : bytes_(bytes), kept_(allocate_on_huge_pages(larger(bytes, 1))), lent_(kept_) {}

Storage::Storage(Index bytes, Fill fill, std::shared_ptr<const QuantizedValues> source)
    : bytes_(bytes), fill_(std::move(fill)), quantized_(std::move(source)) {}

std::shared_ptr<std::byte> Storage::memory(const Context& context) {
  if (std::shared_ptr<std::byte> lent = lent_.lock()) return lent;
  const std::shared_ptr<std::byte> fresh = allocate_on_huge_pages(larger(bytes_, 1));
  fill_({fresh.get(), static_cast<std::size_t>(bytes_)}, context);
  was_read_ = true;
  lent_ = kept_ = fresh;
  return kept_;
}

void Storage::release() {
  if (fill_) kept_.reset();
}

const std::string& Storage::identity() {
  if (!identity_.empty()) return identity_;
  if (quantized_) {
    std::string parts = join("along ", quantized_->axis);
    for (const Constant* part :
         {&quantized_->integers, &quantized_->scales, &quantized_->zero_points}) {
      parts += join(" (", part->storage->identity(), " ", part->layout.type, part->layout.shape,
                    part->layout.strides, part->offset, ")");
    }
    return identity_ = parts;
  }
  // One that can be filled again is a file's, and outlives every graph. The others are made anew
  // for each.
  if (fill_) return identity_ = join("at ", reinterpret_cast<std::uintptr_t>(this));
  const std::string_view content(reinterpret_cast<const char*>(kept_.get()), bytes_);
  return identity_ = join(bytes_, " of hash ", std::hash<std::string_view>()(content));
}

Constant Constant::dense(DataType type, const Dims& shape, Storage::Fill fill) {
  const Index bytes = checked_elements("a constant", shape) * element_bytes(type);
  return {
      fill ? std::make_shared<Storage>(bytes, std::move(fill)) : std::make_shared<Storage>(bytes),
      {nullptr, type, shape, dense_strides(shape)}};
}

Constant::Loaded Constant::load(const Context& context) const {
  Loaded loaded{layout, storage->memory(context)};
  loaded.view.data = loaded.memory.get() + offset * element_bytes(layout.type);
  return loaded;
}

}  // namespace treadle::graph
