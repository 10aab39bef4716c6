#pragma once

// The jobs in a job's `after` may save outputs to files that it reads. Those are read at its turn.

#include <memory>
#include <string>
#include <vector>

#include "ipc/protocol/dag_source.hpp"
#include "ipc/service/pending_files.hpp"

namespace launcher::ipc {

struct Work;
class Holdings;

/// A buffer whose file is read again when the job's turn comes.
struct LateBuffer {
  std::string name;
  /// As in the DAG's "buffers".
  Value declaration;
  DagOrigin origin;
  std::filesystem::path file;
};

/// Lists the buffers whose file is pending. Where a declaration gives the type, it also takes the
/// file out of `document`, since it need not exist yet. Throws kInvalidDag if it must and does not.
std::vector<LateBuffer> put_off_files(std::shared_ptr<const Value>& document,
                                      const DagOrigin& origin, const PendingFiles& pending);

/// Gives the late buffers their contents, and checks that the DAG's other files are as they were
/// read. Any thread may call it. Throws kInvalidDag or kOutOfMemory.
void read_late_files(Work& work, const Holdings& holdings);

}  // namespace launcher::ipc
