#include "passes/rewrite.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "launcher/text.hpp"

namespace launcher::passes {
namespace {

using graph::Storage;

template <typename T>
void sort_without_repeats(std::vector<T>& items) {
  std::ranges::sort(items);
  items.erase(std::unique(items.begin(), items.end()), items.end());  // NOLINT(*-use-ranges)
}

}  // namespace

Rewrite::Rewrite(StructurePtr input, const graph::Adjacency& edges)
    : input_(std::move(input)), edges_(edges), result_(std::make_shared<graph::Structure>()) {
  result_->origin = input_->origin ? input_->origin : input_;
  result_->buffers = input_->buffers;
  result_->buffers_by_name = input_->buffers_by_name;
  result_->calls = input_->calls;
  result_->meanings = input_->meanings;
  result_->controls = input_->controls;
  result_->outputs = input_->outputs;
  result_->outputs_by_name = input_->outputs_by_name;
  result_->hooks = input_->hooks;
  // By reference, since a function may have state.
  for (const TaskFunction& function : result_->origin->functions) {
    result_->functions.emplace_back(std::cref(function));
  }
}

BufferId Rewrite::add_buffer(TensorType type) {
  const auto id = static_cast<BufferId>(result_->buffers.size());
  graph::Buffer buffer =
      graph::make_buffer(*result_, {}, std::move(type), Memory::kDevice, Storage::kTemporary);
  buffer.root = id;
  buffer.written = true;
  result_->buffers.push_back(std::move(buffer));
  return id;
}

BufferId Rewrite::add_view(BufferId root, std::size_t offset_bytes, TensorType type) {
  graph::Buffer view =
      graph::make_buffer(*result_, {}, std::move(type), Memory::kDevice, Storage::kView);
  view.root = root;
  view.offset_bytes = offset_bytes;
  result_->buffers[index_of(root)].has_views = true;
  result_->buffers.push_back(std::move(view));
  return static_cast<BufferId>(result_->buffers.size() - 1);
}

void Rewrite::alias(BufferId temporary, BufferId other, std::size_t offset_bytes) {
  graph::Buffer& buffer = result_->buffers[index_of(temporary)];
  buffer.storage = Storage::kView;
  buffer.root = other;
  buffer.offset_bytes = offset_bytes;
  buffer.written = buffer.has_views = false;
  result_->buffers[index_of(other)].has_views = true;
}

std::uint32_t Rewrite::add_call(Operation operation, OpCall arguments) {
  result_->calls.push_back(
      {std::make_shared<const Operation>(std::move(operation)), std::move(arguments)});
  return static_cast<std::uint32_t>(result_->calls.size() - 1);
}

void Rewrite::set_controls(std::vector<graph::Control> controls) {
  result_->controls = std::move(controls);
}

void Rewrite::keep(std::uint32_t task) { replace({&task, 1}, input_->tasks[task]); }

void Rewrite::replace(std::span<const std::uint32_t> tasks, graph::Task task) {
  if (task.id.empty()) task.id = input_->task_name(tasks.front());
  task.after.clear();
  task.notify = false;
  for (const BufferId id : task.writes)
    result_->buffers[index_of(result_->buffer(id).root)].written = true;
  result_->tasks.push_back(std::move(task));
  replaced_.add_row(tasks);
}

// Buffers alone may no longer show every edge, such as one through a value that is not stored.
void Rewrite::keep_order() {
  const graph::Adjacency pieces = replaced_.reversed(input_->tasks.size());
  const auto misplaced = [&](std::uint32_t task, std::string_view how) {
    return Error(ErrorCode::kInternal,
                 fmt::format("a pass {} task {}", how, quote(input_->task_name(task))));
  };
  for (std::uint32_t task = 0; task < pieces.rows(); ++task) {
    const auto own = pieces[task];
    if (own.empty()) throw misplaced(task, "lost");
    for (const std::uint32_t parent : edges_[task]) {
      const std::uint32_t last = pieces[parent].back();
      if (last > own.front()) throw misplaced(task, "misplaced");
      if (last != own.front()) result_->tasks[own.front()].after.push_back(TaskId{last});
    }
    for (std::size_t i = 1; i < own.size(); ++i) {
      result_->tasks[own[i]].after.push_back(TaskId{own[i - 1]});
    }
    if (input_->tasks[task].notify) result_->tasks[own.back()].notify = true;
  }
  for (graph::Task& task : result_->tasks) sort_without_repeats(task.after);
}

void Rewrite::trace_origins() {
  std::vector<std::uint32_t> completer(result_->origin->tasks.size());
  std::vector<std::uint32_t> origins;
  for (std::uint32_t task = 0; task < replaced_.rows(); ++task) {
    origins.clear();
    for (const std::uint32_t old : replaced_[task]) {
      const auto own = input_->origin ? input_->stands_for[old] : std::span(&old, 1);
      origins.insert(origins.end(), own.begin(), own.end());
    }
    sort_without_repeats(origins);
    result_->stands_for.add_row(origins);
    for (const std::uint32_t origin : origins) completer[origin] = task;
  }
  result_->completes = graph::Adjacency::members(completer, replaced_.rows());
}

StructurePtr Rewrite::finish() && {
  // For the views of a buffer that has become an alias.
  for (graph::Buffer& buffer : result_->buffers) {
    const graph::Buffer& old_root = result_->buffer(buffer.root);
    buffer.offset_bytes += old_root.offset_bytes;
    buffer.root = old_root.root;
  }
  keep_order();
  trace_origins();
  return std::move(result_);
}

}  // namespace launcher::passes
