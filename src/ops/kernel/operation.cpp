#include "ops/kernel/operation.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "graph/structure.hpp"
#include "graph/tasks.hpp"
#include "ops/builtins.hpp"
#include "ops/call.hpp"
#include "ops/cuda/prepare.hpp"

namespace launcher::ops {
namespace {

using Extents = std::array<std::int64_t, 3>;

// The same on every GPU. What depends on the kernel or the card is checked when preparing.
constexpr Extents kMaxGrid{INT32_MAX, 65535, 65535};
constexpr Extents kMaxBlock{1024, 1024, 64};
constexpr std::int64_t kMaxBlockThreads = 1024;

Value extents_field(std::string_view name, const Extents& extents, const Extents& limits) {
  for (std::size_t i = 0; i < extents.size(); ++i) {
    if (extents[i] >= 1 && extents[i] <= limits[i]) continue;
    refuse("{} [{}] is not within [1, 1, 1] to [{}]", name, fmt::join(extents, ", "),
           fmt::join(limits, ", "));
  }
  return Value::List(extents.begin(), extents.end());
}

// The position of `buffer` in `list`, where it is added if need be.
std::size_t position_in(std::vector<BufferId>& list, BufferId buffer) {
  const auto position = static_cast<std::size_t>(std::ranges::find(list, buffer) - list.begin());
  if (position == list.size()) list.push_back(buffer);
  return position;
}

OpSpec encode(const KernelSpec& spec) {
  if (spec.entry.empty()) refuse("kernel needs an \"entry\", the name of a __global__ function");
  if (spec.shared_bytes < 0) refuse("\"shared_bytes\" cannot be {}", spec.shared_bytes);
  OpSpec op{.id = spec.id,
            .op = "kernel",
            .fields = {{"entry", spec.entry},
                       {"grid", extents_field("grid", spec.grid, kMaxGrid)},
                       {"block", extents_field("block", spec.block, kMaxBlock)},
                       {"shared_bytes", spec.shared_bytes}},
            .after = spec.after,
            .notify = spec.notify};
  if (const std::int64_t threads = spec.block[0] * spec.block[1] * spec.block[2];
      threads > kMaxBlockThreads) {
    refuse("a block has at most {} threads, not {}", kMaxBlockThreads, threads);
  }

  std::vector<BufferId> reads;
  std::vector<BufferId> writes;
  Value::Object args;
  for (const KernelArg& arg : spec.args) {
    if (const auto* number = std::get_if<ScalarArg>(&arg)) {
      graph::require_storable(number->dtype, number->value);
      args.emplace_back(to_string(number->dtype), bytes_of(number->dtype, number->value));
      continue;
    }
    const auto [buffer, use] = std::get<BufferArg>(arg);
    if (use == BufferArg::Use::kIn) {
      args.emplace_back("in", position_in(reads, buffer));
    } else {
      if (use == BufferArg::Use::kInOut) position_in(reads, buffer);
      args.emplace_back("out", position_in(writes, buffer));
    }
  }
  op.fields.emplace_back("args", std::move(args));
  op.in.assign(reads.begin(), reads.end());
  op.out.assign(writes.begin(), writes.end());
  return op;
}

[[maybe_unused]] KernelCall decode(const OpCall& call) {
  using Kind = KernelCall::Argument::Kind;
  const auto get = [&](std::string_view name) -> const Value& { return *find(call.fields, name); };
  KernelCall launch{.entry = get("entry").as_string(),
                    .shared_bytes = static_cast<std::size_t>(get("shared_bytes").as_integer())};
  for (std::size_t i = 0; i < launch.grid.size(); ++i) {
    launch.grid[i] = static_cast<unsigned>(get("grid").as_list()[i].as_integer());
    launch.block[i] = static_cast<unsigned>(get("block").as_list()[i].as_integer());
  }
  for (const auto& [kind, held] : get("args").as_object()) {
    const auto value = static_cast<std::uint64_t>(held.as_integer());
    if (kind == "in" || kind == "out") {
      launch.args.push_back({kind == "in" ? Kind::kRead : Kind::kWritten, value});
    } else {
      launch.args.push_back({Kind::kNumber, value, parse_dtype(kind)});
    }
  }
  return launch;
}

}  // namespace

Operation kernel_operation([[maybe_unused]] std::weak_ptr<const KernelModule> module) {
  return {.name = "kernel",
          .fields = {"entry", "grid", "block", "shared_bytes", "args"},
          .infer =
              [](const OpCall& call) {
                if (find(call.fields, "args") == nullptr) refuse("add a kernel with add_kernel()");
                return OpSignature{call.outputs, {.replayable = true}};
              },
          .cpu = [](const OpCall&, PrepareContext&) -> PreparedOp {
            throw Error(ErrorCode::kUnsupported,
                        "a CUDA kernel needs a GPU, and this is the CPU device");
          },
          .cuda = LAUNCHER_IF_CUDA(
              [module = std::move(module)](const OpCall& call, PrepareContext& context) {
                if (module.expired()) refuse("add a kernel with add_kernel()");
                return cuda::user_kernel(module.lock(), decode(call), context);
              })};
}

TaskId add_kernel(Graph& graph, const KernelSpec& spec, const std::filesystem::path& directory,
                  const std::function<void(const std::filesystem::path&)>& on_file) {
  OpSpec op;
  std::shared_ptr<const KernelModule> module;
  try {
    if (spec.module.empty() == spec.source.empty()) {
      refuse(R"(kernel needs either a "module" or a "source")");
    }
    op = encode(spec);
    module = spec.source.empty() ? read_module(spec.module) : inline_module(spec.source, directory);
  } catch (...) {
    graph::blame_new_task(graph, spec.id, "kernel");
  }
  if (on_file) {
    if (spec.source.empty()) on_file(spec.module);
    const auto folder = spec.source.empty() ? spec.module.parent_path() : directory;
    for (const auto& header : module->code.headers) on_file(folder / header.first);
  }
  const TaskId task = graph::add_call(graph, {module, &module->operation}, std::move(op));
  graph::Access::edit(graph).code_bytes.try_emplace(&module->operation, module->code.size_bytes());
  return task;
}

}  // namespace launcher::ops

launcher::TaskId launcher::add_kernel(Graph& graph, const KernelSpec& spec) {
  return ops::add_kernel(graph, spec, ".");
}
