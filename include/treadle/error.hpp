#pragma once

#include <stdexcept>

#include "treadle/api.h"

namespace treadle {

/// Bad input. The message names the argument, what it was and what was expected.
/// It is thrown before anything is written.
class TREADLE_API Error : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
  ~Error() override;
};

}  // namespace treadle
