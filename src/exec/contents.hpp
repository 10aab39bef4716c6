#pragma once

// What comes before and after the timed part of a run.

#include "exec/instance.hpp"
#include "exec/services.hpp"

namespace launcher::exec {

using Inputs = std::vector<std::pair<BufferId, Array>>;

/// Whether setting the contents takes only a few launches.
bool is_nearly_set(const Loaded& program, const Instance& instance, const Inputs& inputs);

/// Gives each declared buffer its contents, unless it holds them already, and ends when they are
/// on the device. `stream` must be idle.
Async set_contents(Services& services, const Loaded& program, Instance& instance,
                   const Inputs& inputs, Stream stream);

bool has_external_output(const graph::Structure& structure);

/// Copies the graph's outputs to the host. `stream` must be idle.
Async read_outputs(Services& services, const Loaded& program, const Instance& instance,
                   Stream stream, std::vector<NamedArray>& outputs);

/// Ends, on a completion thread, when all that `stream` holds is done.
Async drain(Services& services, Stream stream);

}  // namespace launcher::exec
