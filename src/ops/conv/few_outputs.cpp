#include "ops/conv/few_outputs.hpp"

#include "base/memory.hpp"
#include "ops/product/b_access.hpp"

namespace treadle {
namespace {

/// The inputs of one chain of additions.
constexpr Index chain_inputs = 64;

constexpr Index most_columns = 1024;

Index line_columns(const Correlation& c) { return c.kernel[3] * c.outputs; }

/// With a stride of 1, a line that gathers is one that scatters with its taps in reverse.
Index scattering_tap(const Correlation& c, Index tap) {
  return c.scatters ? tap : c.kernel[3] - 1 - tap;
}

}  // namespace

FewOutputsWeights::FewOutputsWeights(const Correlation& correlation)
    : correlation_(correlation),
      panels_(correlation.kernels->select(),
              correlation.kernel[1] * correlation.kernel[2] * correlation.inputs,
              line_columns(correlation)) {}

bool FewOutputsWeights::applies(const Correlation& c) {
  const Index lanes = c.kernels->lanes;
  if (c.groups != 1 || c.inputs == 0 || c.outputs == 0 || c.outputs >= lanes || c.kernel[3] == 1 ||
      line_columns(c) > most_columns || c.dilation[3] != 1 ||
      c.stride[3] > (c.scatters ? c.kernel[3] : 1)) {
    return false;
  }
  if (c.scatters && c.outputs <= 4) return true;
  // In multiply-adds for each input pixel. Adding to sums that were just written stalls.
  constexpr Index stall = 48;
  const Index inputs = smaller(c.inputs, chain_inputs);
  const ContractionKernel& direct = select_tiles(*c.kernels, {}, c.inputs, c.outputs, c.taps());
  return ceil_div(line_columns(c), lanes) * (inputs * c.kernel[1] * c.kernel[2] + stall) <
         instructions_per_row(direct, inputs, c.outputs, c.taps());
}

void FewOutputsWeights::pack(Worker& worker, const Filter& filter, std::byte* data) const {
  const Correlation& c = correlation_;
  const Index lines = c.kernel[1] * c.kernel[2];
  const Coordinates size{1, 1, 1, c.kernel[3]};
  worker.phase(lines, [&](Index line) {
    float columns[most_columns];
    Image taps =
        Image::dense(as_bytes(columns), size, c.outputs).from({0, 0, 0, scattering_tap(c, 0)});
    if (!c.scatters) taps.stride[3] = -c.outputs;
    for (Index input = 0; input < c.inputs; ++input) {
      Source{filter.at(0).from({input, line / c.kernel[2], line % c.kernel[2], 0})}.copy(
          *c.kernels, size, c.outputs, taps, c.rounding());
      panels_.placed_at(data)
          .from(line * c.inputs + input, 0)
          .pack(f32_rows(columns, 0), 1, line_columns(c));
    }
  });
}

FewOutputs::FewOutputs(const FewOutputsWeights& weights, const Extents& extents)
    : weights_(weights),
      correlation_(weights.correlation_),
      extents_(extents),
      boxes_(boxes_for_patches(correlation_, extents.output, 4096, 256, 1024)) {
  Windows windows = correlation_.largest_windows(boxes_.largest());
  windows[3] = {.outputs = input_width(), .taps = 1, .stride = 1, .dilation = 1};
  Coordinates size = boxes_.largest();
  size[3] = padded_width();
  Layout layout;
  patch_offset_ =
      layout.add_floats(volume(Patch::copy_size(windows)) * spread_stride(chain_inputs));
  sums_offset_ = layout.add_floats(volume(size) * correlation_.outputs);
  terms_offset_ = layout.add(correlation_.kernel[1] * correlation_.kernel[2] * Index{sizeof(Term)});
  worker_bytes_ = layout.bytes();
}

/// The most inputs that reach a line of a box.
Index FewOutputs::input_width() const {
  return ceil_div(boxes_.largest()[3] + correlation_.kernel[3] - 1, correlation_.stride[3]);
}

/// A line of sums has room for all that those inputs reach.
Index FewOutputs::padded_width() const {
  return boxes_.largest()[3] + 2 * (correlation_.kernel[3] - 1);
}

void FewOutputs::run(Worker& worker, const DataPass& pass) const {
  worker.phase(boxes_.count(),
               [&](Index box) { run_box(pass, boxes_.at(box), worker.own_scratch()); });
}

void FewOutputs::run_box(const DataPass& pass, const Box& box, std::byte* scratch) const {
  const Correlation& c = correlation_;
  const ContractionKernel& kernel = weights_.panels_.kernel();
  const Index margin = c.kernel[3] - 1;
  const Coordinates padded{box.size[0], box.size[1], box.size[2], box.size[3] + 2 * margin};
  const Image lines = Image::dense(scratch + sums_offset_, padded, c.outputs);
  for (Index pixel = 0; pixel < volume(padded); ++pixel) {
    for (Index i = 0; i < c.outputs; ++i) lines.floats()[pixel * c.outputs + i] = pass.bias[i];
  }
  const Image sums = lines.from({0, 0, 0, margin});

  const Index start = box.corner[3] + scattering_tap(c, c.padding[3]);
  const Range inputs{ceil_div(larger(0, start - margin), c.stride[3]),
                     smaller(extents_.input[3], ceil_div(start + box.size[3], c.stride[3]))};
  auto* terms = reinterpret_cast<Term*>(scratch + terms_offset_);
  const auto add_phase = [&](Windows windows, Index first_input) {
    const Index depth = smaller(chain_inputs, c.inputs - first_input);
    windows[3] = {
        .outputs = inputs.size(), .taps = 1, .first = inputs.begin, .stride = 1, .dilation = 1};
    const Source source = pass.input.from({}, first_input);
    const Patch patch =
        source.has_f32_pixels(c.rounding())
            ? Patch::in_place(source.image, extents_.input, windows)
            : Patch::copy(*c.kernels, source, extents_.input, depth, windows,
                          {c.f32_stage(), spread_stride(depth)}, scratch + patch_offset_);
    const Panels weights = weights_.panels_.placed_at(pass.weights).from(first_input, 0).panels();
    for_each_line(windows, [&](const Coordinates& output, Coordinates place) {
      Index term_count = 0;
      for_taps_inside(windows, output, extents_.input, [&](const Coordinates& tap) {
        terms[term_count++] = {
            patch.output_bytes(output) + patch.tap_bytes(tap),
            c.tap_number(windows, tap) / c.kernel[3] * c.inputs * weights.group_bytes};
      });
      place[3] = inputs.begin * c.stride[3] - start;
      kernel.contract({.rows = inputs.size(),
                       .columns = line_columns(c),
                       .depth = depth,
                       .a = {patch.image.data, sizeof(float), patch.position_bytes()},
                       .b = weights,
                       .sums = sums.floats(place),
                       .sums_stride = c.stride[3] * c.outputs,
                       .accumulate = true,
                       .rows_overlap = true,
                       .terms = terms,
                       .term_count = term_count});
    });
  };
  const Box one_column{box.corner, {box.size[0], box.size[1], box.size[2], 1}};
  for (Index input = 0; input < c.inputs && inputs.size() > 0; input += chain_inputs) {
    c.for_each_phase(one_column, [&](const Windows& windows) { add_phase(windows, input); });
  }
  pass.output.from(box.corner).finish(*c.kernels, box.size, c.outputs, sums);
}

}  // namespace treadle
