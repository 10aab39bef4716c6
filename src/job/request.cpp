#include "job/request.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "launcher/text.hpp"

namespace launcher::job {
namespace {

[[noreturn]] void refuse(const std::string& problem) {
  throw Error(ErrorCode::kInvalidArgument, problem);
}

const graph::Buffer& require(const graph::Structure& structure, BufferId id, graph::Storage storage,
                             std::string_view otherwise) {
  if (index_of(id) >= structure.buffers.size()) {
    refuse(fmt::format("buffer #{} is not of this program", index_of(id)));
  }
  if (structure.buffer(id).storage != storage) {
    refuse(fmt::format("buffer {} {}", quote(structure.buffer_name(id)), otherwise));
  }
  return structure.buffer(id);
}

program::Bindings resolve_bindings(const Program::Impl& program, const RunOptions& options) {
  const std::vector<BufferId>& externals = program.plan->as_written().externals();
  program::Bindings bindings(externals.size());
  std::ranges::transform(externals, bindings.begin(), [&](BufferId id) {
    return std::get<External>((*program.contents)[index_of(id)]).address;
  });
  for (const auto& [id, address] : options.bind) {
    require(program.plan->as_written().structure(), id, graph::Storage::kExternal,
            "is not external, so it cannot be bound to an address");
    bindings[static_cast<std::size_t>(std::ranges::lower_bound(externals, id) -
                                      externals.begin())] = address;
  }
  if (options.lent.empty()) return bindings;
  if (reinterpret_cast<std::uintptr_t>(options.lent.data()) % 256 != 0) {
    refuse("the lent memory is not aligned to 256 bytes");
  }
  bindings.insert(bindings.end(), {options.lent.data(), std::to_address(options.lent.end())});
  return bindings;
}

void check_inputs(const graph::Structure& structure, const program::Inputs& inputs) {
  for (const auto& [id, array] : inputs) {
    const graph::Buffer& buffer = require(structure, id, graph::Storage::kDeclared,
                                          "has no declared contents for an input to replace");
    if (array.type() == buffer.type) continue;
    refuse(fmt::format("buffer {} is {}, but its input is {}", quote(structure.buffer_name(id)),
                       to_string(buffer.type), to_string(array.type())));
  }
}

}  // namespace

Request bare_request(ProgramPtr program, const RunOptions& options) {
  program::Bindings bindings = resolve_bindings(*program, options);
  return {.program = std::move(program),
          .ask = {options.mode, options.fusion},
          .bindings = std::move(bindings)};
}

Request job_request(ProgramPtr program, RunOptions& options) {
  if (options.priority < 0 || options.priority > kMaxPriority) {
    refuse(fmt::format("priority must be from 0 to {}, not {}", kMaxPriority, options.priority));
  }
  if (options.after_event && !options.after_event->get()) refuse("after_event holds no event");
  check_inputs(program->plan->structure(), options.inputs);
  Request request = bare_request(std::move(program), options);
  request.ask.known_bindings = request.program->plan->admit(request.bindings);
  request.inputs = std::move(options.inputs);
  request.gate = std::move(options.after_event);
  request.read_outputs = options.read_outputs;
  request.trace = options.trace;
  return request;
}

}  // namespace launcher::job
