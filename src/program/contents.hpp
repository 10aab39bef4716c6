#pragma once

// What comes before and after the timed part of a run.

#include "program/instance.hpp"
#include "runtime/services.hpp"

namespace launcher::program {

using Inputs = std::vector<std::pair<BufferId, Array>>;

/// Whether setting the contents takes only a few launches.
bool is_nearly_set(const Program::Impl& program, const Form& form, const Instance& instance,
                   const Inputs& inputs);

/// Gives each declared buffer its contents, unless it holds them already, and ends when they are
/// on the device. `stream` must be idle.
runtime::Async set_contents(runtime::Services& services, const Program::Impl& program,
                            const Form& form, Instance& instance, const Inputs& inputs,
                            Stream stream);

bool has_external_output(const graph::Structure& structure);

/// Copies the graph's outputs to the host. `stream` must be idle.
runtime::Async read_outputs(runtime::Services& services, const Form& form, const Instance& instance,
                            Stream stream, std::vector<NamedArray>& outputs);

}  // namespace launcher::program
