#include "launcher/explain.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstring>
#include <memory>
#include <vector>

#include "ipc/service/output_folder.hpp"
#include "ipc/service/work.hpp"
#include "launcher/inspect.hpp"
#include "launcher/text.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/console.hpp"
#include "tools/cli/follow.hpp"

namespace launcher::cli {
namespace {

constexpr int kUsualColumns = 100;

std::vector<BufferId> externals_of(const Graph& graph) {
  std::vector<BufferId> externals;
  for (std::uint32_t i = 0; i < graph.buffer_count(); ++i) {
    if (layout_of(graph, BufferId{i}).external) externals.push_back(BufferId{i});
  }
  return externals;
}

std::shared_ptr<void> allocate_zeros(Launcher& engine, const BufferLayout& layout) {
  std::shared_ptr<void> bytes = engine.allocate(layout.size_bytes, layout.memory);
  if (layout.memory != Memory::kDevice) {
    std::memset(bytes.get(), 0, layout.size_bytes);
    return bytes;
  }
  Graph clear;
  const BufferId all = clear.wrap(static_cast<std::uint8_t*>(bytes.get()),
                                  {static_cast<std::int64_t>(layout.size_bytes)});
  clear.add_op({.op = "mul", .in = {all, 0}, .out = {all}});
  engine.run(clear, {.mode = Mode::kSerial});
  return bytes;
}

/// Refuses, before anything runs, files that cannot be written or that would replace another.
void prepare_files(const ControlArguments& arguments, const Graph& graph, ipc::InputFiles taken) {
  if (!arguments.out.empty()) {
    const std::vector<std::string> outputs = graph.output_names();
    const std::vector<std::filesystem::path> files = ipc::output_files(arguments.out, outputs);
    taken.require_spared_by_outputs(files);
    for (const std::filesystem::path& file : files) taken.add_unwatched(file);
    ipc::prepare_output_folder(arguments.out, outputs);
  }
  for (const std::string& file : {arguments.trace, arguments.svg, arguments.evidence}) {
    if (file.empty()) continue;
    taken.require_spared(file);
    require_writable(file);
    taken.add_unwatched(file);
  }
}

}  // namespace

ExitStatus explain(const ControlArguments& arguments) {
  set_up_process();
  const ipc::DagSource dag = ipc::dag_from_argument(arguments.dag);
  ipc::InputFiles files = files_named_by(arguments);
  const Graph graph = read_dag(*ipc::document_of(dag), dag.origin, load_registry(arguments.engine),
                               [&](const std::filesystem::path& file) { files.add(file); });
  const std::vector<BufferId> externals = externals_of(graph);
  if (!externals.empty() && !arguments.out.empty()) {
    throw Error(ErrorCode::kInvalidArgument,
                fmt::format(R"(explain has only zeros for the external buffer {}, so its outputs )"
                            R"(would be wrong; leave out --out, or use "submit")",
                            quote(graph.buffer_name(externals.front()))));
  }
  prepare_files(arguments, graph, std::move(files));

  Launcher engine(arguments.engine.launcher);
  const ipc::RunSettings& settings = arguments.settings;
  RunOptions options{.mode = settings.mode, .fusion = settings.fusion};
  for (const InputArgument& input : arguments.inputs) {
    const BufferId id = ipc::input_named(graph, input.name);
    options.inputs.emplace_back(id, read_input(input.name, graph.type(id), input.file, input.key));
  }
  std::vector<std::shared_ptr<void>> stand_ins;
  for (const BufferId id : externals) {
    stand_ins.push_back(allocate_zeros(engine, layout_of(graph, id)));
    options.bind.emplace_back(id, stand_ins.back().get());
  }
  if (!externals.empty()) {
    print_note("zeros stand in for " + count_of(externals.size(), "external buffer"));
  }
  if (settings.repeat > 1 || !arguments.out.empty()) {
    const Program program = engine.prepare(graph);
    JobResult result;
    for (std::int64_t i = 0; i < settings.repeat; ++i) result = engine.run(program, options);
    if (!arguments.out.empty()) ipc::save_outputs(arguments.out, result.outputs);
  }
  const Explanation explanation = launcher::explain(engine, graph, {.run = options});
  const Timeline& timeline = explanation.evidence.chosen.timeline;
  print(arguments.json
            ? report_json(explanation)
            : report_text(explanation) + '\n' +
                  timeline_text(timeline, terminal_columns(STDOUT_FILENO, kUsualColumns)));
  if (!arguments.trace.empty()) save_text(arguments.trace, chrome_trace(timeline));
  if (!arguments.svg.empty()) save_text(arguments.svg, timeline_svg(timeline));
  if (!arguments.evidence.empty()) save_evidence(arguments.evidence, explanation.evidence);
  return kDone;
}

}  // namespace launcher::cli
