// How much the tests do. TREADLE_TEST_SMALL=1 shrinks shapes and counts, for emulated CPUs.
// TREADLE_TEST_SEEDS=N tries N seeds in each random test, and TREADLE_TEST_SEED=N just that one.
#pragma once

#include <functional>
#include <initializer_list>
#include <string_view>

#include "support/random.hpp"

namespace treadle::test {

bool is_small();

/// The most multiply-adds in a random case.
inline Index work_limit() { return is_small() ? 1'200'000 : 12'000'000; }

/// Runs `body` on seed after seed, until one fails. The failure names its seed.
void for_each_seed(int count, const std::function<void(Random&)>& body);

/// Expects an Error whose message has all these words.
void expect_error(const std::function<void()>& call, std::initializer_list<std::string_view> words);

}  // namespace treadle::test
