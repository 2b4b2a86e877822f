// What DLPack cannot tell of a PyTorch tensor: whether its storage was written, and who holds it.
//
// A storage is *marked* by making it copy-on-write, with no copy alive. PyTorch clears that mark
// whenever it hands out a writable pointer, which DLPack's pointers are too.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <span>

namespace treadle::python {

/// Identifies a living storage. Null for any other object, and until `connect_torch` has succeeded.
const void* storage_of(nanobind::handle object);

bool is_marked(nanobind::handle object);

/// Describes a marked CPU tensor of one of Treadle's types, and leaves its mark. Else false.
bool describe_marked(nanobind::handle object, nanobind::dlpack::dltensor& described);

/// How many marks have been set. Whatever was packed under an earlier one may be stale.
std::uint64_t marks_set();

/// A model's weights sweep its tensors' descriptions out of the cache. This fetches them together.
void prefetch_tensors(std::span<PyObject* const> tensors);

}  // namespace treadle::python
