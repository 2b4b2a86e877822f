// A few images of a batch in shared scratch, dense and in the type that an integer kernel reads.
// Each float image is rounded by a scale and a zero point of its own.
#pragma once

#include "ops/conv/boxes.hpp"
#include "runtime/team.hpp"

namespace treadle {

class QuantizedImages {
 public:
  /// `size` has the whole batch. They lie at `offset` in the shared scratch.
  QuantizedImages(const KernelTable& kernels, DataType type, const Coordinates& size,
                  Index channels, int workers, Index offset);

  /// How many it holds at once.
  Index capacity() const { return capacity_; }
  const TeamNeeds& needs() const { return needs_; }

  /// One or two phases. `given` describes an input of integers.
  void fill(Worker& worker, const Image& input, Index count, const Quantization& given) const;

  Image images(const Worker& worker) const {
    return Image::dense(worker.shared_scratch() + images_offset_, size_, channels_, type_);
  }
  Quantization* quantizations(const Worker& worker) const {
    return reinterpret_cast<Quantization*>(worker.shared_scratch() + quantizations_offset_);
  }

 private:
  /// Calls `body(box)` for one part of an image.
  template <class Body>
  void for_boxes(Index part, const Body& body) const {
    const Range boxes = even_part(boxes_.count(), parts_, part);
    for (Index box = boxes.begin; box < boxes.end; ++box) body(boxes_.at(box));
  }
  Matrix f32_pixels(const Image& image, const Box& box, std::byte* scratch) const;

  const KernelTable& kernels_;
  DataType type_;
  Coordinates size_;  ///< Of one image.
  Index channels_;
  Index capacity_;
  Boxes boxes_;
  Index parts_;  ///< Of each image.
  Index images_offset_;
  Index quantizations_offset_;
  Index ranges_offset_;
  TeamNeeds needs_;
};

}  // namespace treadle
