// The version, and the mark on every name that the library exports.
#pragma once

#define TREADLE_VERSION_MAJOR 0
#define TREADLE_VERSION_MINOR 2
#define TREADLE_VERSION_PATCH 0

#define TREADLE_API __attribute__((visibility("default")))
