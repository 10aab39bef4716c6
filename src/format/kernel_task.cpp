#include "format/kernel_task.hpp"

#include <algorithm>
#include <array>

namespace launcher::format {
namespace {

constexpr auto kFields =
    std::to_array<std::string_view>({"id", "op", "after", "notify", "module", "source", "entry",
                                     "grid", "block", "shared_bytes", "args"});
constexpr auto kArgumentKinds = std::to_array<std::string_view>(
    {"in", "out", "inout", "int32", "int64", "uint8", "float32", "float64", "float16", "bfloat16",
     "bool", "int8", "int16", "uint16", "uint32"});

std::array<std::int64_t, 3> extents_of(const Value& value) {
  std::array<std::int64_t, 3> extents{1, 1, 1};
  const std::span<const Value> given = items_of(value);
  if (given.empty() || given.size() > extents.size()) {
    ops::refuse("expected 1 to 3 numbers, found {}", given.size());
  }
  std::ranges::transform(given, extents.begin(), &Value::as_integer);
  return extents;
}

// JSON has no strings of several lines, so a list of lines stands for one.
std::string source_of(const Value& value) {
  std::string source;
  for (const Value& line : items_of(value)) source.append(line.as_string()).push_back('\n');
  return source;
}

KernelArg read_argument(const Section& argument, const BufferLookup& lookup) {
  argument.allow_only(kArgumentKinds);
  if (argument.value().as_object().size() != 1) {
    argument.fail(argument.value(),
                  R"(it needs exactly one field, as in {"in": "x"} or {"int32": 4})");
  }
  const auto& [kind, value] = argument.value().as_object().front();
  if (kind != "in" && kind != "out" && kind != "inout") {
    return ScalarArg{parse_dtype(kind), argument.read(kind, value, number_of)};
  }
  argument.read(kind, value, &Value::as_string);
  if (kind == "out") return BufferArg{lookup(value, "writes"), BufferArg::Use::kOut};
  return BufferArg{lookup(value, "reads"),
                   kind == "in" ? BufferArg::Use::kIn : BufferArg::Use::kInOut};
}

}  // namespace

KernelSpec read_kernel(const Section& task, const BufferLookup& lookup) {
  task.allow_only(kFields);
  KernelSpec spec{.source = task.get("source", source_of).value_or(""),
                  .entry = task.get("entry", &Value::as_string).value_or(""),
                  .shared_bytes = task.get("shared_bytes", &Value::as_integer).value_or(0)};
  if (const std::optional<std::string> module = task.get("module", &Value::as_string)) {
    spec.module = task.origin().directory / *module;
  }
  spec.grid = task.get("grid", extents_of).value_or(spec.grid);
  spec.block = task.get("block", extents_of).value_or(spec.block);
  for (const Value& argument : task.items("args", kMaxOutputs)) {
    const std::string subject =
        fmt::format("{}: argument {}", task.subject(), spec.args.size() + 1);
    spec.args.push_back(read_argument({task.origin(), argument, subject}, lookup));
  }
  return spec;
}

}  // namespace launcher::format
