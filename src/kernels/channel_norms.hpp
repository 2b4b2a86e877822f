// Both passes of batch norm and group norm, with the channels first or last.
//
// Each kernel says what happens to one vector. `visit` and `add` take that over a block in the
// order of its memory, and keep the channels' coefficients in registers.
#pragma once

#include "kernels/folds.hpp"
#include "kernels/norm_blocks.hpp"
#include "kernels/prefetcher.hpp"

namespace treadle::kernels {

template <class Isa>
class ChannelNorms {
  using Vec = typename Isa::Vec;
  using Fold = Folds<Isa>;
  using Pair = typename Fold::Pair;

 public:
  /// Deviations are taken from the mean of the earlier pixels, so a large mean cancels nothing.
  /// What does cancel is the gap between that mean and the block's, which is part of the variance.
  static void measure(const ChannelMoments& given) {
    const ChannelMoments work = given;
    const Index channels = channels_in(work.block);
    const auto pixels = static_cast<double>(pixels_in(work.block));
    const auto before = static_cast<double>(work.pixels_before);
    const double inverse = 1 / pixels;
    Deviations deviations;
    const auto& [centres, sums] = deviations;
    if (work.pixels_before == 0) guess_means(work, deviations);
    for (Index c = 0; c < channels; ++c) deviations.centres[c] = static_cast<float>(work.means[c]);
    add_deviations(work.block, deviations);
    const double share = pixels / (before + pixels);
    for (Index c = 0; c < channels; ++c) {
      const double excess = sums.values[c] * inverse;
      const double gap = centres[c] - work.means[c] + excess;
      work.means[c] += gap * share;
      work.squares[c] += sums.products[c] - excess * sums.values[c] + gap * gap * (share * before);
    }
  }

  static void scale(const ChannelScaling& work) {
    work.residual ? scale_as<true>(work) : scale_as<false>(work);
  }

  static void add_gradients(const ChannelGradientSums& work) {
    Sums sums;
    with_mask(work.of, [&]<Mask Kind>() { add_gradients_as<Kind>(work, sums); });
    for (Index c = 0, channels = channels_in(work.of.block); c < channels; ++c) {
      work.sums[c] += sums.values[c];
      work.products[c] += sums.products[c];
    }
  }

  static void input_gradient(const ChannelInputGradient& work) {
    with_mask(work.of, [&]<Mask Kind>() { input_gradient_as<Kind>(work); });
  }

 private:
  /// Where the preactivation comes from that decides whether a gradient passes.
  enum class Mask : std::uint8_t { none, given, computed };

  struct Sums {
    float values[ChannelBlock::most_channels];
    float products[ChannelBlock::most_channels];
  };

  struct Deviations {
    float centres[ChannelBlock::most_channels];
    Sums sums;
  };

  /// One vector of a block's matrices.
  struct Place {
    Index row;
    Index column;
    Index count;

    TREADLE_INLINE Vec read(const Matrix& matrix) const {
      return load<Isa>(row_of(matrix, row) + column, count);
    }
    TREADLE_INLINE void write(const Matrix& matrix, Vec values) const {
      store<Isa>(row_of(matrix, row) + column, values, count);
    }
  };

  /// The channels of a vector's lanes: all the same one, or `count` neighbours.
  struct Channels {
    Index first;
    bool are_distinct;
    Index count;

    TREADLE_INLINE Vec read(const float* values) const {
      return are_distinct ? load<Isa>(values + first, count) : Isa::splat(values[first]);
    }
  };

  struct Map {
    TREADLE_INLINE Map(const ChannelMap& map, const Channels& channels)
        : centre(channels.read(map.centres)),
          factor(channels.read(map.factors)),
          offset(channels.read(map.offsets)) {}

    TREADLE_INLINE Vec operator()(Vec x) const { return Isa::fma(x - centre, factor, offset); }

    Vec centre;
    Vec factor;
    Vec offset;
  };

  TREADLE_INLINE static Index channels_in(const ChannelBlock& block) {
    return block.channels_last ? block.columns : block.rows;
  }
  TREADLE_INLINE static Index pixels_in(const ChannelBlock& block) {
    return block.channels_last ? block.rows : block.columns;
  }

