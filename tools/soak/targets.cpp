#include <fmt/core.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <stdexcept>

#include "launcher/launcher.hpp"
#include "tools/bench/report.hpp"
#include "tools/soak/bare_kernel.hpp"
#include "tools/soak/rig.hpp"

namespace soak {
namespace {

using namespace launcher;

/// Enough for `auto` to settle.
constexpr int kWarmUpRuns = 200;

/// `kernels` additions of 4,096 values, in up to eight chains.
std::string additions(double kernels) {
  constexpr int kChains = 8;
  std::string dag = R"({"buffers": {"x": {"shape": [4096]}}, "tasks": [)";
  for (int i = 0; i < kernels; ++i) {
    const std::string chain = fmt::format("y{}", i % kChains);
    dag += fmt::format(R"({}{{"op": "add", "in": ["{}", 1], "out": "{}"}})", i == 0 ? "" : ",",
                       i < kChains ? "x" : chain, chain);
  }
  return dag + "]}";
}

std::string delay(double seconds) {
  return fmt::format(R"({{"tasks": [{{"op": "delay", "us": {}}}]}})", seconds * 1e6);
}

ipc::SubmitRequest submission(std::string dag) {
  return {{ipc::DagText{std::move(dag)}}, {.task_events = false, .fusion = Fusion::kOff}};
}

/// A connection with one prepared DAG.
class Runner {
 public:
  Runner(const Rig& rig, const std::string& dag, Mode mode = Mode::kAuto)
      : client_(rig.connect()),
        line_(ipc::encode_request(
            ipc::RunRequest{client_.prepare({ipc::DagText{dag}}),
                            {.mode = mode, .task_events = false, .fusion = Fusion::kOff}})) {}

  /// Sends `jobs` requests at once, and waits until all are done.
  void run(int jobs = 1) {
    std::string lines;
    for (int i = 0; i < jobs; ++i) lines += line_;
    client_.send_bytes(lines);
    while (jobs > 0) {
      const std::string event = client_.receive();
      if (event.starts_with(R"({"event":"accepted")")) continue;
      if (event.find(R"("state":"done")") == std::string::npos) throw std::runtime_error(event);
      --jobs;
    }
  }

  void warm_up(int jobs = 1) {
    for (int done = 0; done < kWarmUpRuns; done += jobs) run(jobs);
  }

 private:
  Client client_;
  std::string line_;
};

/// One launch and its sync: by hand on a GPU, and through the library on the CPU device.
std::function<void()> bare_job(const std::string& device) {
#if LAUNCHER_HAS_CUDA
  if (device != "cpu") return bare_kernel(std::stoi(device.substr(device.find(':') + 1)));
#endif
  const auto engine = std::make_shared<Launcher>(LauncherOptions{.device = device});
  const Graph graph = read_dag(parse_json(additions(1), "dag"));
  return [engine, graph] { engine->run(graph); };
}

double jobs_per_second(const Rig& rig, int clients, int depth) {
  std::vector<Runner> runners;
  runners.reserve(clients);
  for (int i = 0; i < clients; ++i) runners.emplace_back(rig, additions(1));
  side_by_side(clients, [&](int i) { runners[i].warm_up(depth); });
  std::atomic<int> jobs = 0;
  const auto start = Clock::now();
  side_by_side(clients, [&](int i) {
    do {
      runners[i].run(depth);
      jobs += depth;
    } while (Clock::now() - start < Seconds(rig.sizes().seconds / 4));
  });
  const double rate = jobs / Seconds(Clock::now() - start).count();
  fmt::print("         {:2} clients, {:2} jobs at a time each {:19.0f} jobs/s\n", clients, depth,
             rate);
  return rate;
}

void time_beside(const Rig& rig, const std::string& name, std::string dag) {
  Runner brief(rig, additions(1));
  brief.warm_up();
  std::atomic<bool> ended = false;
  std::vector<double> times_ms;
  side_by_side(
      1,
      [&](int /*only*/) {
        do {
          const auto start = Clock::now();
          brief.run();
          times_ms.push_back(1e3 * Seconds(Clock::now() - start).count());
        } while (!ended);
      },
      [&] {
        const std::shared_ptr<void> at_exit(nullptr, [&](void* /*none*/) { ended = true; });
        const Event job = rig.connect().call(submission(std::move(dag)));
        if (job.text("state") != "done") throw job.error();
      });
  std::ranges::sort(times_ms);
  fmt::print("         {} short jobs: median {:.3f} ms, longest {:.3f} ms\n", times_ms.size(),
             times_ms[times_ms.size() / 2], times_ms.back());
  bench::at_most("99th percentile in ms, beside " + name, times_ms[times_ms.size() * 99 / 100], 2);
}

void time_recovery(const Rig& rig, const std::string& name, const ipc::SubmitRequest& fatal) {
  const Event job = rig.connect().call(fatal);
  const auto start = Clock::now();
  if (!job.has("restarting")) throw std::runtime_error("no restart: " + job.text("message"));
  Runner(rig, additions(1)).run();
  fmt::print("         {}: {}\n", job.text("code"), job.text("message"));
  bench::at_most("seconds until the next job is done, after " + name,
                 Seconds(Clock::now() - start).count(), 2);
}

}  // namespace

void one_kernel(const Rig& rig) {
  bench::heading("A prepared job of one kernel, from request to reply");
  Runner runner(rig, additions(1));
  runner.warm_up();
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw ipc::system_failure("cannot create sockets");
  }
  std::vector<bench::Timing> timings;
  const std::string device = rig.status().text("device");
  side_by_side(
      1,
      [&](int /*only*/) {
        const ipc::Descriptor server(ends[1]);
        const std::function<void()> job = bare_job(device);
        for (char byte = 0; ::read(server.get(), &byte, 1) == 1;) {
          job();
          ::send(server.get(), &byte, 1, MSG_NOSIGNAL);
        }
      },
      [&] {
        const ipc::Descriptor client(ends[0]);
        const auto bare = [&] {
          char byte = 0;
          ::send(client.get(), &byte, 1, MSG_NOSIGNAL);
          if (::read(client.get(), &byte, 1) != 1) throw std::runtime_error("the bare job failed");
        };
        timings = bench::race({{bare}, {[&] { runner.run(); }}},
                              static_cast<int>(std::ceil(rig.sizes().runs)));
      });
  bench::print_time("a bare socket, launch and sync", timings[0]);
  bench::print_time("the daemon", timings[1]);
  bench::at_most("the daemon over the bare socket", timings[1].median / timings[0].median, 2);
}

