#include "support/suite.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "runtime/trace.hpp"
#include "treadle/error.hpp"

namespace treadle::test {
namespace {

Index seed_count = 0;

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : otherwise;
}

}  // namespace

bool is_small() { return setting("TREADLE_TEST_SMALL", 0) != 0; }

Index work_limit() { return setting("TREADLE_TEST_WORK", is_small() ? 1'200'000 : 12'000'000); }

Index seeds_run() { return seed_count; }

void for_each_seed(int count, const std::function<void(Random&)>& body) {
  const int first = setting("TREADLE_TEST_SEED", 1);
  if (is_small()) count /= 3;
  if (std::getenv("TREADLE_TEST_SEED") != nullptr) count = 1;
  const int end = first + setting("TREADLE_TEST_SEEDS", count);
  for (int seed = first; seed < end && !testing::Test::HasFailure(); ++seed, ++seed_count) {
    SCOPED_TRACE("TREADLE_TEST_SEED=" + std::to_string(seed));
    Random random(seed);
    EXPECT_NO_THROW(body(random));
  }
}

void expect_error(const std::function<void()>& call,
                  std::initializer_list<std::string_view> words) {
  try {
    call();
    ADD_FAILURE() << "no error about " << testing::PrintToString(words);
  } catch (const Error& error) {
    for (const std::string_view word : words) {
      EXPECT_NE(std::string_view(error.what()).find(word), std::string_view::npos)
          << '"' << error.what() << "\" lacks \"" << word << '"';
    }
  }
}

std::string verbose_output(const std::function<void()>& body) {
  testing::internal::CaptureStderr();
  const bool was_verbose = is_verbose().exchange(true);
  EXPECT_NO_THROW(body());
  is_verbose() = was_verbose;
  return testing::internal::GetCapturedStderr();
}

}  // namespace treadle::test
