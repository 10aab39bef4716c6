#include <fmt/core.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <list>
#include <thread>

#include "ipc/socket/socket.hpp"
#include "support/errors.hpp"
#include "tests/ipc/harness.hpp"

namespace launcher::testing {
namespace {

namespace fs = std::filesystem;
using ipc::Client;
using ipc::Event;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::StartsWith;

Words cpu_daemon(const std::string& socket) {
  return {program("launcherd"), "--device", "cpu", "--socket", socket};
}

void await_listening(const std::string& socket) {
  await("a daemon", [&] { return Client::try_connect(socket).has_value(); });
}

/// The scheduler's counts for each thread. They change whenever one of them runs.
std::string activity(std::int64_t pid) {
  std::string counts;
  for (const auto& thread : fs::directory_iterator(fmt::format("/proc/{}/task", pid))) {
    counts += read_file(thread.path() / "schedstat");
  }
  return counts;
}

TEST(DaemonStart, ALiveSocketIsKeptAndAStaleOneReplacedWithoutReusingJobNumbers) {
  Daemon first;
  EXPECT_EQ(fs::status(first.socket()).permissions(), fs::perms(0600));
  const Outcome refused = Process(cpu_daemon(first.socket()), first.folder()).wait();
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("a daemon is already listening"));
  EXPECT_EQ(first.status().integer("pid"), first.process().pid());

  Client client = first.connect();
  ASSERT_EQ(ask(client, submit_line(small_dag())).integer("job"), 1);

