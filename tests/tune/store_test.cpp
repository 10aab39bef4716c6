#include "tune/store.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "ops/files.hpp"

namespace launcher::testing {
namespace {

class Store : public ::testing::Test {
 protected:
  Store() {
    findings.times_us[3][2] = {900.5, 100.25};
    store.save(7, findings);
  }

  TemporaryFolder folder;
  tune::Store store{folder.path(), "one device"};
  tune::Findings findings{.kept = 3};
};

TEST_F(Store, GivesBackWhatWasSavedForThatGraphAndSettingOnly) {
  EXPECT_EQ(store.find(7), findings);
  EXPECT_EQ(store.find(8), std::nullopt);
  EXPECT_EQ(tune::Store(folder.path(), "another device").find(7), std::nullopt);
}

TEST_F(Store, ForgetsWhatIsOld) {
  const auto end = std::chrono::system_clock::now() + tune::Store::kLifetime;
  EXPECT_EQ(store.find(7, end - std::chrono::hours(1)), findings);
  EXPECT_EQ(store.find(7, end + std::chrono::hours(1)), std::nullopt);
}

TEST_F(Store, MissesAWholeFileThatMakesNoSense) {
  const auto finds = [&](std::string_view rest) {
    disk::Cache(folder.path(), "choice")
        .store(store.key_for(7), fmt::format(R"({{"saved": {}, {}}})", std::time(nullptr), rest));
    return store.find(7).has_value();
  };
  EXPECT_TRUE(finds(R"("times_us": [[0, [[1], [], [], [], [], []]]])"));
  for (const char* rest :
       {"", R"("times_us": 1)", R"("times_us": [[0, [[1]]]])", R"("times_us": [[0]])",
        R"("times_us": [], "kept": 1)", R"("times_us": [[0, [[-1], [], [], [], [], []]]])",
        R"("times_us": [[0, [[1,1,1,1,1,1,1,1,1], [], [], [], [], []]]])"}) {
    EXPECT_FALSE(finds(rest)) << rest;
  }
}

}  // namespace
}  // namespace launcher::testing
