#include "ops/conv/bands.hpp"

#include <cstring>
#include <numeric>

#include "ops/product/packed_layer.hpp"

namespace treadle {
namespace {

/// What a worker's share of the two wide images may take, beside weights and narrow images.
constexpr Index cached_floats = 160 * kib;
constexpr Index band_floats = 64 * kib;

/// Some pixels of a product, with a wide image on one side.
void multiply(Product product, const ProductPlan& plan, Range pixels, const Matrix& a,
              const Matrix& output, std::byte* scratch) {
  product.residual = product.residual.from(pixels.begin, 0);
  run_product_block(applied(product, pixels.size(), a, output), plan, {0, pixels.size()},
                    {0, product.columns}, scratch);
}

}  // namespace

std::optional<Bands> Bands::plan(const Correlator::Call* expand, const Correlator::Call& depthwise,
                                 const Correlator::Call& project, int workers) {
  if (depthwise.packed_depthwise() == nullptr || !project.packed_product() ||
      (expand != nullptr && !expand->packed_product())) {
    return std::nullopt;
  }
  const Depthwise& plan = *depthwise.packed_depthwise();
  const Correlation& c = plan.correlation();
  const auto [input, output] = plan.extents();
  const Sink& sink = depthwise.pass().output;
  if (!plan.works_in_place() || c.scatters || input[1] > 1 || c.kernel[1] > 1 || output[1] > 1 ||
      volume(input) == 0 || depthwise.pass().input.image.type != DataType::f32 ||
      !sink.can_hold_sums() || (expand != nullptr && expand->pass().output.residual)) {
    return std::nullopt;
  }
  const Index wide =
      ((expand != nullptr ? volume(input) : 0) + volume(output)) * c.groups * c.outputs;
  // Neighbouring stripes both expand the rows between them.
  const Index stripes = workers / std::gcd(Index{workers}, output[0]);
  const Index shared_rows = (stripes - 1) * ((c.kernel[2] - 1) * c.dilation[2] + 1 - c.stride[2]);
  if (wide <= workers * cached_floats || stripes > output[2] || 8 * shared_rows > input[2]) {
    return std::nullopt;
  }
  return Bands(expand, depthwise, project, stripes, workers);
}

Bands::Bands(const Correlator::Call* expand, const Correlator::Call& depthwise,
             const Correlator::Call& project, Index stripes, int workers)
    : depthwise_(*depthwise.packed_depthwise()),
      correlation_(depthwise_.correlation()),
      pass_(depthwise.pass()),
      extents_(depthwise_.extents()),
      channels_(correlation_.groups * correlation_.outputs),
      stripes_(stripes),
      project_(project.packed_product().value()) {
  const Correlation& c = correlation_;
  const Index input_row = expand != nullptr ? extents_.input[3] * channels_ : 0;
  const Index output_row = extents_.output[3] * channels_;
  // Enough pixels that the products' weights are worth reading.
  band_rows_ =
      smaller(extents_.output[2], larger(ceil_div(96, extents_.output[3]),
                                         band_floats / (c.stride[2] * input_row + output_row)));
  const Index wide_rows = (band_rows_ - 1) * c.stride[2] + (c.kernel[2] - 1) * c.dilation[2] + 1;
  const auto plan_for = [&](Product product, Index pixels) {
    product.rows = pixels;
    ProductPlan plan = plan_blocks(*c.kernels, product);
    plan.streams_rows = false;
    return plan;
  };
  if (expand != nullptr) {
    expand_ = expand->packed_product();
    expand_plan_ = plan_for(expand_.value(), wide_rows * extents_.input[3]);
  }
  project_plan_ = plan_for(project_, band_rows_ * extents_.output[3]);

  Layout layout;
  layout.add(larger(depthwise_.worker_bytes(),
                    larger(expand_plan_.needs.worker_bytes, project_plan_.needs.worker_bytes)));
  wide_offset_ = layout.add_floats(wide_rows * input_row);
  filtered_offset_ = layout.add_floats(band_rows_ * output_row);
  needs_ = {workers, 0, layout.bytes()};
}

Range Bands::rows_read_by(Range rows) const {
  const Window window = correlation_.windows({{0, 0, rows.begin, 0}, {1, 1, rows.size(), 1}})[2];
  const auto inside = [&](Index row) { return smaller(larger(row, 0), extents_.input[2]); };
  return {inside(window.first), inside(window.first + window.reach())};
}

void Bands::run(Worker& worker) const {
  worker.phase(extents_.output[0] * stripes_, [&](Index tile) {
    run_stripe(tile / stripes_, even_part(extents_.output[2], stripes_, tile % stripes_),
               worker.own_scratch());
  });
}

void Bands::run_stripe(Index image, Range stripe, std::byte* scratch) const {
  const auto pixels_of = [&](const Coordinates& size, Range rows) {
    return Range{(image * size[2] + rows.begin) * size[3], (image * size[2] + rows.end) * size[3]};
  };
  /// A whole image, of which just the rows from `first` on are there.
  const auto window_at = [&](Index offset, const Coordinates& size, Index first) {
    Image window = Image::dense(scratch + offset, size, channels_);
    window.stride[0] = 0;
    return window.from({0, 0, -first, 0});
  };
  const Matrix wide = f32_rows(scratch + wide_offset_, channels_);
  const Index width = extents_.input[3];
  const Index bands = ceil_div(stripe.size(), band_rows_);
  DataPass pass = pass_;
  Range held{0, 0};
  for (Index band = 0; band < bands; ++band) {
    const Range part = even_part(stripe.size(), bands, band);
    const Range rows{stripe.begin + part.begin, stripe.begin + part.end};
    if (expand_) {
      const Range read = rows_read_by(rows);
      const Index kept = larger(0, held.end - read.begin);
      if (kept > 0) {
        std::memmove(wide.data, wide.at((read.begin - held.begin) * width, 0),
                     kept * width * wide.row_bytes());
      }
      const Range pixels = pixels_of(extents_.input, {read.begin + kept, read.end});
      multiply(*expand_, expand_plan_, pixels, expand_->a.from(pixels.begin, 0),
               wide.from(kept * width, 0), scratch);
      held = read;
      pass.input.image = window_at(wide_offset_, extents_.input, read.begin);
    }
    pass.output.output = window_at(filtered_offset_, extents_.output, rows.begin);
    depthwise_.run_box(pass, {{image, 0, rows.begin, 0}, {1, 1, rows.size(), extents_.output[3]}},
                       {0, channels_}, !expand_, scratch);
    const Range pixels = pixels_of(extents_.output, rows);
    multiply(project_, project_plan_, pixels, f32_rows(scratch + filtered_offset_, channels_),
             project_.output.from(pixels.begin, 0), scratch);
  }
}

}  // namespace treadle
