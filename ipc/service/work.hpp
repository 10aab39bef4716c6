#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ipc/service/holdings.hpp"

namespace launcher::ipc {

/// A request with its handles and names looked up. It keeps alive all that its runs touch.
struct Work {
  std::shared_ptr<const Prepared> prepared;
  /// Only `bind` and `inputs` are set.
  RunOptions options;
  std::shared_ptr<const SharedEvent> after_event;
  /// The shared memory that it uses, and the charges for `options.inputs`.
  std::vector<std::shared_ptr<const void>> memory;
  /// Each named buffer once, and whether it is written.
  std::vector<std::pair<std::shared_ptr<NamedBuffer>, bool>> buffers;
  /// The DAG's buffers that are written and bound to one of those.
  std::vector<BufferId> written_named;
  /// The queue of each part of shared memory that it uses, and whether it writes there.
  Regions::Uses regions;
  /// Its tasks use some of the client's own memory in place.
  bool binds_shared = false;
  /// It needs read_late_files() at its turn.
  bool has_late_files = false;
  /// Keeps the files in `out` pending.
  std::shared_ptr<void> pending_outputs;
  /// Where outputs go in shared memory.
  std::vector<std::pair<std::string, std::shared_ptr<void>>> destinations;
  /// The files that its inputs were read from.
  std::vector<std::filesystem::path> input_files;
  /// Where its one output is saved, if that is its purpose.
  std::filesystem::path saves_to;
  /// The new named buffer that it fills, if that is its purpose.
  std::shared_ptr<NamedBuffer> fills;
};

/// The buffer that an input of this name fills. Throws kInvalidArgument.
BufferId input_named(const Graph& graph, const std::string& name);

/// Blocks only to read the files that its inputs name. Throws kNotFound or kInvalidArgument, naming
/// the buffer.
Work resolve(const Holdings& holdings, std::shared_ptr<const Prepared> prepared,
             const RunSettings& settings, const RunData& data);

/// Allocates a named buffer, without listing it, and gives the work that fills it. It may read a
/// file. Throws as read_buffer(), resolve() and Store::hold() do.
Work resolve(const Holdings& holdings, const StoreRequest& request);

/// The work that saves a named buffer. Throws kNotFound, or kIoError if the file cannot be written.
Work resolve(const Holdings& holdings, const FetchRequest& request);

}  // namespace launcher::ipc
