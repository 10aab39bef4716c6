#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "ipc/protocol/requests.hpp"
#include "ipc/service/input_files.hpp"
#include "ipc/service/late_files.hpp"
#include "ipc/service/service.hpp"
#include "ipc/socket/descriptor.hpp"

namespace launcher::ipc {

/// A DAG that is ready to run, and what scheduling it takes.
struct Prepared {
  struct External {
    BufferSpec spec;
    BufferId id{};
    bool written = false;
  };

  /// Dropped last. It has the service tidy up after a large DAG.
  std::shared_ptr<void> tidier;
  Graph graph;
  Program program;
  GraphLabel label;
  std::vector<External> externals;
  /// Of one run.
  std::size_t streams = 1;
  std::size_t size_bytes = 0;
  /// For what the DAG itself takes on the host.
  std::shared_ptr<void> charge;
  InputFiles files;
  std::vector<LateBuffer> late_buffers;
  /// The buffers that have the default type because they name none.
  std::set<std::string> untyped;
};

/// A client's memory, mapped into the daemon.
struct Block {
  std::shared_ptr<void> bytes;
  std::size_t size_bytes = 0;
  Memory memory = Memory::kHost;
  /// Of the whole allocation, in which it starts at `offset_bytes`.
  std::shared_ptr<Regions> regions;
  std::size_t offset_bytes = 0;
};

/// What one client has prepared and shared, by handle. One thread at a time may use it.
/// Whatever it gives out stays valid after a release.
class Holdings {
 public:
  explicit Holdings(Service& service) noexcept : service_(service) {}

  /// Reads, checks and compiles a DAG, but gives it no handle. Throws as Launcher::prepare() does,
  /// or for a limit. With `files_are_late`, its runs need read_late_files().
  [[nodiscard]] std::shared_ptr<const Prepared> load(const DagSource& dag,
                                                     bool files_are_late = false) const;
  /// Throws if a DAG with that many tasks, or anything else of that size, would pass a limit.
  void admit(std::size_t tasks, std::size_t size_bytes) const;
  // Each of these gives a new handle, and may block.
  std::int64_t add(const std::shared_ptr<const Prepared>& prepared);
  std::int64_t share(const ShareRequest& request, const Descriptor& attached);

  /// 0 unless the handle is of a prepared DAG.
  [[nodiscard]] std::size_t count_externals(std::int64_t handle) const;
  // Each of these throws kNotFound, or kInvalidArgument if the handle is of another kind.
  [[nodiscard]] const std::shared_ptr<const Prepared>& prepared(std::int64_t handle) const;
  [[nodiscard]] const Block& block(std::int64_t handle) const;
  [[nodiscard]] const std::shared_ptr<const SharedEvent>& event(std::int64_t handle) const;
  void release(std::int64_t handle);
  /// Releases every handle, and the named buffers that are not kept.
  void release_all();

  // Any thread may call these two.
  [[nodiscard]] Service& service() const noexcept { return service_; }
  [[nodiscard]] const std::shared_ptr<Account>& account() const noexcept { return account_; }

 private:
  using Held =
      std::variant<std::shared_ptr<const Prepared>, Block, std::shared_ptr<const SharedEvent>>;

  std::int64_t add_held(Held held);
  [[nodiscard]] const Held& at(std::int64_t handle) const;
  template <typename T>
  [[nodiscard]] const T& get(std::int64_t handle, std::string_view kind) const;
  [[nodiscard]] Block map_host(const Descriptor& attached, bool pin) const;
  [[nodiscard]] std::shared_ptr<void> hold(std::size_t size_bytes, const Store::Opener& open) const;

  Service& service_;
  const std::shared_ptr<Account> account_ = std::make_shared<Account>();
  std::unordered_map<std::int64_t, Held> held_;
};

}  // namespace launcher::ipc
