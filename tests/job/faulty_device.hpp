#pragma once

#include <atomic>

#include "device/cpu/cpu_device.hpp"

namespace launcher::testing {

/// The CPU device, with one of its calls made to fail, and a count of what it has lent.
class FaultyDevice final : public device::Device {
 public:
  /// Call number `failing`, from 0, throws. With `for_good`, so does every later one.
  FaultyDevice(int failing, bool for_good)
      : Device(device::open_cpu()->info()), failing_(failing), for_good_(for_good) {}

  [[nodiscard]] bool has_failed() const { return calls_ > failing_; }
  [[nodiscard]] int live_objects() const { return static_cast<int>(token_.use_count()) - 1; }

  [[nodiscard]] int ordinal() const noexcept override { return 0; }
  std::unique_ptr<device::OwnedStream> create_stream(const std::string& name,
                                                     int priority) override {
    if (++streams_ <= 2) call();  // The hundreds that follow are alike.
    return inner_->create_stream(name, priority);
  }
  std::unique_ptr<device::Event> create_event(bool timed) override {
    call();
    return std::make_unique<Event>(*this, inner_->create_event(timed));
  }
  std::shared_ptr<void> allocate(std::size_t size_bytes, Memory memory) override {
    call();
    std::shared_ptr<void> bytes = inner_->allocate(size_bytes, memory);
    void* address = bytes.get();
    return {address, [bytes = std::move(bytes), token = token_](void* /*address*/) {}};
  }
  std::size_t free_bytes() override { return call().free_bytes(); }
  bool is_pinned(const void* address) override { return call().is_pinned(address); }
  void copy(void* to, const void* from, std::size_t size_bytes, Stream stream) override {
    call().copy(to, from, size_bytes, stream);
  }
  std::shared_ptr<void> open_memory(const IpcHandle& handle, std::size_t offset_bytes,
                                    std::size_t size_bytes) override {
    return call().open_memory(handle, offset_bytes, size_bytes);
  }
  std::shared_ptr<void> pin(void* address, std::size_t size_bytes) override {
    return call().pin(address, size_bytes);
  }
  std::unique_ptr<device::Event> open_event(const IpcHandle& handle) override {
    return call().open_event(handle);
  }
  std::unique_ptr<device::Recording> record(const device::RecordingScript& script,
                                            Stream stream) override {
    return std::make_unique<Recording>(*this, call().record(script, stream));
  }
  void check_launches() override { call(); }

 private:
  struct Event final : device::Event {
    Event(FaultyDevice& of, std::unique_ptr<device::Event> real)
        : owner(of), inner(std::move(real)), token(of.token_) {}

    void record(Stream stream) override {
      owner.call();
      inner->record(stream);
    }
    void await_on(Stream stream) override {
      owner.call();
      inner->await_on(stream);
    }
    // Polls that find nothing are not counted, since there can be any number of them.
    bool done() override {
      if (!inner->done()) return false;
      owner.call();
      return true;
    }
    double microseconds_since(device::Event& earlier) override {
      owner.call();
      return inner->microseconds_since(*dynamic_cast<Event&>(earlier).inner);
    }

    FaultyDevice& owner;
    std::unique_ptr<device::Event> inner;
    std::shared_ptr<void> token;
  };

  struct Recording final : device::Recording {
    Recording(FaultyDevice& of, std::unique_ptr<device::Recording> real)
        : owner(of), inner(std::move(real)), token(of.token_) {}

    void launch(Stream stream) override {
      owner.call();
      inner->launch(stream);
    }

    FaultyDevice& owner;
    std::unique_ptr<device::Recording> inner;
    std::shared_ptr<void> token;
  };

  Device& call() {
    const int number = calls_++;
    if (number == failing_ || (for_good_ && number > failing_)) {
      throw Error(for_good_ ? ErrorCode::kDeviceLost : ErrorCode::kDeviceError, "injected");
    }
    return *inner_;
  }

  std::unique_ptr<Device> inner_ = device::open_cpu();
  int failing_;
  bool for_good_;
  std::atomic<int> calls_ = 0;
  std::atomic<int> streams_ = 0;
  std::shared_ptr<void> token_ = std::make_shared<char>();
};

}  // namespace launcher::testing
