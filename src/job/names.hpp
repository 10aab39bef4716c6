#pragma once

// What a job is made of, from the layers below.

#include "program/instance.hpp"
#include "runtime/services.hpp"

namespace launcher::job {

using program::Form;
using program::Instance;
using program::ProgramPtr;
using program::Schedule;
using runtime::Async;
using runtime::Clock;
using runtime::Completion;
using runtime::Detached;
using runtime::Lender;
using runtime::Pool;
using runtime::Services;
using runtime::Workers;

}  // namespace launcher::job
