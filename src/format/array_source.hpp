#pragma once

// The kinds of file that hold arrays. Each throws kInvalidDag with the cause alone.

#include <fstream>
#include <functional>

#include "format/npy_header.hpp"
#include "launcher/format.hpp"

namespace launcher {

class ArrayFiles::Source {
 public:
  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  /// Ascending. A .npy file has one, which is empty.
  [[nodiscard]] virtual const std::vector<std::string>& keys() const = 0;
  // These two take a position among the keys.

  /// It has checked that the file holds that many elements.
  virtual format::StoredArray describe(std::size_t key) = 0;
  /// The elements as they are stored.
  virtual void read(std::size_t key, std::span<std::byte> bytes) = 0;
};

namespace format {

std::shared_ptr<ArrayFiles::Source> open_npy(std::ifstream input);
std::shared_ptr<ArrayFiles::Source> open_npz(const std::filesystem::path& file);
std::shared_ptr<ArrayFiles::Source> open_safetensors(std::ifstream input);

/// Fills as much as there is, and says how much that was.
using ReadBytes = std::function<std::size_t(std::span<std::byte>)>;
ReadBytes reader_of(std::istream& input);
std::size_t size_of_file(std::istream& input);
void read_exactly(const ReadBytes& read, std::span<std::byte> bytes);

/// Reads all that comes before the elements of a .npy file of `size_bytes`.
StoredArray read_npy_header(const ReadBytes& read, std::size_t size_bytes);

/// The array in the machine's byte order, row by row.
Array read_elements(ArrayFiles::Source& source, std::size_t key, const StoredArray& stored);
/// Refuses a value that would change, unless both types are floating-point.
Array convert_array(const Array& array, DType dtype);

}  // namespace format
}  // namespace launcher
