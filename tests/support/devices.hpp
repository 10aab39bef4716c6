#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <memory>
#include <string>

#include "launcher/launcher.hpp"

namespace launcher::testing {

/// Why `device` cannot be opened here, or nothing if it can.
inline std::string why_missing(const std::string& device) {
  try {
    const Launcher probe({.device = device, .threads = 1});
    return {};
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNoDevice) throw;
    return error.what();
  }
}

/// A test that runs on each device, and is skipped where there is no GPU. With
/// LAUNCHER_REQUIRE_GPU set, a missing GPU is a failure.
class OnEachDevice : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!on_gpu()) return;
    static const std::string missing = why_missing("cuda:0");
    if (missing.empty()) return;
    ASSERT_EQ(std::getenv("LAUNCHER_REQUIRE_GPU"), nullptr) << missing;
    GTEST_SKIP() << missing;
  }

  static bool on_gpu() { return GetParam() != "cpu"; }

  /// This test's launcher, with 4 workers, and no choices from earlier tests.
  Launcher& launcher() {
    if (!launcher_) {
      launcher_ = std::make_unique<Launcher>(
          LauncherOptions{.device = GetParam(), .threads = 4, .store_choices = false});
    }
    return *launcher_;
  }

 private:
  std::unique_ptr<Launcher> launcher_;
};

inline std::string device_label(const ::testing::TestParamInfo<std::string>& info) {
  return info.param == "cpu" ? "Cpu" : "Cuda";
}

}  // namespace launcher::testing

#define LAUNCHER_ON_EACH_DEVICE(Suite)                                         \
  INSTANTIATE_TEST_SUITE_P(Devices, Suite, ::testing::Values("cpu", "cuda:0"), \
                           ::launcher::testing::device_label)
#define LAUNCHER_ON_GPU(Suite)                                          \
  INSTANTIATE_TEST_SUITE_P(Devices, Suite, ::testing::Values("cuda:0"), \
                           ::launcher::testing::device_label)