  /// With the channels last, so many pixels share one update of the sums. Rows that lie a
  /// multiple of 4 KiB apart meet in one set of L1, which holds only two of each tensor.
  TREADLE_INLINE static Index band_rows_of(const ChannelBlock& block) {
    const Index bytes = block.input.row_bytes();
    return bytes % (4 * kib) == 0 ? 2 : bytes % (2 * kib) == 0 ? 4 : 8;
  }

  /// Calls `body(channels, in_rows)` for each vector of channels in each band, and `in_rows(step)`
  /// calls `step` for each of its places. The hardware's prefetcher cannot follow that, so each
  /// step fetches the next vector, in memory's order, of a later band of `streams`.
  template <class Body, class... Streams>
  TREADLE_INLINE static void in_bands(const ChannelBlock& block, const Body& body,
                                      const Streams&... streams) {
    const Index band_rows = band_rows_of(block);
    const Index rows_ahead = larger(band_rows, quotient(4 * kib, block.columns));
    const bool has_gaps = block.input.row_stride != block.columns;
    for (Index first = 0; first < block.rows; first += band_rows) {
      const Index rows = smaller(band_rows, block.rows - first);
      Index later_row = first + rows_ahead;
      Index later = 0;
      for_each_vector<Isa>(block.columns, [&](Index column, Index count) TREADLE_LAMBDA {
        body(Channels{column, true, count}, [&](const auto& step) TREADLE_LAMBDA {
          for (Index row = 0; row < rows; ++row) {
            (prefetch_to_l2(row_of(streams, later_row) + later + row * Isa::lanes), ...);
            step(Place{first + row, column, count});
          }
        });
        later += band_rows * Isa::lanes;
        if (has_gaps && later >= block.columns) {
          later = 0;
          ++later_row;
        }
      });
    }
  }

  /// `step_for(channels)` returns the function of a place in those channels. That is never held as
  /// a constant, which g++ would keep in memory. Places come in memory's order, which the
  /// hardware's prefetcher follows, and that repays loading the coefficients again for each.
  template <class StepFor>
  TREADLE_INLINE static void visit(const ChannelBlock& block, const StepFor& step_for) {
    for (Index row = 0; row < block.rows; ++row) {
      if (block.channels_last) {
        for_each_vector<Isa>(block.columns, [&](Index column, Index count) TREADLE_LAMBDA {
          step_for(Channels{column, true, count})(Place{row, column, count});
        });
      } else {
        auto step = step_for(Channels{row, false, 1});
        for_each_vector<Isa>(block.columns, [&](Index column, Index count) TREADLE_LAMBDA {
          step(Place{row, column, count});
        });
      }
    }
  }

  /// The same, where the steps give pairs to sum. `streams` are what they read beside the input.
  template <class StepFor, class... Streams>
  TREADLE_INLINE static void add(const ChannelBlock& block, Sums& sums, const StepFor& step_for,
                                 const Streams&... streams) {
    if (block.channels_last) {
      for (Index column = 0; column < block.columns; column += Isa::lanes) {
        store<Isa>(sums.values + column, Vec{});
        store<Isa>(sums.products + column, Vec{});
      }
      const auto in_band = [&](const Channels& channels, const auto& in_rows) TREADLE_LAMBDA {
        auto step = step_for(channels);
        Vec values{};
        Vec products{};
        in_rows([&](const Place& place) TREADLE_LAMBDA {
          Pair pair = step(place);
          values += pair.value;
          products = Isa::fma(pair.value, pair.factor, products);
        });
        store<Isa>(sums.values + channels.first, values + load<Isa>(sums.values + channels.first));
        store<Isa>(sums.products + channels.first,
                   products + load<Isa>(sums.products + channels.first));
      };
      return in_bands(block, in_band, block.input, streams...);
    }
    for (Index row = 0; row < block.rows; ++row) {
      auto step = step_for(Channels{row, false, 1});
      const auto line =
          Fold::template add<true>(block.columns, [&](Index column, Index count) TREADLE_LAMBDA {
            return step(Place{row, column, count});
          });
      sums.values[row] = static_cast<float>(line.values);
      sums.products[row] = static_cast<float>(line.products);
    }
  }

