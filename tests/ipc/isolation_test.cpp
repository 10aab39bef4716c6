// One client's failure, timeout or neglect costs no other its results or its buffers.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <thread>

#include "ipc/socket/shared_memory.hpp"
#include "support/errors.hpp"
#include "tests/ipc/harness.hpp"

namespace launcher::testing {
namespace {

using ipc::Client;
using ipc::Event;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr const char* kCountA = R"({"id": "a", "op": "add", "in": ["a", 1], "out": "a"})";

/// Over the named buffers a and b.
std::string dag_of(const std::string& tasks, const std::string& output = "a") {
  return fmt::format(R"({{"buffers": {{"a": {0}, "b": {0}}}, "tasks": [{1}], "outputs": "{2}"}})",
                     R"({"shape": [], "external": true})", tasks, output);
}

Event store(Client& client, const std::string& name, int value = 0, bool keep = true) {
  return client.call(ipc::StoreRequest{name, Value::Object{{"data", value}}, {}, keep});
}

class Isolation : public ::testing::Test {
 protected:
  void SetUp() override {
    store(client_, "a");
    store(client_, "b");
  }

  std::string read(const std::string& name, const std::string& more = "") {
    Client reader = daemon_.connect();
    return output_field(ask(reader, submit_line(dag_of("", name), more)), name, "data");
  }

  /// Writes a, and fails before it writes b.
  void fail_halfway() {
    const std::string tasks = std::string(kCountA) +
                              R"(, {"id": "f", "op": "fail", "after": "a"}, )"
                              R"({"op": "add", "in": ["b", 1], "out": "b", "after": "f"})";
    ASSERT_EQ(ask(client_, submit_line(dag_of(tasks))).text("code"), "task_failed");
  }

