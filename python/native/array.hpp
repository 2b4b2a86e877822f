// A Python array as a tensor view. This is the only file that knows how arrays are exchanged.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "treadle/tensor.hpp"

namespace treadle::python {

namespace nb = nanobind;

/// Keeps the array alive, so its view stays valid without the GIL. None gives a view that is not
/// `given()`. What is not an array of a known type raises TypeError; any other fault throws Error.
class Array {
 public:
  /// All are the floats, and also integers, bool and f64.
  enum class Types : std::uint8_t { floats, all };

  /// It is a copy if the array's address is not a multiple of its element's size.
  static Array input(nb::handle object, const char* name, Types types = Types::floats);

  /// The array's own memory, even if it is misaligned or PyTorch reads it with the opposite sign.
  static Array stored(nb::handle object, const char* name, Types types = Types::floats);

  /// A writable NumPy array of int8 or uint8.
  static Array integers(nb::handle object, const char* name);

  /// An input whose leading axes share one stride. It is a copy if the array's own do not.
  static Array rows(nb::handle object, const char* name);

  /// `target` is the array to write, or a function that makes one from the sizes in `shape`.
  /// A PyTorch tensor counts the write, so that autograd notices it.
  static Array output(nb::handle target, const char* name, const Dims& shape,
                      Types types = Types::floats);

  const TensorView& view() const { return view_; }
  const nb::object& object() const { return object_; }

 private:
  enum class Access : std::uint8_t { read, write };

  Array(nb::object object, const char* name, Access access, Types types = Types::floats);

  bool import_by_exchange_table(const char* name, Access access, Types types);
  void import_by_nanobind(const char* name, Access access, Types types);

  nb::object object_;
  nb::ndarray<nb::ro> export_;
  TensorView view_;
};

/// A contiguous array of bytes, kept alive in the same way. None gives an empty span.
class Bytes {
 public:
  Bytes(nb::object object, const char* name);

  std::span<std::byte> span() const { return span_; }
  const nb::object& object() const { return object_; }

 private:
  using Export = nb::ndarray<std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

  nb::object object_;
  Export export_;
  std::span<std::byte> span_;
};

/// Mixes the type, device and layout of a PyTorch tensor into `hash`, and returns its data. It
/// refuses nothing: what DLPack cannot describe has no layout and no data.
const void* hash_layout(nb::handle tensor, std::uint64_t& hash);

/// Of its class, its layout and `requires_grad`. Zero if `hash_layout` finds no data.
std::uint64_t hash_kind(nb::handle tensor);

/// No two words give one hash from the same start.
inline void mix(std::uint64_t& hash, std::uint64_t word) {
  hash = (hash ^ word ^ (hash >> 32)) * 0x9e3779b97f4a7c15;
}

inline void mix_address(std::uint64_t& hash, const void* address) {
  mix(hash, reinterpret_cast<std::uintptr_t>(address));
}

/// Of a tuple or a list.
inline std::span<PyObject* const> items_of(nb::handle sequence) {
  return {PySequence_Fast_ITEMS(sequence.ptr()), static_cast<std::size_t>(Py_SIZE(sequence.ptr()))};
}

nb::tuple as_tuple(const Dims& values);

bool requires_grad(nb::handle tensor);

/// Whether it is a PyTorch tensor, of no subclass, that needs no gradient.
bool is_plain_tensor(nb::handle object);

/// Calls a target that is a function.
nb::object allocate(nb::handle target, const Dims& shape);

/// The shape with another size for its last axis.
Dims with_features(Dims shape, Index count);

/// A name that is cheap to look up. It is never freed, so a static can hold it.
nb::handle intern(const char* name);

}  // namespace treadle::python
