#include "capi/status.hpp"

#include <cstdio>
#include <new>

namespace treadle::capi {
namespace {

// Of a fixed size, so that it can report a lack of memory and needs no destructor. The longest
// messages list all that a model lacks.
constinit thread_local char message[8192] = "";

treadle_status record(treadle_status status, const char* words) {
  std::snprintf(message, sizeof message, "%s", words);
  return status;
}

}  // namespace

treadle_status record_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return record(TREADLE_BAD_ARGUMENT, error.what());
  } catch (const std::bad_alloc&) {
    return record(TREADLE_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return record(TREADLE_INTERNAL_ERROR, error.what());
  } catch (...) {
    return record(TREADLE_INTERNAL_ERROR, "an exception of an unknown type");
  }
}

}  // namespace treadle::capi

const char* treadle_error_message() { return treadle::capi::message; }
