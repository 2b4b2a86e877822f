// Loads and stores of up to one vector of f32 values, from and to memory of any type.
#pragma once

#include "kernels/epilogue_steps.hpp"
#include "kernels/formats.hpp"
#include "kernels/prefetcher.hpp"

namespace treadle::kernels {

/// `count` may be anything: lanes past it read as zero, and their memory is not touched.
template <class Isa, DataType Type = DataType::f32>
TREADLE_INLINE typename Isa::Vec load(const void* address, Index count = Isa::lanes) {
  using Stored = typename Format<Isa, Type>::Stored;
  Stored stored{};
  if (count >= Isa::lanes) [[likely]] {
    stored = load_bytes<Stored>(address);
  } else if (count > 0) {
    stored = Isa::template load_first<Stored>(address, count);
  }
  return Format<Isa, Type>::widen(stored);
}

template <class Isa, DataType Type = DataType::f32>
TREADLE_INLINE void store(void* address, typename Isa::Vec values, Index count = Isa::lanes) {
  const auto stored = Format<Isa, Type>::narrow(values);
  if (count >= Isa::lanes) [[likely]] {
    store_bytes(address, stored);
  } else {
    Isa::store_first(address, stored, count);
  }
}

template <class Isa>
TREADLE_INLINE float load_one(DataType type, const void* address) {
  return with_type(type, [&]<DataType Type>() TREADLE_LAMBDA {
    typename Format<Isa, Type>::Stored stored{};
    stored[0] = load_bytes<std::remove_reference_t<decltype(stored[0])>>(address);
    return float{Format<Isa, Type>::widen(stored)[0]};
  });
}

/// The nearest values that the type holds.
template <class Isa, DataType Type>
TREADLE_INLINE typename Isa::Vec round_to(typename Isa::Vec x) {
  return Format<Isa, Type>::round(x);
}

template <class Isa>
TREADLE_INLINE typename Isa::Vec round_to(DataType type, typename Isa::Vec x) {
  return with_type(type, [&]<DataType Type>() TREADLE_LAMBDA { return round_to<Isa, Type>(x); });
}

template <class Isa>
TREADLE_INLINE typename Isa::Vec bounded(typename Isa::Vec x, const Bounds& bounds) {
  if (!bounds.apply) return x;
  return Isa::at_most(Isa::at_least(x, Isa::splat(bounds.min)), Isa::splat(bounds.max));
}

/// One row of a matrix of any type and stride. The tests on those are the same all along a loop,
/// so they are predicted, and a template for each case would gain little.
template <class Isa>
class Row {
 public:
  using Vec = typename Isa::Vec;

  TREADLE_INLINE Row(const Matrix& matrix, Index row)
      : data_(matrix.from(row, 0).data), type_(matrix.type), stride_(matrix.column_stride) {}

  TREADLE_INLINE explicit operator bool() const { return data_ != nullptr; }

  TREADLE_INLINE Vec load(Index column, Index count) const {
    if (stride_ != 1 || count < Isa::lanes) [[unlikely]] {
      return load_part(data_ + column * stride_ * element_bytes(type_), type_, stride_, count);
    }
    return with_type(type_, [&]<DataType Type>() TREADLE_LAMBDA {
      return kernels::load<Isa, Type>(data_ + column * element_bytes(Type));
    });
  }

  /// For a row that is known to have this type.
  template <DataType Type>
  TREADLE_INLINE void store(Index column, Vec values, Index count) const {
    if (stride_ != 1 || count < Isa::lanes) [[unlikely]] {
      store_part<Type>(data_ + column * stride_ * element_bytes(Type), stride_, count, values);
    } else {
      kernels::store<Isa, Type>(data_ + column * element_bytes(Type), values);
    }
  }

  TREADLE_INLINE void store(Index column, Vec values, Index count) const {
    with_type(type_, [&]<DataType Type>() TREADLE_LAMBDA { store<Type>(column, values, count); });
  }

 private:
  /// A vector that is partial or strided.
  [[gnu::noinline]] static Vec load_part(const std::byte* first, DataType type, Index stride,
                                         Index count) {
    return with_type(type, [&]<DataType Type>() TREADLE_LAMBDA {
      if (stride == 1) return kernels::load<Isa, Type>(first, count);
      constexpr Index bytes = element_bytes(Type);
      std::byte gathered[Isa::lanes * bytes] = {};
      for (Index i = 0; i < smaller(count, Isa::lanes); ++i) {
        __builtin_memcpy(gathered + i * bytes, first + i * stride * bytes, bytes);
      }
      return kernels::load<Isa, Type>(gathered);
    });
  }

  template <DataType Type>
  [[gnu::noinline]] static void store_part(std::byte* first, Index stride, Index count,
                                           Vec values) {
    if (stride == 1) return kernels::store<Isa, Type>(first, values, count);
    const auto stored = Format<Isa, Type>::narrow(values);
    for (Index i = 0; i < smaller(count, Isa::lanes); ++i) {
      store_bytes(first + i * stride * element_bytes(Type), stored[i]);
    }
  }

  std::byte* data_;
  DataType type_;
  Index stride_;
};

/// Calls `body(column, count)` for each vector of a row. `count` is a constant for all but the
/// last.
template <class Isa, class Body>
TREADLE_INLINE void for_each_vector(Index columns, const Body& body) {
  Index column = 0;
  for (; column + Isa::lanes <= columns; column += Isa::lanes) body(column, Index{Isa::lanes});
  if (column < columns) body(column, columns - column);
}

}  // namespace treadle::kernels
