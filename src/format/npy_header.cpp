#include "format/npy_header.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "launcher/text.hpp"
#include "ops/call.hpp"

namespace launcher::format {
namespace {

using TypeCode = std::pair<std::string_view, DType>;
constexpr auto kTypeCodes = std::to_array<TypeCode>({{"f4", DType::kFloat32},
                                                     {"f8", DType::kFloat64},
                                                     {"f2", DType::kFloat16},
                                                     {"i4", DType::kInt32},
                                                     {"i8", DType::kInt64},
                                                     {"u1", DType::kUInt8},
                                                     {"b1", DType::kBool},
                                                     {"i1", DType::kInt8},
                                                     {"i2", DType::kInt16},
                                                     {"u2", DType::kUInt16},
                                                     {"u4", DType::kUInt32},
                                                     {"u8", DType::kInt64}});

[[noreturn]] void damaged() { ops::refuse("its header is damaged"); }

// Reads the few Python literals that a header has.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool take(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) damaged();
  }

  // Calls `item` for each item of a list, up to `close`. A comma may follow the last.
  template <typename Item>
  void each_until(std::string_view close, const Item& item) {
    while (!take(close)) {
      item();
      if (take(",")) continue;
      expect(close);
      return;
    }
  }

  std::string_view string() {
    const std::string_view mark = take("\"") ? "\"" : "'";
    if (mark == "'") expect(mark);
    const std::string_view text = rest_.substr(0, rest_.find(mark));
    rest_.remove_prefix(text.size());
    expect(mark);
    return text;
  }

  bool boolean() {
    if (take("True")) return true;
    expect("False");
    return false;
  }

  Shape tuple() {
    Shape shape;
    expect("(");
    each_until(")", [&] {
      const auto [end, failure] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), shape.emplace_back());
      if (failure != std::errc()) damaged();
      rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
      take("L");  // Python 2 wrote it.
    });
    return shape;
  }

 private:
  void skip_space() {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\n")));
  }

  std::string_view rest_;
};

DType dtype_of(std::string_view descr) {
  const std::string_view code =
      descr.substr(std::min(descr.size(), descr.find_first_not_of("<>|=")));
  if (code.starts_with('O')) ops::refuse("it holds pickled Python objects, not numbers");
  const auto* found = std::ranges::find(kTypeCodes, code, &TypeCode::first);
  if (found == kTypeCodes.end()) {
    ops::refuse(
        "its type {} is not supported; save it as float16, float32, float64, an integer type "
        "or bool",
        quote(descr));
  }
  return found->second;
}

}  // namespace

StoredArray parse_npy_header(std::string_view dictionary) {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
  Scanner scanner(dictionary);
  scanner.expect("{");
  scanner.each_until("}", [&] {
    const std::string_view key = scanner.string();
    scanner.expect(":");
    if (key == "descr") {
      if (scanner.take("[")) ops::refuse("it holds records; save each field as its own array");
      descr = scanner.string();
    } else if (key == "fortran_order") {
      fortran_order = scanner.boolean();
    } else if (key == "shape") {
      shape = scanner.tuple();
    } else {
      damaged();
    }
  });
  if (!descr || !fortran_order || !shape) damaged();
  return {
      {*shape, dtype_of(*descr)}, descr->starts_with('>'), *fortran_order, descr->ends_with("u8")};
}

std::string npy_preamble(const TensorType& type) {
  constexpr std::size_t kAlignment = 64;
  std::string dictionary =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  size_of(type.dtype) == 1 ? '|' : '<',
                  std::ranges::find(kTypeCodes, type.dtype, &TypeCode::second)->first,
                  fmt::join(type.shape, ", "), type.shape.size() == 1 ? "," : "");
  // The version and the length take two bytes each.
  const std::size_t unpadded = kNpyMagic.size() + 4 + dictionary.size() + 1;
  dictionary.append((kAlignment - unpadded % kAlignment) % kAlignment, ' ').push_back('\n');

  std::string preamble(kNpyMagic);
  preamble += {1, 0, static_cast<char>(dictionary.size() % 256),
               static_cast<char>(dictionary.size() / 256)};
  return preamble + dictionary;
}

}  // namespace launcher::format
