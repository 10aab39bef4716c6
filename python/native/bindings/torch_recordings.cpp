#include "bindings/torch_recordings.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/tensor_caster.hpp"
#include "torch/calls/recording.hpp"
#include "torch/intercept/session.hpp"
#include "torch/run/sweep.hpp"

namespace launcher::python {
namespace {

namespace nb = nanobind;
using pytorch::Recording;
using pytorch::TensorProgram;
using pytorch::Tensors;

struct SharedPool {
  std::shared_ptr<pytorch::Pool> memory = std::make_shared<pytorch::Pool>();
};

nb::dict describe_program(TensorProgram& program) {
  pytorch::Facts known;
  {
    const nb::gil_scoped_release released;
    known = program.facts();
  }
  const PlanSummary& plan = known.plan;
  std::vector<std::size_t> depths;
  std::size_t longest = 0;
  for (const PlannedTask& task : plan.tasks) {
    std::size_t depth = 0;
    for (const TaskId parent : task.depends_on) depth = std::max(depth, depths[index_of(parent)]);
    longest = std::max(longest, depths.emplace_back(depth + 1));
  }
  nb::dict facts;
  facts["operators"] = plan.tasks.size();
  facts["longest_path"] = longest;
  facts["streams"] = plan.streams;
  facts["waits"] = plan.waits;
  facts["temporary_bytes"] = plan.peak_bytes;
  facts["fused_tasks"] = known.fusion.groups.empty() ? plan.tasks.size() : known.fusion.tasks;
  facts["passes"] = known.fusion.passes;
  facts["copied"] = known.copied;
  facts["direct_calls"] = known.direct_calls;
  nb::list trials;
  for (const Trial& trial : known.trials) {
    if (trial.runs != 0)
      trials.append(nb::make_tuple(trial.description, trial.fused, trial.elapsed_us));
  }
  facts["trials"] = trials;
  if (const auto& last = known.last) {
    facts["fused"] = last->fused;
    facts["mode"] = std::string(to_string(last->mode));
    facts["settled"] = last->settled;
    facts["elapsed_us"] = last->elapsed.count();
    facts["warnings"] = last->warnings;
  }
  return facts;
}

std::tuple<std::string, std::string, std::string> explain(TensorProgram& program,
                                                          const Tensors& inputs,
                                                          const nb::callable& restore,
                                                          std::vector<std::string> labels) {
  const pytorch::Pause pause("explain()");
  const nb::gil_scoped_release released;
  const auto restore_locked = [&] {
    const nb::gil_scoped_acquire locked;
    restore();
  };
  const Explanation found = program.explain(inputs, restore_locked, std::move(labels));
  return {report_text(found), report_json(found), chrome_trace(found.evidence.chosen.timeline)};
}

// What the backward program is given, after one forward call, if each gradient is all ones.
Tensors sample_backward_inputs(const Recording& self, const Tensors& arguments) {
  const Recording::Call call = self.start(arguments, false);
  call.flight->finish();
  Tensors inputs = call.flight->frames();
  for (const std::size_t argument : self.derivative->inputs) inputs.push_back(arguments[argument]);
  for (const auto& end : self.derivative->ends) {
    const auto memory = pytorch::allocate_storage(end.seed.extent().second, end.device);
    inputs.push_back(pytorch::make_tensor(memory, end.seed).fill_(1));
  }
  return inputs;
}

Tensors written_by(const Recording& self, const Tensors& arguments) {
  Tensors written = self.written_variables;
  const Tensors inputs = self.inputs_for(arguments);
  for (const std::size_t input : self.written_inputs) written.push_back(inputs[input]);
  return written;
}

Tensors gradient_owners(const Recording& self, const Tensors& arguments) {
  Tensors owners;
  for (std::size_t i = 0; self.gradients && i < self.gradients->choices.size(); ++i) {
    const at::Tensor& owner = self.external(arguments, i);
    if (owner.is_leaf() && (owner.requires_grad() || self.gradients->were_present[i]))
      owners.push_back(owner);
  }
  return owners;
}

std::int64_t version_sum(const Recording& self, const Tensors& arguments) {
  std::int64_t sum = 0;
  for (const Tensors* tensors : {&self.used_variables, &arguments}) {
    for (std::size_t i = 0; i < tensors->size(); ++i) {
      pytorch::fetch_ahead(*tensors, i);
      sum += pytorch::version_of((*tensors)[i]);
    }
  }
  return sum;
}

}  // namespace

void bind_recordings(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::class_<TensorProgram>(module, "Program")
      .def("describe", &describe_program)
      .def("explain", &explain)
      .def_prop_ro("device", [](const TensorProgram& self) { return self.device().str(); })
      .def_prop_ro(
          "waits_for_host",
          [](const TensorProgram& self) {
            const auto is_replayed = [](const pytorch::Step& step) {
              return step.kind == pytorch::StepKind::kDevice;
            };
            return self.device().is_cuda() &&
                   (self.uses_host() || !std::ranges::all_of(self.trace().steps, is_replayed));
          })
      .def_prop_ro("held_bytes", &TensorProgram::held_bytes)
      .def_prop_ro("origins", [](const TensorProgram& self) {
        std::vector<std::int32_t> origins;
        for (const pytorch::Step& step : self.trace().steps) origins.push_back(step.origin);
        return origins;
      });
  nb::class_<SharedPool>(module, "Pool")
      .def(nb::init<>())
      .def_prop_ro("size_bytes", [](const SharedPool& self) { return self.memory->size_bytes(); });
  const nb::class_<Recording::Call> flight(module, "Flight");
  nb::class_<Recording>(module, "Recording")
      .def(
          "load",
          [](Recording& self, const std::string& mode, const std::string& fusion,
             std::size_t fuses_after, bool is_of_many, const SharedPool& pool) {
            const auto sharing = is_of_many ? pytorch::Sharing::kOfMany : pytorch::Sharing::kAlone;
            self.load({parse_mode(mode), parse_fusion(fusion), fuses_after, sharing, pool.memory});
          },
          unlocked)
      .def("admits", &Recording::admits)
      .def("passes_checks", &Recording::passes_checks, unlocked)
      .def("start_checked", &Recording::start_checked, unlocked)
      .def_prop_ro("may_outrun_check", &Recording::may_outrun_check)
      .def("can_run_on", &Recording::can_run_on)
      .def("may_start_early", &Recording::may_start_early)
      .def("start", &Recording::start, unlocked)
      .def("finish", &Recording::finish, unlocked)
      .def("inputs_for", &Recording::inputs_for)
      .def("sample_backward_inputs", &sample_backward_inputs, unlocked)
      .def("written_by", &written_by)
      .def("gradient_owners", &gradient_owners)
      .def("version_sum", &version_sum)
      .def_ro("used_variables", &Recording::used_variables)
      .def_ro("operator_count", &Recording::operator_count)
      .def_ro("moved_bytes", &Recording::moved_bytes)
      .def_prop_ro("has_checks", [](const Recording& self) { return !self.checks.empty(); })
      .def_ro("draws", &Recording::draws)
      .def_prop_ro("is_bypassed",
                   [](const Recording& self) {
                     return self.derivative && self.derivative->has_been_bypassed;
                   })
      .def_prop_ro("writes",
                   [](const Recording& self) {
                     return !self.written_variables.empty() || !self.written_inputs.empty();
                   })
      .def_prop_ro("uses_gradients",
                   [](const Recording& self) { return self.gradients.has_value(); })
      .def_prop_ro("forward", [](Recording& self) { return self.program.get(); })
      .def_prop_ro("backward", [](Recording& self) {
        return self.derivative ? &self.derivative->program() : nullptr;
      });
}

}  // namespace launcher::python
