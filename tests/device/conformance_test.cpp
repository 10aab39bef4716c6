// What every device promises.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <thread>

#include "support/errors.hpp"
#include "support/work.hpp"

namespace launcher::testing {
namespace {

using Conformance = DeviceWork;
LAUNCHER_ON_EACH_DEVICE(Conformance);

TEST_P(Conformance, AStreamIsAsynchronousAndInOrder) {
  const Stream one = stream();
  const Flag go = flag();
  std::int32_t* value = words(1);
  const auto event = device().create_event(false);
  go.enqueue_await(one);
  enqueue_mix(one, value, value, value, 1);
  enqueue_mix(one, value, value, value, 2);
  event->record(one);
  EXPECT_FALSE(event->done());
  go.raise();
  ASSERT_TRUE(eventually([&] { return event->done(); }));
  EXPECT_EQ(*value, mix(mix(0, 0, 1), mix(0, 0, 1), 2));
}

TEST_P(Conformance, SixteenStreamsRunAtOnce) {
  const Flag go = flag();
  std::vector<Flag> started;
  std::vector<Stream> streams;
  std::generate_n(std::back_inserter(streams), 16, [&] { return stream(); });
  started.reserve(streams.size());
  for (const Stream own : streams) {
    started.emplace_back(flag()).enqueue_raise(own);
    go.enqueue_await(own);
  }
  for (const Flag& one : started) EXPECT_TRUE(one.await());
  go.raise();
}

TEST_P(Conformance, AWaitKeepsThePointRecordedWhenItWasIssued) {
  const Stream producer = stream();
  const Stream consumer = stream();
  const Stream other = stream();
  const Flag go = flag();
  std::int32_t* values = words(2);
  const auto event = device().create_event(false);
  go.enqueue_await(producer);
  enqueue_mix(producer, values, values, values, 5);
  event->record(producer);
  event->await_on(consumer);
  event->record(other);
  enqueue_mix(consumer, values + 1, values, values, 6);
  synchronize(other);
  go.raise();
  synchronize(consumer);
  EXPECT_EQ(values[1], mix(mix(0, 0, 5), mix(0, 0, 5), 6));
}

TEST_P(Conformance, AnEventNeverRecordedIsDone) {
  const auto event = device().create_event(false);
  EXPECT_TRUE(event->done());
}

TEST_P(Conformance, TimedEventsAreInOrder) {
  const Stream one = stream();
  std::int32_t* value = words(1);
  const auto before = device().create_event(true);
  const auto after = device().create_event(true);
  before->record(one);
  enqueue_mix(one, value, value, value, 1);
  after->record(one);
  synchronize(one);
  EXPECT_GT(after->microseconds_since(*before), 0);
}

TEST_P(Conformance, CopiesGoBothWays) {
  const Stream one = stream();
  std::int32_t* values = words(2);
  values[0] = 42;
  const auto memory = device().allocate(4, Memory::kDevice);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory.get()) % 256, 0U);
  device().copy(memory.get(), values, 4, one);
  device().copy(values + 1, memory.get(), 4, one);
  synchronize(one);
  EXPECT_EQ(values[1], 42);
}

TEST_P(Conformance, AllocatingAndFreeingDoNotWaitForRunningWork) {
  const Stream busy = stream();
  const Flag go = flag();
  const Flag passed = flag();
  go.enqueue_await(busy);
  passed.enqueue_raise(busy);
  device().allocate(std::size_t{256} << 20U, Memory::kDevice).reset();
  for (int i = 0; i < 2; ++i) device().allocate(4096, Memory::kPinned).reset();
  EXPECT_FALSE(passed.is_raised());
  go.raise();
}

TEST_P(Conformance, RunningOutOfMemoryNamesTheBytes) {
  for (const Memory memory : {Memory::kDevice, Memory::kHost, Memory::kPinned}) {
    EXPECT_THAT(
        error_of([&] { return device().allocate(std::size_t{1} << 43U, memory); }),
        ::testing::ContainsRegex("out_of_memory: .* asked for 8796093022208 bytes .* free"));
  }
  EXPECT_NE(device().allocate(1024, Memory::kDevice), nullptr);
}