  first.process().signal(SIGKILL);
  first.process().wait();
  await("the serving process to die too", [&] { return !Client::try_connect(first.socket()); });
  ASSERT_TRUE(fs::exists(first.socket()));
  const Process second(cpu_daemon(first.socket()), first.folder());
  await_listening(first.socket());
  EXPECT_EQ(first.status().integer("pid"), second.pid());
  client = first.connect();
  EXPECT_EQ(ask(client, submit_line(small_dag())).integer("job"), 2);
  EXPECT_EQ(problem(ask(client, submit_line(small_dag(), R"("after": [1])"))),
            "not_found: job 1 is from before a restart");
}

TEST(DaemonStart, OneOfRacingDaemonsWins) {
  const TempFolder folder;
  std::list<Process> daemons;
  for (int i = 0; i < 6; ++i) daemons.emplace_back(cpu_daemon("socket"), folder);
  const auto is_running = [](Process& daemon) { return daemon.running(); };
  await("the losers",
        [&] { return std::count_if(daemons.begin(), daemons.end(), is_running) <= 1; });
  EXPECT_EQ(launcherctl(folder, {"stop", "--socket", "socket"}).status, 0);
  fs::remove(folder / "socket.jobs");
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST(DaemonStart, SaysWhyItCannot) {
  const TempFolder folder;
  folder.write("notes", "keep me");
  const auto expect_refusal = [&](Words arguments, const std::string& cause) {
    arguments.insert(arguments.begin(), program("launcherd"));
    const Outcome outcome = Process(arguments, folder).wait();
    EXPECT_EQ(outcome.status, 2) << cause;
    EXPECT_THAT(outcome.err, ContainsRegex(cause));
  };
  expect_refusal({"--socket", "notes"}, "it exists and is not a socket");
  expect_refusal({"--socket", std::string(108, 's')}, "108 bytes, and the limit is 107");
  expect_refusal({"--socket", "nowhere/socket"}, "No such file or directory");
  expect_refusal({"--socket", "socket", "--device", "cuda:99"}, "GPU|CUDA");
  expect_refusal({"--socket", "socket", "--plugin", "./absent.so"}, "absent.so");
  expect_refusal({"--socket", "socket", "--threads", "65"}, "from 1 to 64");
  folder.write("my.jobs", "keep me!");
  expect_refusal({"--socket", "my"}, "my.jobs: it is some other file");
  EXPECT_EQ(read_file(folder / "my.jobs"), "keep me!");
  fs::create_directory(folder / "launcher");
  fs::permissions(folder / "launcher", fs::perms(0755));
  expect_refusal({}, "must be a folder of yours with mode 700");
  EXPECT_EQ(read_file(folder / "notes"), "keep me");
  EXPECT_FALSE(fs::exists(folder / "socket"));
}

TEST(DaemonAccess, BothSidesRefuseAnotherUser) {
  constexpr uid_t kNobody = 65534;
  if (::seteuid(kNobody) != 0 || ::seteuid(0) != 0) GTEST_SKIP() << "only root can be two users";
  const Daemon daemon;
  fs::permissions(daemon.folder().path(), fs::perms::all);
  fs::permissions(daemon.socket(), fs::perms::all);
  const ipc::Descriptor stranger = ipc::open_socket();

  ASSERT_EQ(::seteuid(kNobody), 0);
  const std::string refusal = error_of([&] { Client::connect(daemon.socket()); });
  const int connected = ::connect(stranger.get(), ipc::SocketName(daemon.socket()).get(),
                                  ipc::SocketName::kSizeBytes);
  ASSERT_EQ(::seteuid(0), 0);

  EXPECT_THAT(refusal, HasSubstr("belongs to another user"));
  ASSERT_EQ(connected, 0);
  ::shutdown(stranger.get(), SHUT_WR);
  std::string reply(1000, ' ');
  ::recv(stranger.get(), reply.data(), reply.size(), MSG_WAITALL);
  EXPECT_THAT(reply, HasSubstr("serves only its own user"));
}

TEST(DaemonAccess, ConnectionsPastTheLimitAreRefused) {
  const Daemon daemon({"--max-clients", "1"});
  Client first = daemon.connect();
  EXPECT_EQ(problem(daemon.status()), "busy: too many clients; the limit is 1");
  EXPECT_EQ(ask(first, submit_line(small_dag())).text("state"), "done");
}

TEST(DaemonIdle, NoThreadWakes) {
#ifdef LAUNCHER_TSAN
  GTEST_SKIP() << "ThreadSanitizer has a ticking thread of its own";
#endif
  const Daemon daemon({"--idle-exit", "1000"});
  Client client = daemon.connect();
  ASSERT_EQ(ask(client, submit_line(small_dag(), R"("repeat": 20)")).text("state"), "done");
  const Event status = daemon.status();
  const auto both = [&] {
    return activity(status.integer("pid")) + activity(status.integer("serving_pid"));
  };
  if (both().empty()) GTEST_SKIP() << "this kernel has no /proc/PID/schedstat";
  EXPECT_NO_THROW(await("a spell in which no thread runs", [&] {
    const std::string before = both();
    std::this_thread::sleep_for(std::chrono::milliseconds(1100));
    return both() == before;
  }));
}

TEST(DaemonIdle, ExitsIfAskedTo) {
  const TempFolder folder;
  Words command = cpu_daemon("socket");
  command.insert(command.end(), {"--idle-exit", "0.01"});
  EXPECT_EQ(Process(command, folder).wait().status, 0);
  EXPECT_FALSE(fs::exists(folder / "socket"));
}

TEST(DaemonStop, FinishesAcceptedJobsAndRefusesNewOnes) {
  for (const bool by_signal : {true, false}) {
    Daemon daemon;
    const Gate gate(daemon.folder(), "gate");
    Client client = daemon.connect();
    client.send_bytes(submit_line(gate.dag()));
    ASSERT_EQ(next_event(client).kind(), "accepted");
    if (by_signal) {
      daemon.process().signal(SIGTERM);
    } else {
      daemon.connect().send(ipc::StopRequest{});
    }
    await("the stop", [&] { return daemon.status().text("state") == "stopping"; });
    EXPECT_EQ(problem(ask(client, submit_line(small_dag()))),
              "stopping: the daemon is stopping and takes no new jobs");
    gate.open();
    EXPECT_EQ(events_to_last(client).back().text("state"), "done");
    EXPECT_EQ(daemon.process().wait().status, 0);
    EXPECT_FALSE(fs::exists(daemon.socket()));
  }
}

TEST(DaemonStop, CancelsWhatOutlastsTheTimeout) {
  Daemon daemon({"--stop-timeout", "0"});
  Client client = daemon.connect();
  client.send_bytes(submit_line(endless_dag(), R"("events": "job")") + "{\"request\": \"stop\"}\n");
  EXPECT_EQ(next_event(client).kind(), "accepted");
  EXPECT_EQ(next_event(client).integer("jobs_open"), 1);
  EXPECT_EQ(next_event(client).text("state"), "cancelled");
  EXPECT_EQ(daemon.process().wait().status, 0);
}

TEST(DaemonStop, DoesNotWaitForEverForAStuckKernel) {
  Daemon daemon({"--stop-timeout", "0"});
  const Gate gate(daemon.folder(), "gate");
  Client client = daemon.connect();
  client.send_bytes(submit_line(gate.dag()));
  gate.await_arrival();
  daemon.process().signal(SIGTERM);
  EXPECT_EQ(daemon.process().wait().status, 1);
  EXPECT_THAT(problem(events_to_last(client).back()), ContainsRegex("^device_lost: .*held"));
  EXPECT_FALSE(fs::exists(daemon.socket()));
}

TEST(DaemonRestart, ANewProcessServesTheNextConnectionAfterTheDeviceIsLost) {
  const Daemon daemon;
  for (int faults = 1; faults <= 3; ++faults) {
    Client client = daemon.connect();
    const Event job = ask(client, submit_line(R"({"tasks": [{"op": "lose_device"}]})"));
    EXPECT_THAT(problem(job), StartsWith("device_lost: "));
    EXPECT_EQ(job.integer("job"), faults);
    EXPECT_EQ(daemon.status().integer("restarts"), faults);
    EXPECT_THROW(next_event(client), ipc::ConnectionError);
  }
  Client client = daemon.connect();
  EXPECT_EQ(ask(client, submit_line(small_dag())).text("state"), "done");
}

TEST(DaemonRestart, ACrashLosesOnlyTheOpenConnections) {
  const Daemon daemon;
  const Outcome lost = launcherctl(daemon.folder(), {"submit", "-", "--socket", daemon.socket()},
                                   {.input = R"({"tasks": [{"op": "crash"}]})"});
  EXPECT_EQ(lost.status, 3);
  EXPECT_THAT(lost.err, HasSubstr("lost the connection"));
  Client client = daemon.connect();
  EXPECT_EQ(ask(client, submit_line(small_dag())).integer("job"), 2);
  EXPECT_EQ(daemon.status().integer("restarts"), 1);
}

}  // namespace
}  // namespace launcher::testing
