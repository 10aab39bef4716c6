#include "ipc/service/late_files.hpp"

#include <fmt/core.h>

#include <set>
#include <system_error>

#include "ipc/service/work.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

[[noreturn]] void refuse(const LateBuffer& buffer, std::string_view problem) {
  throw Error(ErrorCode::kInvalidDag,
              fmt::format(R"({}: buffer {}: {}; declare the "shape" and "dtype" that the jobs in )"
                          R"("after" leave there)",
                          printable(buffer.origin.source), quote(buffer.name), problem));
}

Value::Object& members_of(Value& value) { return std::get<Value::Object>(value.data()); }

}  // namespace

std::vector<LateBuffer> put_off_files(std::shared_ptr<const Value>& document,
                                      const DagOrigin& origin, const PendingFiles& pending) {
  std::vector<LateBuffer> late;
  const Value* buffers = member_of(*document, "buffers");
  if (buffers == nullptr || !buffers->is<Value::Object>()) return late;
  std::set<std::string> typed;
  for (const auto& [name, buffer] : buffers->as_object()) {
    const Value* file = member_of(buffer, "file");
    if (file == nullptr || !file->is<std::string>()) continue;
    const std::filesystem::path path = origin.directory / file->as_string();
    if (!pending.contains(path)) continue;
    late.push_back({name, buffer, origin, path});
    std::error_code ignored;
    const bool exists = std::filesystem::exists(path, ignored);
    if (member_of(buffer, "shape") == nullptr) {
      if (!exists) refuse(late.back(), quote(file->as_string()) + " does not exist yet");
    } else if (!exists || member_of(buffer, "dtype") != nullptr) {
      typed.insert(name);
    }
  }
  if (typed.empty()) return late;

  const auto edited = std::make_shared<Value>(*document);
  for (auto& [field, value] : members_of(*edited)) {
    if (field != "buffers") continue;
    for (auto& [name, buffer] : members_of(value)) {
      if (!typed.contains(name)) continue;
      std::erase_if(members_of(buffer), [](const auto& member) {
        return member.first == "file" || member.first == "key";
      });
    }
  }
  document = edited;
  return late;
}

void read_late_files(Work& work, const Holdings& holdings) {
  const Prepared& prepared = *work.prepared;
  prepared.files.require_unchanged();
  std::set<BufferId> given;
  for (const auto& input : work.options.inputs) given.insert(input.first);
  for (const LateBuffer& buffer : prepared.late_buffers) {
    const BufferId id = *prepared.graph.find_buffer(buffer.name);
    if (given.contains(id)) continue;
    work.memory.push_back(holdings.service().store().charge(
        holdings.account(), file_bytes(buffer.declaration, buffer.origin)));
    const BufferSpec spec = read_buffer(buffer.origin, buffer.name, buffer.declaration);
    if (spec.type != prepared.graph.type(id)) {
      refuse(buffer, fmt::format("it was planned as {}, but its file now holds {}",
                                 to_string(prepared.graph.type(id)), to_string(spec.type)));
    }
    work.options.inputs.emplace_back(id, std::get<Array>(spec.contents));
  }
}

}  // namespace launcher::ipc
