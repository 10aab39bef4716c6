// Finds an array in a file of any kind.
#include <fmt/ranges.h>

#include <algorithm>

#include "format/array_source.hpp"
#include "launcher/text.hpp"
#include "ops/call.hpp"
#include "ops/input_file.hpp"

namespace launcher {
namespace {

using Source = ArrayFiles::Source;

constexpr std::size_t kMaxOpenFiles = 16;
constexpr std::size_t kMaxListedKeys = 5;
// In a safetensors file, the header starts here.
constexpr std::size_t kLengthBytes = 8;

template <typename Step>
auto reading(const std::filesystem::path& file, std::string_view key, const Step& step) {
  try {
    return step();
  } catch (const Error& error) {
    throw Error(error.code(),
                fmt::format("cannot read {}{}: {}", key.empty() ? "" : quote(key) + " of ",
                            quote(file.string()), error.what()));
  }
}

std::shared_ptr<Source> open_source(const std::filesystem::path& file, std::ifstream input) {
  std::string start(kLengthBytes + 1, '\0');
  start.resize(format::reader_of(input)(std::as_writable_bytes(std::span(start))));
  if (start.empty()) ops::refuse("it is empty");
  if (start.starts_with(format::kNpyMagic)) return format::open_npy(std::move(input));
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return format::open_npz(file);
  if (start.size() > kLengthBytes && start.back() == '{') {
    return format::open_safetensors(std::move(input));
  }
  if (start.starts_with("version h")) {
    ops::refuse(R"(it is a Git LFS pointer, not the file itself; run "git lfs pull")");
  }
  ops::refuse(
      "it is not a .npy, .npz or safetensors file; convert CSV and the like with numpy.save");
}

bool is_npy(const Source& source) { return source.keys().size() == 1 && source.keys()[0].empty(); }

std::string some_keys(const std::vector<std::string>& keys) {
  std::vector<std::string> shown(std::min(keys.size(), kMaxListedKeys));
  std::ranges::transform(std::span(keys).first(shown.size()), shown.begin(), quote);
  return fmt::format(
      "{}{}", fmt::join(shown, ", "),
      keys.size() > shown.size() ? fmt::format(" and {} more", keys.size() - shown.size()) : "");
}

// A model's keys often differ from the one that was meant only by a prefix, such as "model.".
std::string hint_for(const std::string& key, const std::vector<std::string>& keys) {
  const auto prefixed = std::ranges::find_if(keys, [&](const std::string& other) {
    return other.ends_with('.' + key) || key.ends_with('.' + other) || key == other + ".npy";
  });
  if (prefixed != keys.end()) return fmt::format(" (did you mean {}?)", quote(*prefixed));
  const std::string nearest =
      suggestion(key, std::vector<std::string_view>(keys.begin(), keys.end()));
  return nearest.empty() ? "; it has " + some_keys(keys) : nearest;
}

std::size_t find_key(const Source& source, const ArrayFiles::Entry& entry) {
  const std::vector<std::string>& keys = source.keys();
  if (keys.empty()) ops::refuse("it holds no arrays; save PyTorch's tensors as safetensors");
  if (!entry.key && keys.size() == 1) return 0;
  if (is_npy(source)) ops::refuse(R"(it is a .npy file, which has no "key")");
  const std::string& key = entry.key ? *entry.key : entry.usual_key;
  const auto found = std::ranges::lower_bound(keys, key);
  if (found != keys.end() && *found == key) return static_cast<std::size_t>(found - keys.begin());
  if (!entry.key)
    ops::refuse(R"(it holds several arrays; give the "key" of one: {})", some_keys(keys));
  ops::refuse("it has no key {}{}", quote(key), hint_for(key, keys));
}

}  // namespace

Source& ArrayFiles::open(const std::filesystem::path& file) {
  for (const auto& [name, source] : recent_) {
    if (name == file) return *source;
  }
  std::ifstream input = ops::open_input(file);
  auto source = reading(file, {}, [&] { return open_source(file, std::move(input)); });
  if (recent_.size() == kMaxOpenFiles) recent_.erase(recent_.begin());
  return *recent_.emplace_back(file, std::move(source)).second;
}

TensorType ArrayFiles::stored_type(const Entry& entry) {
  Source& source = open(entry.file);
  const std::size_t key = reading(entry.file, {}, [&] { return find_key(source, entry); });
  return reading(entry.file, source.keys()[key], [&] { return source.describe(key).type; });
}

Array ArrayFiles::read(const Entry& entry) {
  Source& source = open(entry.file);
  const std::size_t key = reading(entry.file, {}, [&] { return find_key(source, entry); });
  return reading(entry.file, source.keys()[key], [&] {
    const format::StoredArray stored = source.describe(key);
    if (stored.is_uint64 && !entry.dtype) {
      ops::refuse(R"(its type uint64 is not supported; declare a "dtype" to convert it to)");
    }
    const bool as_bytes = is_npy(source) && stored.type.dtype == DType::kBool;
    return format::convert_array(
        format::read_elements(source, key, stored),
        entry.dtype.value_or(as_bytes ? DType::kUInt8 : stored.type.dtype));
  });
}

Array load_npy(const std::filesystem::path& file) { return ArrayFiles().read({file}); }

Array read_input(const std::string& name, const TensorType& type, const std::filesystem::path& file,
                 const std::optional<std::string>& key) {
  try {
    ArrayFiles files;
    const ArrayFiles::Entry entry{file, key, type.dtype, name};
    const TensorType stored = files.stored_type(entry);
    if (stored.shape == type.shape) return files.read(entry);
    ops::refuse("it is {}, but {} holds {}", to_string(type), quote(file.string()),
                to_string(stored));
  } catch (const Error& error) {
    throw Error(error.code() == ErrorCode::kInvalidDag ? ErrorCode::kInvalidArgument : error.code(),
                fmt::format("input {}: {}", quote(name), error.what()));
  }
}

}  // namespace launcher
