// Python knows a graph's sizes and values by their numbers.
#pragma once

#include <vector>

namespace treadle::python {

using Numbers = std::vector<int>;

template <class Name>
int number(Name name) {
  return static_cast<int>(name);
}

template <class Name>
std::vector<Name> numbered(const Numbers& numbers) {
  std::vector<Name> names;
  names.reserve(numbers.size());
  for (const int each : numbers) names.push_back(Name{each});
  return names;
}

}  // namespace treadle::python