  [[gnu::noinline]] static void add_deviations(const ChannelBlock block, Deviations& deviations) {
    add(block, deviations.sums, [&](const Channels& channels) TREADLE_LAMBDA {
      return [&, centre = channels.read(deviations.centres)](const Place& place) TREADLE_LAMBDA {
        const Vec deviation = place.read(block.input) - centre;
        return Pair{deviation, deviation};
      };
    });
  }

  /// The mean of an eighth of the pixels is within three deviations of that of all.
  TREADLE_INLINE static void guess_means(const ChannelMoments& work, Deviations& deviations) {
    const Index channels = channels_in(work.block);
    for (Index c = 0; c < channels; ++c) deviations.centres[c] = 0;
    ChannelBlock sample = work.block;
    Index& pixels = sample.channels_last ? sample.rows : sample.columns;
    pixels = smaller(pixels, round_up(ceil_div(pixels, 8), Isa::lanes));
    add_deviations(sample, deviations);
    const double inverse = 1 / static_cast<double>(pixels);
    for (Index c = 0; c < channels; ++c) {
      work.means[c] = static_cast<float>(deviations.sums.values[c] * inverse);
      work.squares[c] = 0;
    }
  }

  template <bool HasResidual>
  static void scale_as(const ChannelScaling work) {
    const Vec min = Isa::splat(work.bounds.apply ? work.bounds.min : minus_infinity);
    const Vec max = Isa::splat(work.bounds.apply ? work.bounds.max : -minus_infinity);
    const auto step_for = [&](const Channels& channels) TREADLE_LAMBDA {
      return [&, map = Map(work.map, channels)](const Place& place) TREADLE_LAMBDA {
        Vec y = map(place.read(work.block.input));
        if constexpr (HasResidual) y += place.read(work.residual);
        place.write(work.output, Isa::at_most(Isa::at_least(y, min), max));
      };
    };
    visit(work.block, step_for);
  }

  template <class Body>
  TREADLE_INLINE static void with_mask(const ChannelGradient& of, const Body& body) {
    if (!of.bounds.apply) return body.template operator()<Mask::none>();
    if (of.preactivation) return body.template operator()<Mask::given>();
    body.template operator()<Mask::computed>();
  }

  template <Mask Kind>
  TREADLE_INLINE static Vec masked(const ChannelGradient& of, const Map& map, const Place& place,
                                   Vec x) {
    const Vec gradient = place.read(of.gradient);
    if constexpr (Kind == Mask::none) return gradient;
    const Vec y = Kind == Mask::given ? place.read(of.preactivation) : map(x);
    return ((y <= of.bounds.min) | (y >= of.bounds.max)) ? Vec{} : gradient;
  }

  template <Mask Kind>
  static void add_gradients_as(const ChannelGradientSums work, Sums& sums) {
    const auto step_for = [&](const Channels& channels) TREADLE_LAMBDA {
      return [&, map = Map(work.of.map, channels)](const Place& place) TREADLE_LAMBDA {
        const Vec x = place.read(work.of.block.input);
        const Vec g = masked<Kind>(work.of, map, place, x);
        if (work.copy) place.write(work.copy, g);
        return Pair{g, x - map.centre};
      };
    };
    if constexpr (Kind == Mask::given) {
      add(work.of.block, sums, step_for, work.of.gradient, work.of.preactivation,
          work.copy ? work.copy : work.of.gradient);
    } else {
      add(work.of.block, sums, step_for, work.of.gradient);
    }
  }

  template <Mask Kind>
  static void input_gradient_as(const ChannelInputGradient work) {
    const bool has_slopes = work.slopes != nullptr;
    const auto step_for = [&](const Channels& channels) TREADLE_LAMBDA {
      const Vec slope = has_slopes ? channels.read(work.slopes) : Vec{};
      const Vec shift = has_slopes ? channels.read(work.shifts) : Vec{};
      return [&, map = Map(work.of.map, channels), slope,
              shift](const Place& place) TREADLE_LAMBDA {
        const Vec x = place.read(work.of.block.input);
        const Vec rest = has_slopes ? Isa::fma(x - map.centre, slope, shift) : Vec{};
        place.write(work.result, Isa::fma(masked<Kind>(work.of, map, place, x), map.factor, rest));
      };
    };
    visit(work.of.block, step_for);
  }
};

}  // namespace treadle::kernels
