#include <algorithm>
#include <cstring>

#include "format/npy_header.hpp"
#include "kernels/dispatch.hpp"
#include "launcher/format.hpp"
#include "launcher/text.hpp"
#include "ops/call.hpp"
#include "ops/input_file.hpp"

namespace launcher {
namespace {

using format::kNpyMagic;
using format::NpyHeader;

constexpr std::size_t kMaxHeaderBytes = 1U << 20U;

std::string read_up_to(std::istream& input, std::size_t size) {
  std::string bytes(size, '\0');
  input.read(bytes.data(), static_cast<std::streamsize>(size));
  bytes.resize(static_cast<std::size_t>(input.gcount()));
  return bytes;
}

std::string read_header_part(std::istream& input, std::size_t size) {
  std::string bytes = read_up_to(input, size);
  if (bytes.size() < size) ops::refuse("it is cut short within its header");
  return bytes;
}

NpyHeader read_header(std::istream& input) {
  const std::string magic = read_up_to(input, kNpyMagic.size());
  if (magic.starts_with("PK")) ops::refuse("it is a zip archive, such as .npz, not a .npy file");
  if (magic != kNpyMagic) {
    ops::refuse("it is not a .npy file; convert safetensors, CSV and the like with numpy.save");
  }
  const int version = static_cast<unsigned char>(read_header_part(input, 2).front());
  if (version < 1 || version > 3) ops::refuse("it is of .npy version {}, not 1 to 3", version);

  const std::string length = read_header_part(input, version == 1 ? 2 : 4);
  std::uint32_t size = 0;
  std::memcpy(&size, length.data(), length.size());
  if (size > kMaxHeaderBytes) ops::refuse("its header is damaged");
  return format::parse_npy_header(read_header_part(input, size));
}

std::size_t bytes_left(std::istream& input) {
  const std::streampos here = input.tellg();
  const std::streampos end = input.seekg(0, std::ios::end).tellg();
  input.seekg(here);
  return static_cast<std::size_t>(end - here);
}

void swap_bytes(const TensorType& type, void* elements) {
  const std::size_t size = size_of(type.dtype);
  auto* const end = static_cast<std::byte*>(elements) + type.size_bytes();
  for (auto* at = static_cast<std::byte*>(elements); at != end; at += size) {
    std::reverse(at, at + size);
  }
}

template <typename T>
void from_column_major(const TensorType& type, const T* from, T* to) {
  const Shape& shape = type.shape;
  Shape strides(shape.size(), 1);
  for (std::size_t d = 1; d < shape.size(); ++d) strides[d] = strides[d - 1] * shape[d - 1];
  Shape index(shape.size(), 0);
  std::int64_t offset = 0;
  for (T* const end = to + type.elements(); to != end; ++to) {
    *to = from[offset];
    for (std::size_t d = shape.size(); d-- > 0;) {
      offset += strides[d];
      if (++index[d] < shape[d]) break;
      offset -= strides[d] * shape[d];
      index[d] = 0;
    }
  }
}

Array read_array(std::istream& input) {
  const NpyHeader header = read_header(input);
  const std::size_t size = header.type.size_bytes();
  if (const std::size_t held = bytes_left(input); held < size) {
    ops::refuse("it is cut short: {} needs {} bytes, and it has {}", to_string(header.type), size,
                held);
  }
  const std::shared_ptr<void> stored = allocate_host(size);
  if (!input.read(static_cast<char*>(stored.get()), static_cast<std::streamsize>(size))) {
    ops::refuse("reading failed after {} of {} bytes", input.gcount(), size);
  }
  if (header.big_endian) swap_bytes(header.type, stored.get());
  if (!header.fortran_order || header.type.shape.size() < 2) return {header.type, stored};

  const std::shared_ptr<void> reordered = allocate_host(size);
  kernels::with_size(header.type.dtype, [&]<typename T>(T) {
    from_column_major(header.type, static_cast<const T*>(stored.get()),
                      static_cast<T*>(reordered.get()));
  });
  return {header.type, reordered};
}

}  // namespace

Array load_npy(const std::filesystem::path& file) {
  std::ifstream input = ops::open_input(file);
  try {
    return read_array(input);
  } catch (const Error& error) {
    throw Error(error.code(),
                fmt::format("cannot read {}: {}", quote(file.string()), error.what()));
  }
}

}  // namespace launcher
