#include "program/contents.hpp"

#include <algorithm>
#include <cstring>

#include "device/host_memory.hpp"

namespace launcher::program {
namespace {

constexpr std::size_t kFewBuffers = 16;

struct Load {
  BufferId buffer;
  const Contents* contents;
};

Instance::Held stamp(const Contents& contents) {
  if (const auto* fill = std::get_if<Fill>(&contents)) return *fill;
  if (const auto* random = std::get_if<Random>(&contents)) return *random;
  return std::weak_ptr<const void>(std::get<Array>(contents).storage());
}

Value number_of(const Fill& fill) {
  return std::visit([](auto number) { return Value(number); }, fill.value);
}

bool holds(const Instance::Held& held, const Contents& contents) {
  if (const auto* fill = std::get_if<Fill>(&held)) {
    const auto* wanted = std::get_if<Fill>(&contents);
    return wanted != nullptr && number_of(*wanted) == number_of(*fill);
  }
  if (const auto* random = std::get_if<Random>(&held)) {
    const auto* wanted = std::get_if<Random>(&contents);
    return wanted != nullptr && wanted->seed == random->seed &&
           Value(wanted->scale) == Value(random->scale);
  }
  const auto* bytes = std::get_if<std::weak_ptr<const void>>(&held);
  const auto* wanted = std::get_if<Array>(&contents);
  return bytes != nullptr && wanted != nullptr && same_owner(*bytes, wanted->storage()) &&
         bytes->lock() == wanted->storage();
}

std::vector<Load> find_stale(const Program::Impl& program, const Form& form,
                             const Instance& instance, const Inputs& inputs,
                             const std::vector<Contents>& given) {
  const graph::Structure& structure = form.structure();
  std::vector<Load> stale;
  if (inputs.empty() && same_owner(instance.holds_all_of, program.contents)) {
    for (const BufferId id : form.overwritten()) {
      stale.push_back({id, &(*program.contents)[index_of(id)]});
    }
    return stale;
  }
  std::vector<const Contents*> wanted(structure.buffers.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) wanted[index_of(inputs[i].first)] = &given[i];
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const graph::Buffer& buffer = structure.buffers[i];
    if (buffer.storage != graph::Storage::kDeclared) continue;
    const Contents* contents = wanted[i] != nullptr ? wanted[i] : &(*program.contents)[i];
    if (buffer.written || !holds(instance.held[i], *contents))
      stale.push_back({buffer.root, contents});
  }
  return stale;
}

runtime::Async load(runtime::Services& services, const graph::Buffer& buffer,
                    const Contents& contents, void* address, Stream stream) {
  const auto* array = std::get_if<Array>(&contents);
  if (buffer.memory != Memory::kDevice) {
    co_await services.workers.yield_to(runtime::Pool::kChores);
    if (array != nullptr) {
      std::memcpy(address, array->bytes().data(), buffer.size_bytes);
    } else {
      services.generators.write(contents, buffer.type, address);
    }
    co_await services.workers.become_worker();
  } else if (array != nullptr) {
    co_await services.transfers.upload(address, array->bytes().data(), buffer.size_bytes, stream);
  } else {
    services.generators.enqueue(contents, buffer.type, address, stream);
  }
}

}  // namespace

bool is_nearly_set(const Program::Impl& program, const Form& form, const Instance& instance,
                   const Inputs& inputs) {
  const std::size_t count = same_owner(instance.holds_all_of, program.contents) && inputs.empty()
                                ? form.overwritten().size()
                                : instance.held.size();
  return count <= kFewBuffers;
}

runtime::Async set_contents(runtime::Services& services, const Program::Impl& program,
                            const Form& form, Instance& instance, const Inputs& inputs,
                            Stream stream) {
  std::vector<Contents> given;
  given.reserve(inputs.size());
  for (const auto& input : inputs) given.emplace_back(input.second);
  const std::vector<Load> stale = find_stale(program, form, instance, inputs, given);
  if (!stale.empty()) {
    instance.holds_all_of.reset();
    for (const Load& item : stale) {
      instance.held[index_of(item.buffer)] = {};
      const graph::Buffer& buffer = form.structure().buffer(item.buffer);
      if (buffer.size_bytes == 0) continue;
      co_await load(services, buffer, *item.contents, instance.address(item.buffer), stream);
    }
    co_await services.drain(stream);
    for (const Load& item : stale) instance.held[index_of(item.buffer)] = stamp(*item.contents);
  }
  if (inputs.empty()) {
    instance.holds_all_of = program.contents;
  } else {
    instance.holds_all_of.reset();
  }
}

bool has_external_output(const graph::Structure& structure) {
  return std::ranges::any_of(structure.outputs, [&](const graph::Output& output) {
    return structure.root(output.buffer).storage == graph::Storage::kExternal;
  });
}

runtime::Async read_outputs(runtime::Services& services, const Form& form, const Instance& instance,
                            Stream stream, std::vector<NamedArray>& outputs) {
  const graph::Structure& structure = form.structure();
  for (const graph::Output& output : structure.outputs) {
    const graph::Buffer& buffer = structure.buffer(output.buffer);
    std::shared_ptr<void> bytes = device::allocate_pageable(buffer.size_bytes);
    const void* from = instance.address(output.buffer);
    if (buffer.memory == Memory::kDevice) {
      co_await services.transfers.download(bytes.get(), from, buffer.size_bytes, stream);
    } else if (buffer.size_bytes != 0) {
      co_await services.workers.become_worker();
      std::memcpy(bytes.get(), from, buffer.size_bytes);
    }
    outputs.push_back({output.name, Array(buffer.type, std::move(bytes))});
  }
}

}  // namespace launcher::program
