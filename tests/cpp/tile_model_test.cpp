// The model of AMX's tiles: what it refuses, how it rounds, and that the hardware does the same.
#include "simde/tile_model.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <cfenv>
#include <cmath>

#include "platform/cpu_features.hpp"
#include "platform/tile_permission.hpp"
#include "support/suite.hpp"

#ifdef __x86_64__
#include "kernels/tile_instructions.hpp"
#endif

namespace treadle::test {
namespace {

using TileWords = std::array<std::uint32_t, 256>;

/// Tile 0 is the sums, 1 is A and 2 is B. The depth and the columns are in words.
TileUnit::Config config_for(Index rows, Index depth, Index columns) {
  TileUnit::Config config{1};
  const Index shapes[3][2] = {{rows, columns}, {rows, depth}, {depth, columns}};
  for (int tile = 0; tile < 3; ++tile) {
    config[48 + tile] = static_cast<std::uint8_t>(shapes[tile][0]);
    config[16 + 2 * tile] = static_cast<std::uint8_t>(4 * shapes[tile][1]);
  }
  return config;
}

TileUnit unit_with(const TileUnit::Config& config) {
  TileUnit unit([] { return true; });
  unit.load_config(config.data());
  return unit;
}

TileUnit::Config changed(int at, std::uint8_t value) {
  TileUnit::Config config = config_for(3, 4, 5);
  config[at] = value;
  return config;
}

TileWords modelled_product(const TileUnit::Config& config, TileWords sums, const TileWords& a,
                           const TileWords& b, bool in_bytes) {
  TileUnit unit = unit_with(config);
  unit.load(0, sums.data(), 64);
  unit.load(1, a.data(), 64);
  unit.load(2, b.data(), 64);
  in_bytes ? unit.add_byte_products(0, 1, 2) : unit.add_bf16_products(0, 1, 2);
  unit.store(0, sums.data(), 64);
  return sums;
}

/// One sum of bf16 products. Each word of the factors is {even depth, odd depth}.
float modelled_sum(float start, const std::vector<std::array<float, 2>>& a,
                   const std::vector<std::array<float, 2>>& b) {
  const auto word = [](const std::array<float, 2>& pair) {
    return std::bit_cast<std::uint32_t>(pair[0]) >> 16 | std::bit_cast<std::uint32_t>(pair[1]);
  };
  TileWords left{};
  TileWords right{};
  for (std::size_t k = 0; k < a.size(); ++k) {
    left[k] = word(a[k]);
    right[16 * k] = word(b[k]);
  }
  return std::bit_cast<float>(modelled_product(config_for(1, std::ssize(a), 1),
                                               {std::bit_cast<std::uint32_t>(start)}, left, right,
                                               false)[0]);
}

TEST(TileModel, RefusesWrongConfigurations) {
  const std::pair<int, std::uint8_t> changes[] = {{0, 2},  {2, 1},  {15, 1}, {16, 68}, {17, 1},
                                                  {16, 0}, {22, 4}, {32, 4}, {47, 1},  {48, 17},
                                                  {48, 0}, {51, 1}, {56, 1}, {63, 1}};
  for (const auto& [at, value] : changes) {
    EXPECT_THROW(unit_with(changed(at, value)), TileFault) << "byte " << at;
  }
}

TEST(TileModel, RefusesWrongUses) {
  TileWords words{};
  const auto refuses_tile = [&](TileUnit unit, int tile) {
    EXPECT_THROW(unit.load(tile, words.data(), 64), TileFault);
    EXPECT_THROW(unit.store(tile, words.data(), 64), TileFault);
  };
  TileUnit unit = unit_with(config_for(4, 4, 4));
  unit.add_bf16_products(0, 1, 2);
  for (const int tile : {-1, 3, 8}) {
    refuses_tile(unit, tile);
    EXPECT_THROW(unit.zero(tile), TileFault);
    EXPECT_THROW(unit.add_byte_products(0, 1, tile), TileFault);
  }
  EXPECT_THROW(unit.add_bf16_products(0, 0, 2), TileFault);
  EXPECT_THROW(unit.add_bf16_products(0, 1, 0), TileFault);
  EXPECT_THROW(unit.add_bf16_products(0, 1, 1), TileFault);
  unit.release();
  refuses_tile(unit, 0);
  refuses_tile(unit_with(changed(16, 18)), 0);
  refuses_tile(unit_with(changed(1, 3)), 0);
  // Each of the three sides must agree.
  for (const auto& config : {changed(48, 2), changed(16, 16), changed(50, 3)}) {
    EXPECT_THROW(unit_with(config).add_byte_products(0, 1, 2), TileFault);
  }

  TileUnit forbidden([] { return false; });
  forbidden.load_config(config_for(4, 4, 4).data());
  refuses_tile(forbidden, 0);
}

TEST(TileModel, ANewConfigurationClearsTheTiles) {
  TileUnit unit = unit_with(config_for(1, 1, 1));
  std::uint32_t word = 7;
  unit.load(0, &word, 0);
  unit.load_config(config_for(1, 1, 1).data());
  unit.store(0, &word, 0);
  EXPECT_EQ(word, 0U);
}

TEST(TileModel, SumsEvenAndOddDepthsApartAndFlushesDenormals) {
  constexpr float large = 0x1p24F;
  const std::vector<std::array<float, 2>> ones(2, {1, 1});
  // In one chain, each 1 would be lost beside the large value.
  EXPECT_EQ(modelled_sum(0, {{large, 1}, {0, 1}}, ones), large + 2);
  EXPECT_EQ(modelled_sum(large, {{1, 1}, {0, 0}}, ones), large + 2);
  std::fesetround(FE_UPWARD);
  const float tie = modelled_sum(0, {{large, 0}, {1, 0}}, ones);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(tie, large);
  EXPECT_EQ(modelled_sum(0, {{0x1p-130F, 0}}, {{large, 0}}), 0);
  EXPECT_EQ(modelled_sum(0, {{0x1p-64F, 0x1p-64F}}, {{0x1p-63F, 0x1p-63F}}), 0);
  EXPECT_EQ(modelled_sum(0x1p-127F, {{0x1p-63F, 0}}, {{0x1p-63F, 0}}), 0x1p-126F);
}

TEST(TileModel, MultipliesUnsignedBySignedBytes) {
  const TileWords sums =
      modelled_product(config_for(1, 1, 1), {5}, {0xff0002ffU}, {0x80ff037fU}, true);
  EXPECT_EQ(static_cast<std::int32_t>(sums[0]), 5 + 255 * 127 + 2 * 3 + 255 * -128);
}

#if defined(__x86_64__) && !defined(TREADLE_SIMDE)

/// Two bf16 of about one size, or an f32. Some sizes make denormal or infinite results.
TileWords random_words(Random& random) {
  const Index lowest = random.pick<Index>({0, 60, 120, 120, 188});
  const auto half = [&] {
    const Index exponent = random.one_in(2000) ? 255 : lowest + random.between(0, 8);
    return random.between(0, 1) << 15 | exponent << 7 | random.between(0, 127);
  };
  TileWords words{};
  for (std::uint32_t& word : words) word = static_cast<std::uint32_t>(half() << 16 | half());
  return words;
}

TEST(TileModel, AgreesWithTheHardwareToTheBit) {
  if ((detect_cpu_features() & feature::amx) == 0) GTEST_SKIP() << "This CPU has no AMX.";
  ASSERT_TRUE(request_tile_permission());
  using Tiles = kernels::TileInstructions;
  for_each_seed(2000, [](Random& random) {
    const auto config =
        config_for(random.between(1, 16), random.between(1, 16), random.between(1, 16));
    const bool in_bytes = random.one_in(4);
    TileWords sums = random_words(random);
    const TileWords a = random_words(random);
    const TileWords b = random_words(random);
    const TileWords expected = modelled_product(config, sums, a, b, in_bytes);

    TileUnit::Config stored{};
    Tiles::load_config(config.data());
    Tiles::load<0>(sums.data(), 64);
    Tiles::load<1>(a.data(), 64);
    Tiles::stream<2>(b.data(), 64);
    in_bytes ? Tiles::add_byte_products<0, 1, 2>() : Tiles::add_bf16_products<0, 1, 2>();
    Tiles::store<0>(sums.data(), 64);
    Tiles::store_config(stored.data());
    Tiles::release();
    EXPECT_EQ(stored, config);
    // The manual does not say which NaN results.
    const auto is_nan = [&](std::uint32_t word) {
      return !in_bytes && std::isnan(std::bit_cast<float>(word));
    };
    for (std::size_t i = 0; i < sums.size(); ++i) {
      if (!is_nan(sums[i]) || !is_nan(expected[i])) {
        ASSERT_EQ(sums[i], expected[i]) << "word " << i;
      }
    }
  });
}

#endif

}  // namespace
}  // namespace treadle::test
