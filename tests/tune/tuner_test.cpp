// The tuner by itself, on made-up times.
#include "tune/tuner.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

namespace launcher::testing {
namespace {

using plan::Variant;
using tune::PassSet;
using tune::Tuner;

// A graph that `passes` all change, and whose runs take `time_us(form, variant, earlier runs)`.
struct Bench {
  Tuner::Choice settle(Tuner& tuner, Fusion fusion = Fusion::kAuto, bool can_replay = true) {
    runs.clear();
    for (total = 0; total < 1000; ++total) {
      const Tuner::Choice choice = tuner.next(fusion, can_replay);
      if (choice.settled) return choice;
      if (choice.wanted) tuner.add_form(*choice.wanted, *choice.wanted & passes, {});
      tuner.report(choice, time_us(choice.form, choice.variant, runs[choice.variant]++));
    }
    throw std::runtime_error("the tuner never settled");
  }
  Tuner::Choice settle() {
    Tuner tuner({});
    return settle(tuner);
  }

  std::function<double(PassSet, Variant, int)> time_us;
  PassSet passes = 0;
  std::map<Variant, int> runs;
  int total = 0;
};

// Each pass saves a tenth, but the third costs a half. Replay is the fastest variant.
double mixed_us(PassSet form, Variant variant, int /*run*/) {
  const double time_us = (variant == Variant::kReplay ? 1000 : 1100) * ((form & 4U) != 0 ? 1.5 : 1);
  return time_us * std::pow(0.9, std::popcount(form & ~4U));
}

TEST(Tuner, ATrialThatNeverFinishesInTimeLoses) {
  Tuner tuner({});
  Tuner::Choice choice = tuner.next(Fusion::kOff, true);
  for (int run = 0; run < 100 && !choice.settled; ++run) {
    tuner.report_unfinished(choice, 1);  // An early cancel says nothing.
    if (choice.variant == Variant::kSerial) {
      tuner.report_unfinished(choice, 2e6);
    } else {
      tuner.report(choice, choice.variant == Variant::kReplay ? 1e4 : 2e4);
    }
    choice = tuner.next(Fusion::kOff, true);
  }
  EXPECT_TRUE(choice.settled);
  EXPECT_EQ(choice.variant, Variant::kReplay);
}

TEST(Tuner, KeepsWhicheverIsFastestDespiteColdRunsAndAHiccup) {
  for (const Variant fastest : plan::kAllVariants) {
    Bench bench{[&](PassSet, Variant variant, int run) {
      if (variant != fastest) return 110.0;
      return run < 2 ? 900.0 : 100.0;
    }};
    EXPECT_EQ(bench.settle().variant, fastest);
  }
}

TEST(Tuner, KeepsSerialOnATie) {
  Bench bench{
      [](PassSet, Variant variant, int) { return variant == Variant::kSerial ? 1000 : 997; }};
  EXPECT_EQ(bench.settle().variant, Variant::kSerial);
}

TEST(Tuner, SpendsOneRunOnWhatIsLongAndFarBehind) {
  Bench bench{
      [](PassSet, Variant variant, int) { return variant == Variant::kSerial ? 8e6 : 1e6; }};
  bench.settle();
  EXPECT_EQ(bench.runs[Variant::kSerial], 1);
}

TEST(Tuner, DropsThePassThatHurtsAndSpendsAFewRunsOnEach) {
  Bench one{mixed_us, 0b1};
  EXPECT_EQ(one.settle().form, 0b1U);
  Bench six{mixed_us, 0b111111};
  const Tuner::Choice choice = six.settle();
  EXPECT_EQ(choice.form, 0b111011U);
  EXPECT_EQ(choice.variant, Variant::kReplay);
  // Here one run goes by while each form is built.
  EXPECT_LE(six.total, one.total + 6 * (static_cast<int>(tune::kMostRuns) + 1));
}

TEST(Tuner, TriesAFormThatIsFarBehindInOneVariantOnly) {
  Tuner tuner({});
  EXPECT_EQ((Bench{mixed_us, 0b100}.settle(tuner).form), tune::kAsWritten);
  EXPECT_EQ(std::ranges::count(tuner.trials(), true, &Trial::fused), 1);
}

TEST(Tuner, FindsTheWinningFormsOwnBestVariant) {
  Bench bench{[](PassSet form, Variant variant, int) {
                if (form != 0 && variant == Variant::kSerial) return 500;
                return variant == Variant::kReplay ? 1000 : 2000;
              },
              1};
  const Tuner::Choice choice = bench.settle();
  EXPECT_EQ(choice.form, 1U);
  EXPECT_EQ(choice.variant, Variant::kSerial);
}

TEST(Tuner, RunsTheBestFormSoFarWhileTheNextIsBuilt) {
  Tuner tuner({});
  tuner.add_form(tune::kEveryPass, 0b11, {});
  Tuner::Choice choice = tuner.next(Fusion::kAuto, true);
  for (int run = 0; run < 100 && !choice.wanted; ++run) {
    tuner.report(choice, mixed_us(choice.form, choice.variant, run));
    choice = tuner.next(Fusion::kAuto, true);
  }
  EXPECT_EQ(choice.wanted, 0b10U);
  EXPECT_EQ(choice.form, 0b11U);
  EXPECT_EQ(choice.variant, Variant::kReplay);
  EXPECT_FALSE(choice.settled);
}

TEST(Tuner, SearchesAgainIfItsFirstTimesNoLongerHold) {
  bool has_compiled = false;
  Bench bench{[&](PassSet form, Variant variant, int run) {
                has_compiled |= form != tune::kAsWritten;
                return mixed_us(form, variant, run) / (has_compiled ? 1 : 4);
              },
              1};
  EXPECT_EQ(bench.settle().form, 1U);
}

TEST(Tuner, DoesNotKeepAFormThatOnlyBeatTimesFromABusyDevice) {
  bool has_compiled = false;
  Bench bench{[&](PassSet form, Variant variant, int run) {
                has_compiled |= form != tune::kAsWritten;
                return mixed_us(form, variant, run) * (has_compiled ? 1 : 4);
              },
              0b100};
  EXPECT_EQ(bench.settle().form, tune::kAsWritten);
}

TEST(Tuner, AChoiceWithoutFusionStandsWhileTheFormsAreSearched) {
  Tuner tuner({});
  const Variant chosen = Bench{mixed_us, 1}.settle(tuner, Fusion::kOff).variant;
  Bench{[&](PassSet form, Variant variant, int run) {
          const Tuner::Choice unfused = tuner.next(Fusion::kOff, true);
          EXPECT_TRUE(unfused.settled);
          EXPECT_EQ(unfused.variant, chosen);
          return mixed_us(form, variant, run) * 4;
        },
        1}
      .settle(tuner);
}

TEST(Tuner, SettlesThoughTimesNeverHoldStill) {
  double time_us = 100;
  Bench bench{[&](PassSet, Variant, int) { return time_us *= 1.3; }, 1};
  EXPECT_TRUE(bench.settle().settled);
}

TEST(Tuner, SettlesWithoutReplayForAddressesThatNeverRecur) {
  Tuner tuner({});
  const Tuner::Choice choice = Bench{mixed_us, 1}.settle(tuner, Fusion::kAuto, false);
  EXPECT_EQ(choice.form, 1U);
  for (const Trial& trial : tuner.trials()) EXPECT_NE(trial.mode, Mode::kReplay);
}

class Recalling : public ::testing::Test {
 protected:
  void SetUp() override {
    Tuner first({});
    bench.settle(first);
    ASSERT_TRUE(first.take_news());
    ASSERT_TRUE(second.recall(stored = first.findings()));
  }