TEST_P(Conformance, ARecordingOwesNothingToTheStreamThatItWasMadeOn) {
  const Stream busy = stream();
  const Stream other = stream();
  const Flag go = flag();
  std::int32_t* value = words(1);
  go.enqueue_await(busy);
  const auto recording = device().record(
      {1, [](std::size_t) { return std::span<const std::uint32_t>(); },
       [&](std::size_t, Stream on, bool) { enqueue_mix(on, value, value, value, 1); }},
      busy);
  recording->launch(other);
  synchronize(other);
  EXPECT_EQ(*value, mix(0, 0, 1));
  go.raise();
}

TEST_P(Conformance, ARecordingRunsOnlyWhenLaunchedAndKeepsItsEdges) {
  const Stream one = stream();
  std::int32_t* values = words(4);
  // A diamond, whose node 2 enqueues nothing.
  const std::array<std::vector<std::uint32_t>, 4> parents{{{}, {0}, {0}, {1, 2}}};
  const auto recording = device().record(
      {4, [&](std::size_t node) { return std::span(parents[node]); },
       [&](std::size_t node, Stream on, bool) {
         if (node != 2)
           enqueue_mix(on, values + node, values, values + 1, static_cast<int>(node) + 1);
       }},
      one);
  synchronize(one);
  std::array<std::int32_t, 4> expected{};
  for (int launch = 0; launch < 3; ++launch) {
    EXPECT_TRUE(std::equal(expected.begin(), expected.end(), values));
    const Stream other = stream();
    recording->launch(other);
    for (const int node : {0, 1, 3}) expected[node] = mix(expected[0], expected[1], node + 1);
    synchronize(other);
  }
}

TEST_P(Conformance, AStreamIsUsableAfterAFailedRecording) {
  const Stream one = stream();
  std::int32_t* value = words(1);
  const device::RecordingScript script{1,
                                       [](std::size_t) { return std::span<const std::uint32_t>(); },
                                       [&](std::size_t, Stream on, bool) {
                                         enqueue_mix(on, value, value, value, 1);
                                         throw Error(ErrorCode::kTaskFailed, "no");
                                       }};
  EXPECT_EQ(error_of([&] { return device().record(script, one); }), "task_failed: no");
  enqueue_mix(one, value, value, value, 2);
  synchronize(one);
  EXPECT_EQ(*value, mix(0, 0, 2));
}

TEST_P(Conformance, OpeningLeavesTheEnvironmentAloneAndReportsTheQueues) {
  constexpr const char* kName = "CUDA_DEVICE_MAX_CONNECTIONS";
  unsetenv(kName);
  EXPECT_EQ(Launcher({.device = GetParam()}).device().hardware_queues, on_gpu() ? 8 : 32);
  EXPECT_EQ(std::getenv(kName), nullptr);
  setenv(kName, "32", 1);
}

using GpuContext = OnEachDevice;
LAUNCHER_ON_GPU(GpuContext);

TEST_P(GpuContext, DestroyingALauncherLeavesNoneOnTheThread) {
  auto own = std::make_unique<Launcher>(LauncherOptions{.device = GetParam()});
  Graph graph;
  const BufferId x = graph.buffer({8, 8});
  graph.op("matmul", {x, x});
  own->run(graph);
  const auto get_context =
      reinterpret_cast<int (*)(void**)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxGetCurrent"));
  ASSERT_NE(get_context, nullptr);
  std::thread([&] {
    own.reset();
    void* context = nullptr;
    EXPECT_EQ(get_context(&context), 0);
    EXPECT_EQ(context, nullptr);
  }).join();
}

TEST(OpenDevice, ANamedDeviceNeverFallsBack) {
  EXPECT_THAT(error_of([] { return device::open_device("cuda:99"); }),
              ::testing::StartsWith("no_device: "));
  EXPECT_EQ(error_of([] { return device::open_device("cuda:x"); }),
            "invalid_argument: unknown device \"cuda:x\" (did you mean \"cuda:0\"?); use auto, cpu "
            "or cuda:N");
  EXPECT_NE(device::open_device("auto")->info().reason, "");
}

}  // namespace
}  // namespace launcher::testing
