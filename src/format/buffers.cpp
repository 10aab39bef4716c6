#include <algorithm>
#include <array>

#include "format/buffers.hpp"
#include "format/section.hpp"
#include "graph/numbers.hpp"
#include "launcher/text.hpp"

namespace launcher::format {
namespace {

constexpr DType kDefaultDType = DType::kFloat32;
constexpr auto kFields = std::to_array<std::string_view>(
    {"shape", "dtype", "memory", "file", "key", "data", "fill", "random", "scale", "external"});

Shape shape_of(const Value& value) {
  Shape shape;
  for (const Value& extent : items_of(value)) shape.push_back(extent.as_integer());
  return shape;
}

DType dtype_of(const Value& value) { return parse_dtype(value.as_string()); }

Memory memory_of(const Value& value) {
  const std::string& name = value.as_string();
  if (name == "device") return Memory::kDevice;
  if (name == "host") return Memory::kHost;
  if (name == "pinned") return Memory::kPinned;
  ops::refuse(R"(expected "device", "host" or "pinned", found {})", quote(name));
}

std::uint64_t seed_of(const Value& value) {
  const std::int64_t seed = value.as_integer();
  if (seed < 0) ops::refuse("a seed cannot be negative");
  return static_cast<std::uint64_t>(seed);
}

void require_one_source(const Section& buffer, bool external) {
  std::string_view first = external ? "external" : "";
  for (const std::string_view source : {"file", "data", "fill", "random"}) {
    const Value* given = buffer.find(source);
    if (given == nullptr) continue;
    if (!first.empty()) {
      buffer.fail(*given, fmt::format(R"(it cannot have both "{}" and "{}")", first, source));
    }
    first = source;
  }
  if (const Value* scale = buffer.find("scale"); scale != nullptr && first != "random") {
    buffer.fail(*scale, R"("scale" goes only with "random")");
  }
  if (const Value* key = buffer.find("key"); key != nullptr && first != "file") {
    buffer.fail(*key, R"("key" goes only with "file")");
  }
}

// The shape of nested lists, going by the first item of each.
Shape nesting_of(const Value& data) {
  Shape shape;
  for (const Value* level = &data; level->is<Value::List>(); level = level->as_list().data()) {
    shape.push_back(std::ssize(level->as_list()));
    if (shape.back() == 0) break;
  }
  return shape;
}

bool starts_with_bool(const Value* data) {
  while (data != nullptr && data->is<Value::List>()) {
    data = data->as_list().empty() ? nullptr : &data->as_list().front();
  }
  return data != nullptr && data->is<bool>();
}

// `dtype` is the declared one, if any.
ops::Number number_for(std::optional<DType> dtype, const Value& value) {
  if (value.is<bool>() && dtype == DType::kBool) return std::int64_t{value.as_bool() ? 1 : 0};
  const ops::Number number = number_of(value);
  graph::require_storable(dtype.value_or(kDefaultDType), number);
  if (!dtype) graph::require_whole_in_float32(number);
  return number;
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than kMaxDimensions.
void flatten(const Section& buffer, const Value& data, std::span<const std::int64_t> shape,
             std::optional<DType> declared, std::vector<std::byte>& bytes) {
  const bool is_list = data.is<Value::List>();
  if (shape.empty() ? is_list : !is_list || std::ssize(data.as_list()) != shape.front()) {
    buffer.fail(
        data, fmt::format(
                  "\"data\" is ragged: expected {}, found {}",
                  shape.empty() ? "a number" : fmt::format("a list of {}", shape[0]),
                  is_list ? fmt::format("a list of {}", data.as_list().size()) : "a single value"));
  }
  if (is_list) {
    for (const Value& item : data.as_list())
      flatten(buffer, item, shape.subspan(1), declared, bytes);
    return;
  }
  const DType dtype = declared.value_or(kDefaultDType);
  const std::uint64_t element = buffer.read("data", data, [&](const Value& value) {
    return ops::bytes_of(dtype, number_for(declared, value));
  });
  const auto* first = reinterpret_cast<const std::byte*>(&element);
  bytes.insert(bytes.end(), first, first + size_of(dtype));
}

Array read_data(const Section& buffer, const Value& data, const std::optional<Shape>& declared,
                std::optional<DType> dtype) {
  TensorType type{nesting_of(data), dtype.value_or(kDefaultDType)};
  const std::size_t count =
      buffer.read("data", data, [&](const Value&) { return type.elements(); });
  const auto bytes = std::make_shared<std::vector<std::byte>>();
  flatten(buffer, data, type.shape, dtype, *bytes);
  // Lists cannot show the dimensions that follow an empty one.
  if (count == 0 && declared && declared->size() > type.shape.size() &&
      std::equal(type.shape.begin(), type.shape.end(), declared->begin())) {
    type.shape = *declared;
  }
  return buffer.read("data", data, [&](const Value&) {
    return Array(type, std::shared_ptr<const void>(bytes, bytes->data()));
  });
}

Array read_file(const Section& buffer, const Value& file, const std::optional<Shape>& shape,
                std::optional<DType> dtype, ArrayFiles& files) {
  const ArrayFiles::Entry entry{
      buffer.origin().directory / buffer.read("file", file, &Value::as_string),
      buffer.get("key", &Value::as_string), dtype};
  TensorType stored;
  try {
    stored = files.stored_type(entry);
    if (!shape || shape == stored.shape) return files.read(entry);
  } catch (const Error& error) {
    fail(buffer.origin(), file, buffer.subject() + ": " + error.what(), error.code());
  }
  buffer.fail(
      buffer.value(),
      fmt::format("it is declared as {}, but its file holds {}",
                  to_string(TensorType{shape.value_or(Shape{}), dtype.value_or(stored.dtype)}),
                  to_string(stored)));
}

}  // namespace

BufferSpec read_spec(const DagOrigin& origin, const std::string& name, const Value& value,
                     ArrayFiles& files) {
  const Section buffer(origin, value, "buffer " + quote(name));
  if (name.empty()) buffer.fail(value, "a name cannot be empty");
  buffer.allow_only(kFields);
  const bool external = buffer.get("external", &Value::as_bool).value_or(false);
  require_one_source(buffer, external);
  const std::optional<Shape> shape = buffer.get("shape", shape_of);
  std::optional<DType> dtype = buffer.get("dtype", dtype_of);
  if (!dtype && (starts_with_bool(buffer.find("data")) || starts_with_bool(buffer.find("fill")))) {
    dtype = DType::kBool;
  }
  BufferSpec spec{.name = name,
                  .memory = buffer.get("memory", memory_of).value_or(Memory::kDevice)};

  const Value* file = buffer.find("file");
  const Value* data = buffer.find("data");
  if (file != nullptr || data != nullptr) {
    Array array = file != nullptr ? read_file(buffer, *file, shape, dtype, files)
                                  : read_data(buffer, *data, shape, dtype);
    spec.type = {shape.value_or(array.type().shape), dtype.value_or(array.type().dtype)};
    if (spec.type != array.type()) {
      buffer.fail(value, fmt::format("it is declared as {}, but its data holds {}",
                                     to_string(spec.type), to_string(array.type())));
    }
    spec.contents = std::move(array);
    return spec;
  }

  if (!shape && external) buffer.fail(value, R"(it needs a "shape")");
  if (!shape) buffer.fail(value, R"(it needs a "shape", a "file" or "data")");
  spec.type = {*shape, dtype.value_or(kDefaultDType)};
  if (external) {
    spec.contents = External{};
  } else if (const std::optional<std::uint64_t> seed = buffer.get("random", seed_of)) {
    spec.contents = Random{*seed, buffer.get("scale", &Value::as_number).value_or(1)};
  } else if (const Value* fill = buffer.find("fill")) {
    spec.contents = Fill{
        buffer.read("fill", *fill, [&](const Value& given) { return number_for(dtype, given); })};
  }
  return spec;
}

}  // namespace launcher::format

launcher::BufferSpec launcher::read_buffer(const DagOrigin& origin, const std::string& name,
                                           const Value& value) {
  ArrayFiles files;
  return format::read_spec(origin, name, value, files);
}
