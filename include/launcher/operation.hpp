#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <typeindex>
#include <variant>
#include <vector>

#include "launcher/array.hpp"
#include "launcher/meaning.hpp"
#include "launcher/pointwise.hpp"
#include "launcher/task.hpp"
#include "launcher/value.hpp"

namespace launcher {

/// One use of an operation, without its addresses. Tasks with equal calls are prepared once.
struct OpCall {
  /// A buffer's type, or a number.
  using Input = std::variant<TensorType, std::int64_t, double>;

  std::vector<Input> inputs;
  /// While inferring, the types of the given outputs that already exist; afterwards, of all.
  std::vector<TensorType> outputs;
  Value::Object fields;

  bool operator==(const OpCall&) const = default;
};

/// What an operation makes of a call.
struct OpSignature {
  std::vector<TensorType> outputs;
  TaskTraits traits;
};

/// An operation made ready for one device.
struct PreparedOp {
  TaskFunction launch;
  /// Device memory that each launch finds at TaskContext::scratch, aligned to 256 bytes.
  std::size_t scratch_bytes = 0;
};

/// The device that an operation is prepared for. It is current on the calling thread.
class PrepareContext {
 public:
  PrepareContext() = default;
  PrepareContext(const PrepareContext&) = delete;
  PrepareContext& operator=(const PrepareContext&) = delete;
  virtual ~PrepareContext() = default;

  /// The CUDA device's number; 0 on the CPU.
  [[nodiscard]] virtual int ordinal() const noexcept = 0;

  /// The device's one T, made on first use: a place for library handles and caches.
  /// Any thread may use it at any time, so T must do its own locking.
  template <typename T>
  std::shared_ptr<T> shared() {
    return std::static_pointer_cast<T>(
        find_shared(typeid(T), [] { return std::make_shared<T>(); }));
  }

 protected:
  virtual std::shared_ptr<void> find_shared(std::type_index type,
                                            const std::function<std::shared_ptr<void>()>& make) = 0;
};

/// A named operation. The built-in ones and those of plugins are all described this way.
struct Operation {
  using Prepare = std::function<PreparedOp(const OpCall&, PrepareContext&)>;

  std::string name;
  /// The fields that it takes. Any other is refused, with the nearest of these.
  std::vector<std::string> fields;
  /// Checks a call and gives its outputs; needs no device. Throws Error, whose message follows
  /// `task "id": `.
  std::function<OpSignature(const OpCall&)> infer;
  /// Each loads what it needs and returns the launch. An output may be the same buffer as an
  /// input. An empty one means that the operation does not run on that device.
  Prepare cpu;
  Prepare cuda;
  /// If set, gives the formula of a checked call that has one, which lets it be fused.
  std::function<std::optional<Pointwise>(const OpCall&)> pointwise;
  /// The same for any kind of work. It is asked only if `pointwise` gives nothing.
  std::function<Meaning(const OpCall&)> meaning;
};

/// The operations that a graph may name. Copies are independent.
class Registry {
 public:
  /// Holds the built-in operations.
  Registry();

  /// Throws kInvalidArgument if the name is taken.
  void add(Operation operation);

  /// Calls the library's launcher_register(). It stays loaded until the process ends.
  /// Throws kInvalidArgument if it cannot be loaded or was built for another interface.
  void load_plugin(const std::filesystem::path& library);

  /// Throws kInvalidDag, with the nearest name.
  [[nodiscard]] const std::shared_ptr<const Operation>& find(std::string_view name) const;

 private:
  using Table = std::map<std::string, std::shared_ptr<const Operation>, std::less<>>;
  std::shared_ptr<const Table> table_;
};

/// Raised whenever a plugin built against older headers would no longer work.
inline constexpr int kPluginInterface = 3;

}  // namespace launcher

/// Opens a plugin's entry point: `LAUNCHER_PLUGIN(registry) { registry.add({...}); }`.
#define LAUNCHER_PLUGIN(registry)                                                     \
  extern "C" int launcher_plugin_interface() { return ::launcher::kPluginInterface; } \
  extern "C" void launcher_register(::launcher::Registry&(registry))
