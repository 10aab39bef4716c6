#include <cstring>

#include "format/array_source.hpp"
#include "ops/call.hpp"

namespace launcher::format {
namespace {

constexpr std::size_t kMaxHeaderBytes = 1U << 20U;

class NpyFile final : public ArrayFiles::Source {
 public:
  explicit NpyFile(std::ifstream input)
      : input_(std::move(input)),
        stored_(read_npy_header(reader_of(input_), size_of_file(input_))),
        start_(input_.tellg()) {}

  [[nodiscard]] const std::vector<std::string>& keys() const override { return keys_; }
  StoredArray describe(std::size_t /*key*/) override { return stored_; }
  void read(std::size_t /*key*/, std::span<std::byte> bytes) override {
    read_exactly(reader_of(input_.seekg(start_)), bytes);
  }

 private:
  std::ifstream input_;
  StoredArray stored_;
  std::streampos start_;
  std::vector<std::string> keys_{""};
};

}  // namespace

ReadBytes reader_of(std::istream& input) {
  return [&input](std::span<std::byte> bytes) {
    input.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
    return static_cast<std::size_t>(input.gcount());
  };
}

std::size_t size_of_file(std::istream& input) {
  input.clear();
  const std::streampos end = input.seekg(0, std::ios::end).tellg();
  input.seekg(0);
  return static_cast<std::size_t>(end);
}

void read_exactly(const ReadBytes& read, std::span<std::byte> bytes) {
  const std::size_t count = read(bytes);
  if (count != bytes.size())
    ops::refuse("reading failed after {} of {} bytes", count, bytes.size());
}

StoredArray read_npy_header(const ReadBytes& read, std::size_t size_bytes) {
  const auto take = [&](std::size_t count) {
    if (count > size_bytes) ops::refuse("it is cut short within its header");
    size_bytes -= count;
    std::string text(count, '\0');
    read_exactly(read, std::as_writable_bytes(std::span(text)));
    return text;
  };
  if (size_bytes < kNpyMagic.size() || take(kNpyMagic.size()) != kNpyMagic) {
    ops::refuse("it is not a .npy file");
  }
  const int version = static_cast<unsigned char>(take(2).front());
  if (version < 1 || version > 3) ops::refuse("it is of .npy version {}, not 1 to 3", version);

  const std::string length = take(version == 1 ? 2 : 4);
  std::uint32_t header_bytes = 0;
  std::memcpy(&header_bytes, length.data(), length.size());
  if (header_bytes > kMaxHeaderBytes) ops::refuse("its header is damaged");
  StoredArray stored = parse_npy_header(take(header_bytes));
  if (size_bytes < stored.type.size_bytes()) {
    ops::refuse("it is cut short: {} needs {} bytes, and it has {}", to_string(stored.type),
                stored.type.size_bytes(), size_bytes);
  }
  return stored;
}

std::shared_ptr<ArrayFiles::Source> open_npy(std::ifstream input) {
  return std::make_shared<NpyFile>(std::move(input));
}

}  // namespace launcher::format
