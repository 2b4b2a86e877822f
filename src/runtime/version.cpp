#include "treadle/runtime.hpp"

#define TREADLE_QUOTE(token) #token
#define TREADLE_TEXT(macro) TREADLE_QUOTE(macro)

namespace treadle {

std::string_view version() {
  return TREADLE_TEXT(TREADLE_VERSION_MAJOR) "." TREADLE_TEXT(
      TREADLE_VERSION_MINOR) "." TREADLE_TEXT(TREADLE_VERSION_PATCH);
}

}  // namespace treadle
