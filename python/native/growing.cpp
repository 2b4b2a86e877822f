#include "growing.hpp"

#include <algorithm>
#include <cstring>
#include <random>

#include "array.hpp"
#include "base/checks.hpp"
#include "graph/strides.hpp"
#include "torch_storage.hpp"

namespace treadle::python {
namespace {

struct Trailer {
  std::uint64_t seal;  ///< Differs in a copy of the storage, and in any other tensor's.
  Index filled_bytes;
};

std::uint64_t seal_for(const std::byte* storage) {
  static const std::uint64_t key = std::mt19937_64(std::random_device()())();
  return key ^ reinterpret_cast<std::uintptr_t>(storage);
}

void write_trailer(std::span<std::byte> storage, Index filled_bytes) {
  const Trailer trailer{seal_for(storage.data()), filled_bytes};
  std::memcpy(storage.last(sizeof trailer).data(), &trailer, sizeof trailer);
}

Index dense_bytes(const ConstTensorView& view) {
  return checked_elements("a cache", view.shape) * element_bytes(view.type);
}

bool claim_room(nb::handle past, const ConstTensorView& seen, const TensorView& wanted) {
  const std::span<std::byte> storage = marked_storage(past);
  if (storage.size() < sizeof(Trailer) || seen.type != wanted.type ||
      !graph::are_equivalent(seen.shape, seen.strides, wanted.strides)) {
    return false;
  }
  Trailer trailer{};
  std::memcpy(&trailer, storage.last(sizeof trailer).data(), sizeof trailer);
  const Index start = static_cast<const std::byte*>(seen.data) - storage.data();
  const Index end = start + dense_bytes(wanted);
  if (trailer.seal != seal_for(storage.data()) ||
      trailer.filled_bytes != start + dense_bytes(seen) ||
      end > std::ssize(storage) - Index{sizeof trailer}) {
    return false;
  }
  write_trailer(storage, end);
  return true;
}

nb::object new_storage(const TensorView& wanted, nb::handle dtype, const TensorMakers& makers) {
  constexpr Index least_spare_steps = 64;
  const Index size = element_bytes(wanted.type);
  const Index filled = dense_bytes(wanted);
  const Index spare = filled / 4 + least_spare_steps * std::ranges::max(wanted.strides) * size;
  const Index elements = (filled + spare + Index{sizeof(Trailer)}) / size;
  nb::object storage = makers.allocate(as_tuple({elements}), as_tuple({1}), dtype);
  void* data = Array::stored(storage, "a cache").view().data;
  const std::span bytes(static_cast<std::byte*>(data), elements * size);
  // Saving a tensor writes its whole storage.
  std::ranges::fill(bytes.subspan(filled), std::byte{});
  write_trailer(bytes, filled);
  return storage;
}

}  // namespace

nb::object grow(nb::handle past, const ConstTensorView& seen, TensorView& wanted, nb::handle dtype,
                const TensorMakers& makers) {
  const nb::object source =
      claim_room(past, seen, wanted) ? nb::borrow(past) : new_storage(wanted, dtype, makers);
  nb::object result = makers.share(source, as_tuple(wanted.shape), as_tuple(wanted.strides));
  lock_mark(result);
  wanted.data = Array::stored(result, "a cache").view().data;
  return result;
}

}  // namespace treadle::python