  Bench bench{mixed_us, 0b111};
  tune::Findings stored;
  Tuner second{{}};
};

TEST_F(Recalling, SettlesAtOnceOnTimesThatMatchAndHasNothingToStore) {
  EXPECT_EQ(bench.settle(second).form, 0b011U);
  EXPECT_LE(bench.total, 2);
  EXPECT_FALSE(second.take_news());
  EXPECT_EQ(second.findings(), stored);
}

TEST_F(Recalling, SearchesAgainIfItsRunsAreFasterOrSlower) {
  for (const double scale : {0.1, 10.0}) {
    Tuner tuner({});
    tuner.recall(stored);
    bench.time_us = [&](PassSet form, Variant variant, int) {
      return scale * (form == 0 && variant == Variant::kThreads ? 500 : 1000);
    };
    const Tuner::Choice choice = bench.settle(tuner);
    EXPECT_EQ(choice.form, tune::kAsWritten);
    EXPECT_EQ(choice.variant, Variant::kThreads);
  }
}

TEST_F(Recalling, SearchesAgainIfThePassesGiveAnotherForm) {
  bench.passes = 0b001;
  EXPECT_EQ(bench.settle(second).form, 0b001U);
}

TEST_F(Recalling, NeverTakesAVariantThatIsRuledOut) {
  Tuner tuner(tune::VariantSet().set());
  stored.kept = tune::kAsWritten;
  tuner.recall(stored);
  EXPECT_EQ(bench.settle(tuner).variant, Variant::kSerial);
}

TEST_F(Recalling, StoresNoChoiceOfFormThatAFailureMade) {
  second.give_up_forms();
  EXPECT_EQ(bench.settle(second).form, tune::kAsWritten);
  EXPECT_EQ(second.findings().kept, std::nullopt);
}

}  // namespace
}  // namespace launcher::testing
