// A safetensors file is the length of a JSON header in 8 bytes, the header, and the tensors' bytes.
#include <algorithm>
#include <array>

#include "format/array_source.hpp"
#include "launcher/text.hpp"
#include "ops/call.hpp"

namespace launcher::format {
namespace {

// Enough for some 100,000 tensors.
constexpr std::size_t kMaxHeaderBytes = std::size_t{16} << 20U;
constexpr std::size_t kMaxHeaderParts = std::size_t{1} << 21U;

using TypeCode = std::pair<std::string_view, DType>;
constexpr auto kTypeCodes = std::to_array<TypeCode>({{"F32", DType::kFloat32},
                                                     {"F64", DType::kFloat64},
                                                     {"F16", DType::kFloat16},
                                                     {"BF16", DType::kBFloat16},
                                                     {"I8", DType::kInt8},
                                                     {"I16", DType::kInt16},
                                                     {"I32", DType::kInt32},
                                                     {"I64", DType::kInt64},
                                                     {"U8", DType::kUInt8},
                                                     {"U16", DType::kUInt16},
                                                     {"U32", DType::kUInt32},
                                                     {"U64", DType::kInt64},
                                                     {"BOOL", DType::kBool}});

struct Tensor {
  std::string key;
  std::string code;
  Shape shape;
  /// From the end of the header.
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

Tensor tensor_of(const std::string& key, const Value& entry) {
  const auto member = [&](std::string_view name) -> const Value& {
    const Value* found = find(entry.as_object(), name);
    if (found == nullptr) ops::refuse("it has no \"{}\"", name);
    return *found;
  };
  try {
    Tensor tensor{key, member("dtype").as_string()};
    for (const Value& extent : member("shape").as_list())
      tensor.shape.push_back(extent.as_integer());
    const Value::List& offsets = member("data_offsets").as_list();
    if (offsets.size() != 2) ops::refuse("it needs 2 offsets, not {}", offsets.size());
    tensor.begin = offsets[0].as_integer();
    tensor.end = offsets[1].as_integer();
    if (tensor.begin < 0 || tensor.end < tensor.begin) {
      ops::refuse("{} to {} is not a range", tensor.begin, tensor.end);
    }
    return tensor;
  } catch (const Error& error) {
    ops::refuse("its header is damaged at {}: {}", quote(key), error.what());
  }
}

void require_apart(std::vector<Tensor>& tensors, std::size_t data_bytes) {
  std::ranges::sort(tensors, {}, &Tensor::begin);
  const Tensor* last = nullptr;
  for (const Tensor& tensor : tensors) {
    if (std::cmp_greater(tensor.end, data_bytes)) {
      ops::refuse("it is cut short: {} ends at byte {} of its data, which has {}",
                  quote(tensor.key), tensor.end, data_bytes);
    }
    if (tensor.begin == tensor.end) continue;
    if (last != nullptr && tensor.begin < last->end) {
      ops::refuse("its tensors {} and {} overlap", quote(last->key), quote(tensor.key));
    }
    last = &tensor;
  }
}

class SafetensorsFile final : public ArrayFiles::Source {
 public:
  explicit SafetensorsFile(std::ifstream input) : input_(std::move(input)) {
    const std::size_t file_bytes = size_of_file(input_);
    std::uint64_t header_bytes = 0;
    read_exactly(reader_of(input_), std::as_writable_bytes(std::span(&header_bytes, 1)));
    if (header_bytes > kMaxHeaderBytes) {
      ops::refuse("its header claims {} bytes, and the limit is {}", header_bytes,
                  format_bytes(kMaxHeaderBytes));
    }
    start_ = sizeof(header_bytes) + header_bytes;
    if (start_ > file_bytes) ops::refuse("it is cut short within its header");
    std::string text(header_bytes, '\0');
    read_exactly(reader_of(input_), std::as_writable_bytes(std::span(text)));
    const Value header = parse_json(text, "its header", [](std::span<const OpenValue> open) {
      if (open.front().parts > kMaxHeaderParts) ops::refuse("it has too many values");
    });
    for (const auto& [key, entry] : header.as_object()) {
      if (key != "__metadata__") tensors_.push_back(tensor_of(key, entry));
    }
    require_apart(tensors_, file_bytes - start_);
    std::ranges::sort(tensors_, {}, &Tensor::key);
    for (const Tensor& tensor : tensors_) keys_.push_back(tensor.key);
  }

  [[nodiscard]] const std::vector<std::string>& keys() const override { return keys_; }

  StoredArray describe(std::size_t key) override {
    const Tensor& tensor = tensors_[key];
    const auto* found = std::ranges::find(kTypeCodes, tensor.code, &TypeCode::first);
    if (found == kTypeCodes.end()) ops::refuse("its type {} is not supported", quote(tensor.code));
    StoredArray stored{.type = {tensor.shape, found->second}, .is_uint64 = tensor.code == "U64"};
    if (std::cmp_not_equal(stored.type.size_bytes(), tensor.end - tensor.begin)) {
      ops::refuse("{} needs {} bytes, but its header gives it {}", to_string(stored.type),
                  stored.type.size_bytes(), tensor.end - tensor.begin);
    }
    return stored;
  }

  void read(std::size_t key, std::span<std::byte> bytes) override {
    input_.seekg(static_cast<std::streamoff>(start_) + tensors_[key].begin);
    read_exactly(reader_of(input_), bytes);
  }

 private:
  std::ifstream input_;
  std::size_t start_ = 0;
  std::vector<Tensor> tensors_;
  std::vector<std::string> keys_;
};

}  // namespace

std::shared_ptr<ArrayFiles::Source> open_safetensors(std::ifstream input) {
  return std::make_shared<SafetensorsFile>(std::move(input));
}

}  // namespace launcher::format
