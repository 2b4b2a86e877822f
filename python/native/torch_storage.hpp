// What DLPack cannot tell of a PyTorch tensor: whether its storage was written, and who holds it.
//
// A storage is *marked* by making it copy-on-write, with no copy alive. PyTorch clears that mark
// whenever it hands out a writable pointer, which DLPack's pointers are too.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace treadle::python {

/// Identifies a living storage. Null for any other object, and until `connect_torch` has succeeded.
const void* storage_of(nanobind::handle object);

bool is_marked(nanobind::handle object);

/// All of a marked tensor's storage. Empty for any other object.
std::span<std::byte> marked_storage(nanobind::handle object);

/// Makes the mark of a lazy clone as safe to clear as those that are set here.
void lock_mark(nanobind::handle tensor);

/// Describes a marked CPU tensor of one of Treadle's types, and leaves its mark. Else false.
bool describe_marked(nanobind::handle object, nanobind::dlpack::dltensor& described);

/// How many marks have been set. Whatever was packed under an earlier one may be stale.
std::uint64_t marks_set();

/// A model's weights sweep its tensors' descriptions out of the cache. This fetches them together.
void prefetch_tensors(std::span<PyObject* const> tensors);

}  // namespace treadle::python
