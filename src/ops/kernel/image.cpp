#include "ops/kernel/image.hpp"

#include <elf.h>

#include <cstdint>
#include <cstring>

#include "launcher/text.hpp"
#include "ops/call.hpp"

namespace launcher::ops {
namespace {

constexpr std::string_view kElfMagic = ELFMAG;
constexpr std::string_view kFatbinMagic = "\x50\xED\x55\xBA";

struct FatbinHeader {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_bytes;
  std::uint64_t body_bytes;
};

class Image {
 public:
  Image(std::string_view bytes, std::string_view name) : bytes_(bytes), name_(name) {}

  void require(std::uint64_t offset, std::uint64_t size) const {
    if (offset > bytes_.size() || size > bytes_.size() - offset) {
      refuse("the module {} is cut short or damaged", quote(name_));
    }
  }

  template <typename T>
  [[nodiscard]] T read(std::uint64_t offset) const {
    require(offset, sizeof(T));
    T value;
    std::memcpy(&value, bytes_.data() + offset, sizeof(T));
    return value;
  }

 private:
  std::string_view bytes_;
  std::string_view name_;
};

void check_cubin(const Image& image) {
  const auto header = image.read<Elf64_Ehdr>(0);
  image.require(header.e_phoff, std::uint64_t{header.e_phnum} * header.e_phentsize);
  for (std::uint64_t i = 0; i < header.e_shnum; ++i) {
    const auto section = image.read<Elf64_Shdr>(header.e_shoff + i * header.e_shentsize);
    // NVIDIA's own types include shared and global memory, which have a size but no bytes.
    const bool has_bytes = section.sh_type != SHT_NOBITS && section.sh_type < SHT_LOPROC;
    if (has_bytes) image.require(section.sh_offset, section.sh_size);
  }
}

}  // namespace

void check_ptx(std::string_view text, std::string_view name) {
  if (text.starts_with(kElfMagic) || text.starts_with(kFatbinMagic) ||
      text.find(".version") == std::string_view::npos) {
    refuse("the module {} is not PTX", quote(name));
  }
}

void check_binary(std::string_view bytes, std::string_view name) {
  const Image image(bytes, name);
  if (bytes.starts_with(kFatbinMagic)) {
    const auto header = image.read<FatbinHeader>(0);
    image.require(header.header_bytes, header.body_bytes);
  } else if (bytes.starts_with(kElfMagic) && image.read<Elf64_Ehdr>(0).e_machine == EM_CUDA) {
    check_cubin(image);
  } else {
    refuse("the module {} is neither a cubin nor a fatbin", quote(name));
  }
}

}  // namespace launcher::ops
