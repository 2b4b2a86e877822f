#include "growing.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <random>

#include "array.hpp"
#include "base/checks.hpp"
#include "model/caches.hpp"
#include "torch_storage.hpp"

namespace treadle::python {
namespace {

struct Trailer {
  std::uint64_t cookie;       ///< Differs in a copy of the storage, and in any other tensor's.
  std::array<Index, 4> room;  ///< The shape that the storage holds.
  Index filled;               ///< Positions.
};

std::uint64_t cookie_for(const std::byte* storage) {
  static const std::uint64_t key = std::mt19937_64(std::random_device()())();
  return key ^ reinterpret_cast<std::uintptr_t>(storage);
}

void write_trailer(std::span<std::byte> storage, const Dims& room, Index filled) {
  const Trailer trailer{cookie_for(storage.data()), {room[0], room[1], room[2], room[3]}, filled};
  std::memcpy(storage.last(sizeof trailer).data(), &trailer, sizeof trailer);
}

bool claim_room(nb::handle past, const ConstTensorView& seen, TensorView& wanted) {
  const std::span<std::byte> storage = marked_storage(past);
  if (storage.size() < sizeof(Trailer) || seen.type != wanted.type) return false;
  Trailer trailer{};
  std::memcpy(&trailer, storage.last(sizeof trailer).data(), sizeof trailer);
  if (trailer.cookie != cookie_for(storage.data())) return false;
  Dims room = wanted.shape;
  room[2] = trailer.room[2];
  const Index start = trailer.filled - seen.shape[2];
  const Index end = start + wanted.shape[2];
  const Index offset = static_cast<const std::byte*>(seen.data) - storage.data();
  // A full one would be contiguous, for which Dynamo might make another graph.
  if (!std::ranges::equal(room, trailer.room) || seen.strides != dense_strides(room) ||
      end >= room[2] || offset != start * room[3] * element_bytes(seen.type)) {
    return false;
  }
  write_trailer(storage, room, end);
  wanted.strides = seen.strides;
  return true;
}

nb::object new_storage(TensorView& wanted, nb::handle dtype, const TensorMakers& makers) {
  const Dims room = with_spare_positions(wanted.shape);
  const Index size = element_bytes(wanted.type);
  const Index elements = checked_elements("a cache", room) + Index{sizeof(Trailer)} / size;
  nb::object storage = makers.allocate(as_tuple({elements}), as_tuple({1}), dtype);
  void* data = Array::stored(storage, "a cache").view().data;
  const std::span bytes(static_cast<std::byte*>(data), elements * size);
  wanted.strides = dense_strides(room);
  // Saving a tensor writes its whole storage.
  const Index head_bytes = wanted.strides[1] * size;
  const Index filled_bytes = wanted.shape[2] * room[3] * size;
  for (Index head = 0; head < room[0] * room[1]; ++head) {
    std::ranges::fill(bytes.subspan(head * head_bytes, head_bytes).subspan(filled_bytes),
                      std::byte{});
  }
  write_trailer(bytes, room, wanted.shape[2]);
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