  Daemon daemon_{{"--max-unread-mib", "1", "--max-memory-mib", "8"}};
  Client client_ = daemon_.connect();
  Gate gate_{daemon_.folder(), "gate"};
};

TEST_F(Isolation, HalfWrittenBuffersAreRefusedUntilTheyAreStoredAgain) {
  fail_halfway();
  EXPECT_THAT(read("a"), ContainsRegex("^not_run: .* is half written, since job 3 "));
  EXPECT_THAT(to_json(daemon_.status().at("buffers")), HasSubstr(R"("partial":true)"));
  store(client_, "a", 5);
  EXPECT_THAT(read("a"), HasSubstr(R"("b" is half written)"));
  store(client_, "b", 6);
  EXPECT_EQ(read("a") + " " + read("b"), "5.0 6.0");
}

TEST_F(Isolation, AClientCanAcceptHalfWrittenBuffers) {
  fail_halfway();
  EXPECT_EQ(read("a", R"("accept_partial": true)"), "1.0");
  EXPECT_EQ(read("b"), "0.0");
}

TEST_F(Isolation, AJobThatFailsBeforeOrAfterAllItsWritesLeavesItsBuffersInUse) {
  ask(client_, submit_line(dag_of(R"({"id": "f", "op": "fail"}, )"
                                  R"({"op": "add", "in": ["a", 1], "out": "a", "after": "f"})")));
  EXPECT_EQ(read("a"), "0.0");
  ask(client_, submit_line(dag_of(std::string(kCountA) + R"(, {"op": "fail", "after": "a"})")));
  EXPECT_EQ(read("a"), "1.0");
}

TEST_F(Isolation, ASumThatOverflowsLeavesNoWrappedValueToBeRead) {
  std::string dag = dag_of(R"({"op": "sum", "in": "m", "out": "n"}, )"
                           R"({"op": "cast", "in": "n", "dtype": "float32", "out": "a"})");
  dag.insert(dag.find(R"("a")"), R"("m": {"shape": 300, "dtype": "uint8", "fill": 1}, )");
  EXPECT_THAT(problem(ask(client_, submit_line(dag))), HasSubstr("does not fit in uint8"));
  EXPECT_THAT(read("a"), HasSubstr("half written"));
}

TEST_F(Isolation, ATaskThatOutlastsItsTimeoutCostsOnlyItsOwnJob) {
  const ipc::SharedMemory memory(4);
  Client lender = daemon_.connect();
  const std::int64_t shared = lender.share(memory.descriptor());
  std::string lent = gate_.dag();
  lent.insert(1, R"("buffers": {"m": {"shape": [], "external": true}}, )");
  lender.send_bytes(submit_line(
      lent, fmt::format(R"("timeout_ms": 500, "events": "job", "bind": {{"m": {{"handle": {}}}}})",
                        shared)));
  ASSERT_EQ(next_event(lender).kind(), "accepted");

  const ipc::SharedMemory staging(4);
  const std::string out =
      fmt::format(R"("outputs": {{"y": {{"handle": {}}}}})", client_.share(staging.descriptor()));
  const std::string y = R"("buffers": {"y": {"data": 3}}, "outputs": "y", )";
  client_.send_bytes(submit_line(gate_.dag().insert(1, y), out + R"(, "timeout_ms": 1000)"));
  const std::vector<Event> events = events_to_last(client_);
  ASSERT_EQ(events.size(), 3);
  EXPECT_EQ(events[1].text("task"), "held");
  EXPECT_THAT(problem(events[2]), AllOf(StartsWith("timeout: "), HasSubstr("cannot be stopped")));
  EXPECT_FALSE(lender.receive_for({})) << "its memory is still in use";
  EXPECT_EQ(read("a"), "0.0");
  EXPECT_EQ(ask(client_, submit_line("{" + y + R"("tasks": []})", out)).text("state"), "done");

  gate_.open();
  EXPECT_EQ(next_event(lender).text("code"), "timeout");
  daemon_.await_status("jobs_open", 0);
  const Event status = ask(client_, R"({"request": "status"})");
  EXPECT_EQ(status.integer("restarts"), 0);
  EXPECT_EQ(status.integer("jobs_failed"), 2);
}

TEST_F(Isolation, JobsOnOverlappingSharedMemoryRunInOrderAndOthersAtOnce) {
  const ipc::SharedMemory memory(16);
  Client other = daemon_.connect();
  const std::int64_t first = client_.share(memory.descriptor());
  const std::int64_t second = other.share(memory.descriptor());
  const std::string late_fill =
      gate_.dag().insert(1, R"("buffers": {"y": {"shape": 2, "fill": 5}}, "outputs": "y", )");
  client_.send_bytes(
      submit_line(late_fill, fmt::format(R"("outputs": {{"y": {{"handle": {}}}}})", first)));
  gate_.await_arrival();

  const auto lowering = [&](int offset) {
    return submit_line(
        R"({"buffers": {"x": {"shape": 2, "external": true}}, "outputs": "x", )"
        R"("tasks": [{"op": "sub", "in": ["x", 1], "out": "x"}]})",
        fmt::format(R"("events": "job", "bind": {{"x": {{"handle": {}, "offset": {}}}}})", second,
                    offset));
  };
  EXPECT_EQ(output_field(ask(other, lowering(8)), "x", "data"), "[-1.0,-1.0]");
  other.send_bytes(lowering(4));
  ASSERT_EQ(next_event(other).kind(), "accepted");
  EXPECT_EQ(daemon_.status().integer("jobs_running"), 1);
  gate_.open();
  EXPECT_EQ(output_field(next_event(other), "x", "data"), "[4.0,-2.0]");
}

TEST_F(Isolation, AfterACrashALostBufferIsToldFromOneThatNeverWas) {
  store(client_, "released");
  client_.call(ipc::ReleaseRequest{"released"});
  for (int crashes = 1; crashes <= 2; ++crashes) {
    Client culprit = daemon_.connect();
    EXPECT_THROW(ask(culprit, submit_line(R"({"tasks": [{"op": "crash"}]})")),
                 ipc::ConnectionError);
    EXPECT_THAT(read("a"), HasSubstr(R"("a" was lost when the daemon restarted (the serving )"
                                     "process was killed by signal 9); store it again"));
  }
  client_ = daemon_.connect();
  store(client_, "a");
  client_.call(ipc::ReleaseRequest{"a"});
  for (const char* name : {"a", "released", "never"}) {
    EXPECT_THAT(error_of([&] { client_.call(ipc::ReleaseRequest{name}); }),
                HasSubstr("there is no named buffer"));
  }
}

TEST_F(Isolation, ARepeatWhoseClientStopsReadingLetsThoseBehindItGo) {
  for (const bool by_buffer : {true, false}) {
    Client deaf = daemon_.connect();
    deaf.send_bytes(submit_line(dag_of(kCountA), R"("repeat": 1500)"));
    const std::int64_t job = next_event(deaf).integer("job");
    if (by_buffer) {
      EXPECT_EQ(read("a"), "1500.0");
    } else {
      const std::string after = fmt::format(R"("after": [{}])", job);
      EXPECT_EQ(ask(client_, submit_line(small_dag(), after)).text("state"), "done");
    }
    EXPECT_EQ(events_to_last(deaf).back().text("state"), "done");
  }
}

TEST_F(Isolation, AClientThatIsCutOffKeepsNoNameWhileItDoesNotRead) {
  store(client_, "mine", 0, /*keep=*/false);
  std::string requests;
  for (int i = 0; i < 5000; ++i) requests += "{\"request\": \"status\"}\n";
  client_.send_bytes(requests);
  await("the release", [&] { return daemon_.status().integer("buffer_count") == 2; });
  EXPECT_EQ(read("a"), "0.0");
}

TEST_F(Isolation, ARequestIsRefusedOnceReadingItPassesTheLimitOnMemory) {
  std::string zeros;
  for (int i = 0; i < 200'000; ++i) zeros += "0,";
  for (const char* start : {R"("dag": {"buffers": {"x": {"data": [)", R"("inputs": {"x": [)"}) {
    const Event refusal = ask(client_, fmt::format(R"({{"id": 3, {}{})", start, zeros));
    EXPECT_THAT(problem(refusal), ContainsRegex("^out_of_memory: .*--max-memory-mib"));
    EXPECT_EQ(refusal.integer("id"), 3);
  }
}

TEST(LongInputs, AreRefusedWhileTheyAreReadUnlessTheyFitTheirBuffer) {
  const Daemon daemon;
  ipc::Client client = daemon.connect();
  const std::string dag =
      R"({"tasks": [], "buffers": {"x": {"shape": 3}, "y": {"shape": 1100001}}})";
  const std::string run = fmt::format(R"({{"request": "run", "events": "job", "handle": {}, )",
                                      client.prepare({ipc::DagText{dag}}));
  const std::string submit = R"({"request": "submit", "dag": )" + dag + ", ";
  std::string zeros;
  for (int i = 0; i < 1'100'000; ++i) zeros += "0,";
  const auto given = [&](const std::string& start, const char* name, const char* end = "") {
    return ask(client, fmt::format(R"({}"inputs": {{"{}": [{}{})", start, name, zeros, end));
  };
  for (const std::string& start : {run, submit}) {
    EXPECT_THAT(problem(given(start, "x")),
                HasSubstr(R"(invalid_argument: request:1: input "x": it is declared with the)"));
    EXPECT_EQ(given(start, "y", "0]}}").text("state"), "done");
  }
  EXPECT_THAT(problem(given(run, "z")), HasSubstr("the DAG has no such buffer"));
}

TEST_F(Isolation, AnInputIsNotRoundedToATypeThatNobodyChose) {
  const auto given = [&](const std::string& more) {
    const std::string dag =
        R"({"buffers": {"x": {"shape": [])" + more + R"(}}, "tasks": [], "outputs": "x"})";
    return output_field(ask(client_, submit_line(dag, R"("inputs": {"x": 16777217})")), "x",
                        "data");
  };
  EXPECT_THAT(given(""), HasSubstr("would round 16777217"));
  EXPECT_EQ(given(R"(, "dtype": "int32")"), "16777217");
}

TEST_F(Isolation, ThreadsThatShareAClientEachGetTheirOwnAnswers) {
  const std::int64_t handle = client_.prepare({ipc::DagText{
      R"({"buffers": {"x": {"shape": [], "dtype": "int32"}}, "tasks": [], "outputs": "x"})"}});
  const auto work = [&](int value) {
    for (int i = 0; i < 50; ++i) {
      const Event job = client_.call(ipc::RunRequest{handle, {}, {{{"x", Value(value)}}}});
      ASSERT_EQ(output_field(job, "x", "data"), std::to_string(value));
    }
  };
  const std::array threads{std::jthread(work, 1), std::jthread(work, 2), std::jthread(work, 3)};
}

TEST_F(Isolation, AForkedChildCannotUseItsParentsClient) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::_exit(error_of([&] { client_.call(ipc::StatusRequest{}); }).starts_with("unsupported") ? 7
                                                                                             : 0);
  }
  int status = 0;
  ASSERT_EQ(::waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), 7);
  EXPECT_EQ(client_.call(ipc::StatusRequest{}).kind(), "status");
}

}  // namespace
}  // namespace launcher::testing
