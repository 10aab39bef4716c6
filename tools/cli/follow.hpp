#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "ipc/protocol/requests.hpp"
#include "ipc/service/input_files.hpp"
#include "tools/cli/arguments.hpp"
#include "tools/cli/exit_status.hpp"

namespace launcher::cli {

/// A session, be it in the daemon or in this process. Destroying it cancels its jobs.
class Channel {
 public:
  Channel() = default;
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  virtual ~Channel() = default;

  virtual void send(ipc::Request request, const ipc::RequestId& id) = 0;
  /// The next event's line, or nothing if none comes in time.
  virtual std::optional<std::string> receive_for(std::chrono::milliseconds timeout) = 0;
};

/// The DAG, the inputs and the plugins of a command line.
ipc::InputFiles files_named_by(const ControlArguments& arguments);

/// The input's "file" and "key", as a request has them.
Value::Object fields_of(const InputArgument& input);

/// The request that `run` and `submit` make. Throws kInvalidDag if the DAG cannot be read.
ipc::SubmitRequest make_request(const ControlArguments& arguments);

/// Sends the request and prints its events to the last. Ctrl-C cancels the job, and a second one
/// ends the process.
ExitStatus follow(Channel& channel, ipc::SubmitRequest request, bool json);

}  // namespace launcher::cli
