#pragma once

#include <string>
#include <string_view>

#include "launcher/array.hpp"

namespace launcher::format {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// How a file holds an array.
struct StoredArray {
  TensorType type;
  bool big_endian = false;
  bool fortran_order = false;
  /// It is read as int64, if its values allow.
  bool is_uint64 = false;
};

/// Throws kInvalidDag with the cause alone.
StoredArray parse_npy_header(std::string_view dictionary);

/// All that comes before the elements of a little-endian, row-major array that is not bfloat16.
std::string npy_preamble(const TensorType& type);

}  // namespace launcher::format
