#include <gmock/gmock.h>

#include "explain/constructed.hpp"
#include "support/errors.hpp"

namespace launcher::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

std::string codes(const Model& model, Mode mode) { return codes_of(explain(model.evidence(mode))); }

Model saturating(int count, int depth, double us, std::size_t bytes) {
  Model model = branches(count, depth, us, bytes);
  model.sharing = 0.95 * count;
  return model;
}

// A file is called CASE.VERDICT.json or CASE.VERDICT+FINDING.json, and the verdict may be "any".
TEST(RecordedEvidence, GivesWhatItsNameExpects) {
  int files = 0;
  for (const auto& file : std::filesystem::directory_iterator(RECORDED_DIR)) {
    SCOPED_TRACE(file.path().string());
    const std::string expected = file.path().stem().extension().string().substr(1);
    const std::size_t plus = expected.find('+');
    const std::string found = codes_of(explain(load_evidence(file)));
    if (!expected.starts_with("any")) {
      EXPECT_THAT(found, StartsWith(expected.substr(0, plus)));
    }
    if (plus != std::string::npos) {
      EXPECT_THAT(found, HasSubstr(expected.substr(plus + 1)));
    }
    ++files;
  }
  EXPECT_GT(files, 0);
}

TEST(ConstructedEvidence, SmallTowersAreLaunchBoundUntilReplayedWhateverTracingAdds) {
  for (const int towers : {2, 4, 8}) {
    for (const double task_us : {2.0, 3.5, 5.0}) {
      for (const double error_us : {-1.5, 0.0, 3.0, 8.0}) {
        SCOPED_TRACE(::testing::PrintToString(std::tuple(towers, task_us, error_us)));
        Model model = branches(towers, 32, task_us);
        model.error_us = error_us;
        EXPECT_EQ(codes(model, Mode::kSerial), "launch_bound");
        EXPECT_THAT(codes(model, Mode::kThreads), StartsWith("launch_bound"));
        EXPECT_EQ(codes(model, Mode::kReplay), "overlapped");
      }
    }
  }
}

TEST(ConstructedEvidence, AJobsOwnCostIsNotBlamedOnItsLaunches) {
  Model model = branches(1, 2, 5);
  model.launch_us = 0.3;
  const Explanation result = explain(model.evidence(Mode::kSerial));
  EXPECT_EQ(result.verdict, Cause::kLaunchBound);
  EXPECT_THAT(result.findings[0].evidence, HasSubstr("The rest went to its start, its end"));
}

TEST(ConstructedEvidence, TheCpuPromisesNoMoreThanItsCores) {
  Evidence evidence = branches(8, 4, 1000).evidence(Mode::kSerial);
  evidence.spread.elapsed_us = evidence.serial.elapsed_us / 1.5;
  EXPECT_NEAR(explain(evidence).best_speedup, 8, 0.1);
  evidence.device = {.kind = DeviceKind::kCpu, .processors = 2};
  EXPECT_NEAR(explain(evidence).best_speedup, 2, 0.1);
}

TEST(ConstructedEvidence, LargeMatmulsLeaveNothingToGain) {
  for (const double us : {340.0, 2700.0, 43000.0}) {
    for (const Mode mode : {Mode::kSerial, Mode::kThreads, Mode::kReplay}) {
      const Explanation result = explain(saturating(2, 1, us, 50 << 20).evidence(mode));
      EXPECT_EQ(codes_of(result), "compute_saturated");
      EXPECT_LT(result.best_speedup, 1.07);
      EXPECT_THAT(result.findings[0].advice, HasSubstr("No speed-up is to be had"));
    }
  }
}

TEST(ConstructedEvidence, LargePointwiseBranchesAreMemoryBound) {
  for (const double us : {32.0, 130.0, 520.0}) {
    for (const double bytes_per_us : {2.4e6, 4.1e6}) {
      const Model model = saturating(4, 2, us, static_cast<std::size_t>(us * bytes_per_us));
      EXPECT_EQ(codes(model, Mode::kSerial), "memory_bound");
      EXPECT_EQ(codes(model, Mode::kReplay), "memory_bound");
    }
  }
}

