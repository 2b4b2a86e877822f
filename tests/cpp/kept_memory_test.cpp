// Which blocks are kept between calls, and for how long.
#include "runtime/kept_memory.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>

#include "support/executors.hpp"

namespace treadle::test {
namespace {

class KeptBlocks : public testing::Test {
 protected:
  static constexpr Index small = 1000;
  static constexpr Index medium = Index{1} << 22;
  static constexpr Index large = Index{1} << 26;

  void TearDown() override { kept_.release(); }

  void call_together(int calls, Index bytes) {
    std::deque<KeptMemory::Loan> loans;
    for (int call = 0; call < calls; ++call) loans.emplace_back(kept_, bytes);
  }

  void call_in_turn(Index calls, Index bytes) {
    for (Index call = 0; call < calls; ++call) const KeptMemory::Loan loan(kept_, bytes);
  }

  KeptMemory kept_;
};

TEST_F(KeptBlocks, OfABurstGoWhileCallsAreSmall) {
  call_together(4, large);
  EXPECT_GE(kept_.bytes(), 4 * large);
  call_in_turn(5 * KeptMemory::patience, small);
  EXPECT_LT(kept_.bytes(), 4 * small);
}

TEST_F(KeptBlocks, OfABurstGoButForOneWhileCallsAreSerial) {
  for (const Index bytes : {medium, large}) {
    call_in_turn(1, bytes);
    const Index one = kept_.bytes();
    call_together(4, bytes);
    call_in_turn(5 * KeptMemory::patience, bytes);
    EXPECT_EQ(kept_.bytes(), one);
    kept_.release();
  }
}

TEST_F(KeptBlocks, StayWhileCallsMeetNowAndThen) {
  call_together(4, large);
  const Index all = kept_.bytes();
  for (int round = 0; round < 10; ++round) {
    call_in_turn(3 * KeptMemory::patience, large);
    ASSERT_EQ(kept_.bytes(), all);
    call_together(4, large);
  }
}

TEST_F(KeptBlocks, StayForALargeCallThatKeepsComingBackAndGoWhenItStops) {
  for (int round = 0; round < 4; ++round) {
    call_in_turn(1, large);
    call_in_turn(3000, small);
    EXPECT_EQ(kept_.bytes() >= large, round > 0);
  }
  call_in_turn(KeptMemory::most_patience, small);
  EXPECT_LT(kept_.bytes(), large);
}

TEST_F(KeptBlocks, AreLentBySize) {
  {
    const KeptMemory::Loan first(kept_, large);
    const KeptMemory::Loan second(kept_, small);
  }
  const Index both = kept_.bytes();
  const KeptMemory::Loan first(kept_, small);
  const KeptMemory::Loan second(kept_, large);
  EXPECT_EQ(kept_.bytes(), both);
}

TEST_F(KeptBlocks, ServeOneCallAtATimeEvenPastTheirNumber) {
  on_threads(4, [&](int thread) {
    const auto mark = static_cast<std::byte>(thread);
    for (Index round = 0; round < 50; ++round) {
      std::deque<KeptMemory::Loan> loans;
      for (int call = 0; call < 70; ++call) {
        std::ranges::fill(loans.emplace_back(kept_, round).memory(), mark);
      }
      for (const KeptMemory::Loan& loan : loans) {
        ASSERT_GE(std::ranges::count(loan.memory(), mark), round);
      }
      kept_.release();
    }
  });
}

}  // namespace
}  // namespace treadle::test
