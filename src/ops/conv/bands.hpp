// A depthwise convolution between two pointwise ones, of which the first is optional, band by band:
// the wide images between them stay in L2. It does the arithmetic of three calls, to the bit.
#pragma once

#include "ops/conv/correlator.hpp"

namespace treadle {

class Bands {
 public:
  /// Each call reads the output of the one before, which is then never written. All must outlive
  /// the result. There is none if the calls have another form, or if their images fit L2 as they
  /// are.
  static std::optional<Bands> plan(const Correlator::Call* expand,
                                   const Correlator::Call& depthwise,
                                   const Correlator::Call& project, int workers);

  const TeamNeeds& needs() const { return needs_; }
  void run(Worker& worker) const;

 private:
  Bands(const Correlator::Call* expand, const Correlator::Call& depthwise,
        const Correlator::Call& project, Index stripes, int workers);

  /// The rows of the depthwise layer's input that these of its output read.
  Range rows_read_by(Range rows) const;
  /// Of one image: some of its rows, which slide down through the scratch.
  void run_stripe(Index image, Range stripe, std::byte* scratch) const;

  const Depthwise& depthwise_;
  const Correlation& correlation_;
  DataPass pass_;
  Extents extents_;
  Index channels_;
  Index stripes_;  ///< Of each image.
  Index band_rows_;
  std::optional<Product> expand_;
  Product project_;
  ProductPlan expand_plan_{};
  ProductPlan project_plan_{};
  Index wide_offset_;
  Index filtered_offset_;
  TeamNeeds needs_;
};

}  // namespace treadle