TEST(ConstructedEvidence, SlowWaitsBetweenStreamsAreNotSaturation) {
  Evidence evidence = branches(2, 32, 20).evidence(Mode::kSerial);
  evidence.spread.elapsed_us = 3 * evidence.serial.elapsed_us;
  EXPECT_EQ(codes_of(explain(evidence)), "launch_bound");
}

TEST(ConstructedEvidence, TheWorkIsNoLongerThanARunOnOneStream) {
  Evidence evidence = branches(2, 32, 1).evidence(Mode::kReplay);
  evidence.chosen.elapsed_us = 50;
  for (TimedTask& task : evidence.chosen.timeline.tasks) task.stream = 0;
  EXPECT_NEAR(explain(evidence).work_us, 50, 1e-6);
}

TEST(ConstructedEvidence, AGainFromFusingIsNotOverlap) {
  Evidence evidence = saturating(4, 2, 130, 512 << 20).evidence(Mode::kReplay);
  evidence.chosen = saturating(4, 1, 130, 512 << 20).measure(Mode::kReplay);
  for (TimedTask& task : evidence.chosen.timeline.tasks) task.fused = {task.id, task.id + "b"};
  const Explanation result = explain(evidence);
  EXPECT_EQ(codes_of(result), "memory_bound");
  EXPECT_GT(result.speedup_over_serial, 1.9);
  EXPECT_THAT(report_text(result), HasSubstr("8 tasks into 4 kernels"));
}

TEST(ConstructedEvidence, ShortBranchesThatShareKernelsOverlap) {
  Evidence evidence = branches(4, 64, 3).evidence(Mode::kReplay);
  evidence.chosen = branches(1, 32, 1).measure(Mode::kReplay);
  for (TimedTask& task : evidence.chosen.timeline.tasks) task.fused = {task.id, "shared"};
  const Explanation result = explain(evidence);
  EXPECT_EQ(codes_of(result), "overlapped");
  EXPECT_THAT(report_text(result), HasSubstr("33 tasks into 32 kernels"));
}

TEST(ConstructedEvidence, BytesThatATaskCannotHaveTouchedAreNotTraffic) {
  EXPECT_EQ(codes(saturating(2, 4, 100, std::size_t{8} << 30U), Mode::kReplay),
            "compute_saturated");
}