void many_kernels(const Rig& rig) {
  bench::heading(fmt::format("A prepared job of {} tiny kernels, replayed", rig.sizes().kernels));
  const std::string dag = additions(rig.sizes().kernels);
  Runner runner(rig, dag, Mode::kReplay);
  Launcher engine({.device = rig.status().text("device")});
  const Program program = engine.prepare(read_dag(parse_json(dag, "dag")));
  const auto here = [&] { engine.run(program, {.mode = Mode::kReplay, .fusion = Fusion::kOff}); };
  const std::vector<bench::Timing> timings = bench::race(
      {{here}, {[&] { runner.run(); }}}, static_cast<int>(std::ceil(rig.sizes().runs / 10)));
  bench::print_time("in this process", timings[0]);
  bench::print_time("the daemon", timings[1]);
  bench::at_most("the daemon over this process", timings[1].median / timings[0].median, 1.15);
}

void many_clients(const Rig& rig) {
  bench::heading("Prepared jobs of one kernel, pipelined");
  const double waiting = jobs_per_second(rig, 1, 1);
  for (const int depth : {4, 32}) {
    bench::at_least(fmt::format("16 clients, {} at a time, over one that waits", depth),
                    jobs_per_second(rig, 16, depth) / waiting, 4);
  }
}

void beside_another(const Rig& rig) {
  bench::heading("A short job beside another client's");
  const Sizes& sizes = rig.sizes();
  time_beside(rig, fmt::format("a kernel of {} s", sizes.seconds), delay(sizes.seconds));
  time_beside(rig, fmt::format("{} tasks", sizes.other_tasks), additions(sizes.other_tasks));
}

void after_a_fault(const Rig& rig) {
  bench::heading("A restart after a kernel's fault");
  if (rig.status().text("device") == "cpu") {
    fmt::print("         skipped: it needs a GPU\n");
  } else {
    time_recovery(
        rig, "a fault",
        submission(R"({"tasks": [{"op": "kernel", "entry": "stray", "grid": [1], "block": [1], )"
                   R"("args": [{"int64": 8}], "source": "extern \"C\" __global__ void )"
                   R"(stray(long long at) { *(volatile int*)at = 1; }"}]})"));
  }
}

void after_a_timeout(const Rig& rig) {
  bench::heading("A restart after a kernel that outlasts its timeout");
  ipc::SubmitRequest stuck = submission(delay(8));
  stuck.settings.timeout = std::chrono::milliseconds(200);
  time_recovery(rig, "a timeout", stuck);
}

}  // namespace soak
