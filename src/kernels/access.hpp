// Loads and stores of up to one vector of f32 values, from and to memory of either type.
#pragma once

#include "kernels/vectors.hpp"

namespace treadle::kernels {

/// Asks for a cache line to be brought into L2. The address may be anything.
TREADLE_INLINE void fetch_ahead(const void* address) { __builtin_prefetch(address, 0, 2); }

/// `count` may be anything: lanes past it read as zero, and their memory is not touched.
template <class Isa, class Vector>
TREADLE_INLINE Vector load_up_to(const void* address, Index count) {
  if (count >= Isa::lanes) [[likely]] {
    return load_bytes<Vector>(address);
  }
  return count > 0 ? Isa::template load_first<Vector>(address, count) : Vector{};
}

template <class Isa, class Vector>
TREADLE_INLINE void store_up_to(void* address, Vector vector, Index count) {
  if (count >= Isa::lanes) [[likely]] {
    store_bytes(address, vector);
  } else {
    Isa::store_first(address, vector, count);
  }
}

template <class Isa, DataType Type = DataType::f32>
TREADLE_INLINE typename Isa::Vec load(const void* address, Index count = Isa::lanes) {
  if constexpr (Type == DataType::f32) {
    return load_up_to<Isa, typename Isa::Vec>(address, count);
  } else {
    return Isa::widen(load_up_to<Isa, typename Isa::Halves>(address, count));
  }
}

template <class Isa, DataType Type = DataType::f32>
TREADLE_INLINE void store(void* address, typename Isa::Vec values, Index count = Isa::lanes) {
  if constexpr (Type == DataType::f32) {
    store_up_to<Isa>(address, values, count);
  } else {
    store_up_to<Isa>(address, Isa::narrow(values), count);
  }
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
    if (stride_ != 1) [[unlikely]] {
      Vec values;
      gather(data_, type_, stride_, column, count, values);
      return values;
    }
    return type_ == DataType::f32 ? kernels::load<Isa>(data_ + column * 4, count)
                                  : kernels::load<Isa, DataType::bf16>(data_ + column * 2, count);
  }

  TREADLE_INLINE void store(Index column, Vec values, Index count) const {
    if (stride_ != 1) [[unlikely]] {
      scatter(data_, type_, stride_, column, count, values);
    } else if (type_ == DataType::f32) {
      kernels::store<Isa>(data_ + column * 4, values, count);
    } else {
      kernels::store<Isa, DataType::bf16>(data_ + column * 2, values, count);
    }
  }

 private:
  [[gnu::noinline]] static void gather(const std::byte* data, DataType type, Index stride,
                                       Index column, Index count, Vec& values) {
    std::uint32_t words[Isa::lanes] = {};
    for (Index i = 0; i < smaller(count, Isa::lanes); ++i) {
      const std::byte* element = data + (column + i) * stride * element_bytes(type);
      words[i] = type == DataType::f32 ? load_bytes<std::uint32_t>(element)
                                       : std::uint32_t{load_bytes<std::uint16_t>(element)} << 16;
    }
    values = load_bytes<Vec>(words);
  }

  [[gnu::noinline]] static void scatter(std::byte* data, DataType type, Index stride, Index column,
                                        Index count, Vec values) {
    const typename Isa::Halves halves = Isa::narrow(values);
    for (Index i = 0; i < smaller(count, Isa::lanes); ++i) {
      std::byte* element = data + (column + i) * stride * element_bytes(type);
      if (type == DataType::f32) {
        store_bytes<float>(element, values[i]);
      } else {
        store_bytes<std::uint16_t>(element, halves[i]);
      }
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
