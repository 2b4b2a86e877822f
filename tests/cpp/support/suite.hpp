// How much the tests do. TREADLE_TEST_SMALL=1 shrinks shapes and counts, for emulated CPUs.
// TREADLE_TEST_SEEDS=N tries N seeds in each random test, and TREADLE_TEST_SEED=N just that one.
// With both, it tries that many from that one on. TREADLE_TEST_WORK=N sets `work_limit`.
#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>

#include "support/random.hpp"

namespace treadle::test {

bool is_small();

/// The most multiply-adds in a random case.
Index work_limit();

/// Runs `body` on seed after seed, until one fails. The failure names its seed.
void for_each_seed(int count, const std::function<void(Random&)>& body);
/// How many seeds it has run in all.
Index seeds_run();

/// Expects an Error whose message has all these words.
void expect_error(const std::function<void()>& call, std::initializer_list<std::string_view> words);

/// What TREADLE_VERBOSE=1 would print while `body` runs.
std::string verbose_output(const std::function<void()>& body);

}  // namespace treadle::test