TEST(ConstructedEvidence, SaysWhenComputeCannotBeToldFromMemory) {
  const auto evidence_of = [](const Evidence& e) { return explain(e).findings[0].evidence; };
  Evidence clear = saturating(2, 1, 1000, 100'000'000).evidence(Mode::kReplay);
  EXPECT_THAT(evidence_of(clear), ::testing::Not(HasSubstr("cannot be told")));
  EXPECT_THAT(evidence_of(saturating(2, 1, 1000, 1'500'000'000).evidence(Mode::kReplay)),
              HasSubstr("cannot be told"));
  clear.device.memory_bytes_per_second = 0;
  EXPECT_THAT(evidence_of(clear), HasSubstr("bandwidth is unknown"));
}

TEST(ConstructedEvidence, AnUploadLeadsOnlyIfItRivalsTheComputing) {
  const auto beside = [](double upload_us, double compute_us, bool pageable) {
    Model model = branches(1, 1, compute_us);
    TimedTask& upload = model.add(1, upload_us, 200'000'000);
    upload.activity = Activity::kUpload;
    upload.pageable = pageable;
    return codes(model, Mode::kReplay);
  };
  EXPECT_EQ(beside(3630, 2670, false), "transfer_bound overlapped");
  EXPECT_EQ(beside(4400, 2670, true), "transfer_bound overlapped pageable_copy");
  EXPECT_THAT(beside(610, 100, false), StartsWith("transfer_bound"));
  EXPECT_EQ(beside(3630, 9000, false), "overlapped transfer_bound");
}

TEST(ConstructedEvidence, AChainIsNamedWithItsLongestTasks) {
  Model model = branches(1, 5, 300);
  model.add(0, 900);
  model.add(1, 50);
  Evidence evidence = model.evidence(Mode::kThreads);
  evidence.labels = {"", "", "", "", "", "net.py:12"};
  const Explanation result = explain(evidence);
  EXPECT_EQ(codes_of(result), "dependency_chain");
  EXPECT_EQ(result.critical_path.size(), 6U);
  EXPECT_NEAR(result.critical_path_us, 2400, 15);
  EXPECT_EQ(result.findings[0].tasks[0], "t5");
  EXPECT_EQ(result.findings[0].labels[0], "net.py:12");
  EXPECT_EQ(codes(branches(1, 256, 1), Mode::kSerial), "launch_bound dependency_chain");
  EXPECT_EQ(codes(branches(1, 256, 1), Mode::kReplay), "dependency_chain");
}

TEST(ConstructedEvidence, SerialIsBlamedIfTheTasksCouldOverlap) {
  const Explanation result = explain(branches(8, 1, 1000).evidence(Mode::kSerial));
  EXPECT_EQ(codes_of(result), "dependency_chain");
  EXPECT_EQ(result.findings[0].advice, "Use mode replay, or auto.");
  EXPECT_NEAR(result.best_speedup, 8, 0.1);
}

TEST(ConstructedEvidence, OnlyReuseOnTheCriticalPathIsNamed) {
  Model model = branches(1, 2, 1000);
  model.add(1, 400);
  model.add(1, 400);
  Evidence evidence = model.evidence(Mode::kThreads);
  evidence.reuse_edges = {{2, 3, "beside"}};
  EXPECT_EQ(codes_of(explain(evidence)), "overlapped");
  evidence.reuse_edges.push_back({0, 1, "tmp"});
  const Finding finding = explain(evidence).findings.back();
  EXPECT_THAT(finding.tasks, ElementsAre("t0", "t1"));
  EXPECT_THAT(finding.evidence, HasSubstr(R"(only because it overwrites buffer "tmp")"));
}

TEST(ConstructedEvidence, LaunchBlockingIsAlwaysAFinding) {
  const auto blocked = [](Mode mode) {
    Evidence evidence = branches(2, 32, 3).evidence(mode);
    evidence.device.launch_blocking = true;
    return codes_of(explain(evidence));
  };
  EXPECT_THAT(blocked(Mode::kSerial), StartsWith("launch_blocking"));
  EXPECT_EQ(blocked(Mode::kReplay), "overlapped launch_blocking");
}

TEST(ConstructedEvidence, ATaskThatWaitsInItsLaunchIsNamed) {
  Model model = branches(2, 1, 2);
  model.launch_us = 1000;
  Evidence evidence = model.evidence(Mode::kSerial);
  evidence.spread = model.measure(Mode::kThreads);
  EXPECT_EQ(explain(evidence).verdict, Cause::kLaunchBlocking);
}

TEST(ConstructedEvidence, WarnsOfTooFewHardwareQueues) {
  Evidence evidence = branches(12, 1, 1000).evidence(Mode::kThreads);
  EXPECT_THAT(explain(evidence).warnings, ::testing::IsEmpty());
  evidence.device.hardware_queues = 8;
  EXPECT_THAT(explain(evidence).warnings, ElementsAre(HasSubstr("8 for 12 streams")));
}

TEST(ConstructedEvidence, ThatDoesNotFitTogetherIsRefused) {
  const auto refusal = [](void (*spoil)(Evidence&)) {
    Evidence evidence = branches(2, 2, 10).evidence(Mode::kThreads);
    spoil(evidence);
    return error_of([&] { explain(evidence); });
  };
  EXPECT_THAT(refusal([](Evidence& e) { e = {}; }), HasSubstr("the serial run has no time"));
  EXPECT_THAT(refusal([](Evidence& e) { e.spread.timeline.tasks.pop_back(); }),
              HasSubstr("different tasks"));
  EXPECT_THAT(refusal([](Evidence& e) { e.serial.timeline.tasks[1].depends_on = {9}; }),
              HasSubstr(R"(task "t1" depends on one that is not before it)"));
}

}  // namespace
}  // namespace launcher::testing
