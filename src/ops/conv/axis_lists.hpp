// The lists of a spec that have a value for each spatial axis, such as its stride.
#pragma once

#include <algorithm>

#include "ops/conv/image.hpp"

namespace treadle {

/// Checks a list, which is `otherwise` if it is empty.
inline Dims completed_list(std::string_view name, const Dims& list, const Dims& otherwise,
                           Index least) {
  // Sizes of up to this many can be multiplied in pairs without overflow.
  constexpr Index most = Index{1} << 30;
  if (list.rank() == 0) return otherwise;
  if (list.rank() != otherwise.rank()) {
    fail(name, " is ", list, ", expected ", otherwise.rank(), " values, as the kernel has");
  }
  for (const Index value : list) {
    if (value < least || value > most) fail(name, " is ", list, ", expected ", least, " to 2^30");
  }
  return list;
}

/// Returns the number of taps.
inline Index check_kernel(const Dims& kernel) {
  constexpr Index most_taps = Index{1} << 20;
  if (kernel.rank() < 1 || kernel.rank() > 3) {
    fail("kernel is ", kernel, ", expected 1, 2 or 3 sizes");
  }
  const Index taps = checked_elements("kernel", completed_list("kernel", kernel, kernel, 1));
  if (taps > most_taps) fail("kernel is ", kernel, ", expected at most 2^20 taps");
  return taps;
}

inline Dims filled(Dims list, Index value) {
  for (int axis = 0; axis < list.rank(); ++axis) list[axis] = value;
  return list;
}

/// The axes that the list lacks get `leading`.
inline Coordinates on_pixel_axes(const Dims& list, Index leading) {
  Coordinates values{leading, leading, leading, leading};
  std::ranges::copy(list, values.end() - list.rank());
  return values;
}

}  // namespace treadle
