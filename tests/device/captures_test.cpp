// NoCaptures, against the lock that each capture holds and against real recordings.
#include "device/captures.hpp"

#include <future>

#include "launcher/capture.hpp"
#include "support/scene.hpp"

namespace launcher::testing {
namespace {

using namespace std::chrono_literals;

bool could_capture() {
  return std::async(
             std::launch::async,
             [] { return std::shared_lock(device::capture_mutex(), std::try_to_lock).owns_lock(); })
      .get();
}

TEST(NoCaptures, KeepsCapturesOutWhileItExists) {
  {
    const NoCaptures none;
    EXPECT_FALSE(could_capture());
  }
  EXPECT_TRUE(could_capture());
}

TEST(NoCaptures, WaitsForACaptureThatHasBegun) {
  std::shared_lock capture(device::capture_mutex());
  auto made = std::async(std::launch::async, [] { const NoCaptures none; });
  EXPECT_EQ(made.wait_for(20ms), std::future_status::timeout);
  capture.unlock();
  EXPECT_EQ(made.wait_for(10s), std::future_status::ready);
}

using Captures = DeviceWork;
LAUNCHER_ON_GPU(Captures);

TEST_P(Captures, AJobIsRecordedOnlyOnceNoCapturesHasEnded) {
  const Flag ran = flag();
  Graph graph;
  add_raise(graph, {}, ran);
  const Program program = launcher().prepare(graph);
  std::optional<NoCaptures> none(std::in_place);
  const Job job = launcher().submit(program, {.mode = Mode::kReplay});
  EXPECT_FALSE(job.wait_for(50ms));
  EXPECT_EQ(launcher().status().replays_recorded, 0U);
  none.reset();
  EXPECT_EQ(job.wait().mode, Mode::kReplay);
  EXPECT_TRUE(ran.is_raised());
}

}  // namespace
}  // namespace launcher::testing
