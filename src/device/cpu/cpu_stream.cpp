// The CPU device's streams and events.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <thread>

#include "device/cpu/cpu_device.hpp"

namespace launcher::device {
namespace {

// Once a function throws, the stream drops its work, as a GPU does after a fault.
class CpuStream final : public OwnedStream, public CpuQueue {
 public:
  // Runs even after a fault, which it may read or set.
  using Control = std::function<void(std::optional<Error>& fault)>;

  explicit CpuStream(std::string name) : name_(std::move(name)) {}
  CpuStream(const CpuStream&) = delete;
  CpuStream& operator=(const CpuStream&) = delete;

  ~CpuStream() override {
    {
      const std::scoped_lock lock(mutex_);
      closing_ = true;
    }
    changed_.notify_one();
    if (thread_.joinable()) thread_.join();
  }

  Stream view() noexcept override { return Stream(*this); }

  void push(std::function<void()> work) override {
    push_control([work = std::move(work)](std::optional<Error>& fault) {
      try {
        if (!fault) work();
      } catch (...) {
        // The text is copied, so that no other thread shares the exception's own.
        const Error error = current_error(ErrorCode::kTaskFailed);
        fault.emplace(error.code(), error.what());
      }
    });
  }

  void push_control(Control control) {
    {
      const std::scoped_lock lock(mutex_);
      if (!thread_.joinable()) thread_ = std::thread([this] { serve(); });
      queue_.push_back(std::move(control));
    }
    changed_.notify_one();
  }

  void recover() noexcept override {
    std::unique_lock lock(mutex_);
    drained_.wait(lock, [this] { return queue_.empty() && !busy_; });
    fault_.reset();
  }

 private:
  void serve() {
    name_thread(name_);
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return closing_ || !queue_.empty(); });
      if (queue_.empty()) return;
      Control control = std::move(queue_.front());
      queue_.pop_front();
      busy_ = true;
      lock.unlock();
      control(fault_);
      control = nullptr;
      lock.lock();
      busy_ = false;
      if (queue_.empty()) drained_.notify_all();
    }
  }

  std::string name_;
  std::optional<Error> fault_;  // The thread's while busy_, else under mutex_.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable drained_;
  std::deque<Control> queue_;  // Under mutex_. The executor's launch window bounds it.
  bool busy_ = false;          // Under mutex_.
  bool closing_ = false;       // Under mutex_.
  std::thread thread_;         // Under mutex_. Started on first use.
};

// A caller's own queue knows nothing of faults.
void push_control(Stream stream, CpuStream::Control control) {
  if (auto* ours = dynamic_cast<CpuStream*>(&stream.cpu())) {
    ours->push_control(std::move(control));
    return;
  }
  stream.enqueue([control = std::move(control)] {
    std::optional<Error> ignored;
    control(ignored);
  });
}

class CpuEvent final : public Event {
 public:
  void record(Stream stream) override {
    auto point = std::make_shared<Point>();
    push_control(stream, [point](const std::optional<Error>& fault) {
      const std::scoped_lock lock(point->mutex);
      if (fault) point->fault.emplace(fault->code(), fault->what());
      point->time = std::chrono::steady_clock::now();
      point->reached = true;
      point->changed.notify_all();
    });
    const std::scoped_lock lock(mutex_);
    point_ = std::move(point);
  }

  void await_on(Stream stream) override {
    const auto point = current();
    if (!point) return;
    push_control(stream, [point](std::optional<Error>& fault) {
      std::unique_lock lock(point->mutex);
      point->changed.wait(lock, [&] { return point->reached.load(); });
      if (!fault && point->fault) fault.emplace(point->fault->code(), point->fault->what());
    });
  }

  bool done() override {
    const auto point = current();
    if (!point) return true;
    if (!point->reached) return false;
    if (point->fault) throw Error(point->fault->code(), point->fault->what());
    return true;
  }

  double microseconds_since(Event& earlier) override {
    const auto start = dynamic_cast<CpuEvent&>(earlier).current()->time;
    return std::chrono::duration<double, std::micro>(current()->time - start).count();
  }

  std::optional<std::chrono::steady_clock::time_point> host_time() override {
    return current()->time;
  }

 private:
  struct Point {
    std::mutex mutex;
    std::condition_variable changed;
    std::atomic<bool> reached = false;
    // Both are fixed once `reached` is set.
    std::optional<Error> fault;
    std::chrono::steady_clock::time_point time;
  };

  std::shared_ptr<Point> current() {
    const std::scoped_lock lock(mutex_);
    return point_;
  }

  std::mutex mutex_;
  std::shared_ptr<Point> point_;  // Under mutex_.
};

}  // namespace

std::unique_ptr<OwnedStream> create_cpu_stream(const std::string& name) {
  return std::make_unique<CpuStream>(name);
}

std::unique_ptr<Event> create_cpu_event() { return std::make_unique<CpuEvent>(); }

}  // namespace launcher::device
