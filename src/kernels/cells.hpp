// The recurrent cells, forwards and backwards, and dropout.
#pragma once

#include "kernels/access.hpp"
#include "kernels/cell_step.hpp"
#include "kernels/functions.hpp"
#include "kernels/masks.hpp"

namespace treadle::kernels {

template <class Isa>
class Cells {
  using Vec = typename Isa::Vec;
  using Words = typename Isa::Words;
  using F = Functions<Isa>;

 public:
  static void forward(const CellStep& step) {
    switch (step.cell) {
      case Cell::lstm:
        return run_forward<Cell::lstm, 4>(step);
      case Cell::gru:
        return run_forward<Cell::gru, 3>(step);
      case Cell::tanh:
        return run_forward<Cell::tanh, 1>(step);
      case Cell::relu:
        return run_forward<Cell::relu, 1>(step);
    }
  }

  static void backward(const CellGradient& step) {
    switch (step.cell) {
      case Cell::lstm:
        return run_backward<Cell::lstm>(step);
      case Cell::gru:
        return run_backward<Cell::gru>(step);
      case Cell::tanh:
        return run_backward<Cell::tanh>(step);
      case Cell::relu:
        return run_backward<Cell::relu>(step);
    }
  }

  static void dropout(const Dropout& work) {
    Words index{};
    for (int lane = 0; lane < Isa::lanes; ++lane) index[lane] = lane;
    for_each_vector<Isa>(work.count, [&](Index i, Index count) TREADLE_LAMBDA {
      // Half of the key goes into each round, so that no two rows are shifts of one sequence.
      const Words hash = scramble(scramble(index + static_cast<std::uint32_t>(work.key + i)) ^
                                  static_cast<std::uint32_t>(work.key >> 32));
      const Vec factor = hash < work.threshold ? Vec{} : Isa::splat(work.scale);
      store<Isa>(work.values + i, load<Isa>(work.values + i, count) * factor, count);
    });
  }

 private:
  /// One vector of units of one row, in any of a step's matrices.
  struct Place {
    Index row;
    Index unit;
    Index count;
    Index gate_stride;

    TREADLE_INLINE float* address(const Matrix& matrix, int gate) const {
      return matrix.floats() + row * matrix.row_stride + gate * gate_stride + unit;
    }
    TREADLE_INLINE Vec get(const Matrix& matrix, int gate = 0) const {
      return load<Isa>(address(matrix, gate), count);
    }
    /// Also fetches the same place of the next row, which is too far for the hardware to foresee.
    TREADLE_INLINE Vec stream(const Matrix& matrix, int gate = 0) const {
      __builtin_prefetch(address(matrix, gate) + matrix.row_stride);
      return get(matrix, gate);
    }
    template <class... Gates>
    TREADLE_INLINE void put(const Matrix& matrix, Gates... gates) const {
      int gate = 0;
      (store<Isa>(address(matrix, gate++), gates, count), ...);
    }
  };

  template <Cell Kind, int Gates>
  static void run_forward(const CellStep step) {
    for (Index row = 0; row < step.rows; ++row) {
      for_each_vector<Isa>(step.units, [&](Index unit, Index count) TREADLE_LAMBDA {
        const Place at{row, unit, count, step.gate_stride};
        const Index within = unit & (gate_block - 1);
        const Place hidden_at =
            step.hidden_interleaved
                ? Place{row, (unit - within) * Gates + within, count, gate_block}
                : at;
        const auto sum = [&](int gate) TREADLE_LAMBDA {
          return at.stream(step.input_sums, gate) + hidden_at.get(step.hidden_sums, gate);
        };
        if constexpr (Kind == Cell::lstm) {
          const Vec i = F::sigmoid(sum(0));
          const Vec f = F::sigmoid(sum(1));
          const Vec g = F::tanh(sum(2));
          const Vec o = F::sigmoid(sum(3));
          const Vec previous = at.get(step.cell_state);
          const Vec c = Isa::fma(f, previous, i * g);
          at.put(step.cell_state, c);
          at.put(step.hidden, o);
          if (step.saved) at.put(step.saved, i, f, g, o, previous);
        } else if constexpr (Kind == Cell::gru) {
          const Vec r = F::sigmoid(sum(0));
          const Vec z = F::sigmoid(sum(1));
          const Vec hidden_n = hidden_at.get(step.hidden_sums, 2);
          const Vec n = F::tanh(Isa::fma(r, hidden_n, at.stream(step.input_sums, 2)));
          at.put(step.hidden, Isa::fma(z, at.get(step.previous_hidden) - n, n));
          if (step.saved) at.put(step.saved, r, z, n, hidden_n);
        } else {
          const Vec h = Kind == Cell::tanh ? F::tanh(sum(0)) : Isa::at_least(sum(0), Vec{});
          at.put(step.hidden, h);
          if (step.saved) at.put(step.saved, h);
        }
      });
    }
    // In a loop of its own, since one chain through both functions outlasts the core's scheduler.
    for (Index row = 0; Kind == Cell::lstm && row < step.rows; ++row) {
      for_each_vector<Isa>(step.units, [&](Index unit, Index count) TREADLE_LAMBDA {
        const Place at{row, unit, count, 0};
        at.put(step.hidden, at.get(step.hidden) * F::tanh(at.get(step.cell_state)));
      });
    }
  }

  TREADLE_INLINE static Vec sigmoid_slope(Vec value) { return value * (1 - value); }
  TREADLE_INLINE static Vec tanh_slope(Vec value) { return Isa::fma(-value, value, Isa::splat(1)); }

  template <Cell Kind>
  static void run_backward(const CellGradient step) {
    for (Index row = 0; row < step.rows; ++row) {
      for_each_vector<Isa>(step.units, [&](Index unit, Index count) TREADLE_LAMBDA {
        const Place at{row, unit, count, step.gate_stride};
        const auto saved = [&](int gate) TREADLE_LAMBDA { return at.stream(step.saved, gate); };
        Vec dh = at.get(step.hidden_gradient);
        if constexpr (Kind == Cell::lstm) {
          const Vec i = saved(0);
          const Vec f = saved(1);
          const Vec g = saved(2);
          const Vec o = saved(3);
          const Vec previous = saved(4);
          const Vec tanh_c = F::tanh(Isa::fma(f, previous, i * g));
          const Vec dc = Isa::fma(dh * o, tanh_slope(tanh_c), at.get(step.carry));
          at.put(step.carry, dc * f);
          at.put(step.input_sums_gradient, dc * g * sigmoid_slope(i),
                 dc * previous * sigmoid_slope(f), dc * i * tanh_slope(g),
                 dh * tanh_c * sigmoid_slope(o));
        } else if constexpr (Kind == Cell::gru) {
          const Vec r = saved(0);
          const Vec z = saved(1);
          const Vec n = saved(2);
          dh += at.get(step.carry);
          const Vec dn = dh * (1 - z) * tanh_slope(n);
          const Vec dr = dn * saved(3) * sigmoid_slope(r);
          const Vec dz = dh * (at.stream(step.previous_hidden) - n) * sigmoid_slope(z);
          at.put(step.carry, dh * z);
          at.put(step.input_sums_gradient, dr, dz, dn);
          at.put(step.hidden_sums_gradient, dr, dz, dn * r);
        } else if constexpr (Kind == Cell::tanh) {
          at.put(step.input_sums_gradient, dh * tanh_slope(saved(0)));
        } else {
          at.put(step.input_sums_gradient, saved(0) <= 0 ? Vec{} : dh);
        }
      });
    }
  }
};

}  // namespace treadle::kernels
