#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "launcher/array.hpp"
#include "launcher/graph.hpp"
#include "launcher/operation.hpp"
#include "launcher/value.hpp"

namespace launcher {

/// A list or an object, as far as it has been parsed.
struct OpenValue {
  /// Names that lead from this value through objects. Only their first 1,024 members are seen.
  using Path = std::initializer_list<std::string_view>;

  /// Its name in the object around it. Empty in a list, and at the top.
  std::string_view name;
  /// Its own items or members.
  std::size_t items = 0;
  /// The values and names within it, at any depth.
  std::size_t parts = 0;
  /// Those of its values, at any depth, that are neither lists nor numbers as "data" spells them.
  std::size_t non_numbers = 0;
  bool is_list = false;
  /// The parser is at its end.
  bool is_complete = false;
  /// The lengths so far of the nested lists at a path, going by the first item of each.
  std::function<std::optional<Shape>(Path)> nesting_at;
  /// The whole number at a path, or the short and complete list of them.
  std::function<std::optional<Shape>(Path)> integers_at;
};

/// About what each part of a document takes while it is read.
inline constexpr std::size_t kBytesPerJsonPart = 64;

/// Refuses a long text while it is parsed, by throwing an Error. It is given the lists and objects
/// that are open, the outermost first, after every few thousand parts and at the end of a long one.
using JsonGuard = std::function<void(std::span<const OpenValue>)>;

/// Parses JSON, and keeps each value's line. The text is UTF-8 unless it starts with the byte order
/// mark of UTF-16 or UTF-32. A repeated key is an error. Throws kInvalidDag, or the code that
/// `guard` threw, with a message that starts `source:line: `.
Value parse_json(std::string_view text, std::string_view source, const JsonGuard& guard = {});

/// The JsonGuard of a DAG document: throws kInvalidDag for a field that is past its limit, or is
/// long and cannot be right.
void guard_dag(std::span<const OpenValue> open);
/// The same for one member of "buffers", which is the first of `open`.
void guard_buffer(std::span<const OpenValue> open);
/// The same for nested lists of numbers, which must have the `declared` shape if there is one.
void guard_array(std::span<const OpenValue> open, const std::optional<Shape>& declared);

/// Where a DAG came from.
struct DagOrigin {
  /// Starts each message: `dag.json:14: ...`.
  std::string source = "dag";
  /// What the paths inside the DAG are relative to.
  std::filesystem::path directory = ".";
};

/// Is told of a file that a DAG reads, maybe more than once.
using FileObserver = std::function<void(const std::filesystem::path&)>;

/// Builds the graph that a DAG document describes, and reads the files that it names: arrays,
/// kernels and what those include. Throws kInvalidDag, with the place and the cause.
Graph read_dag(const Value& document, const DagOrigin& origin = {}, const Registry& registry = {},
               const FileObserver& on_file = {});

/// One member of a DAG document's "buffers", with its file read. Throws as read_dag() does.
BufferSpec read_buffer(const DagOrigin& origin, const std::string& name, const Value& value);

/// The text of a DAG file, which may be a pipe, as UTF-8. Throws kInvalidDag, with a message that
/// starts with `source`, if it cannot be read or is too long.
std::string read_dag_text(const std::filesystem::path& file, std::string_view source);
/// The same from an open descriptor, which it leaves open.
std::string read_dag_text(int descriptor, std::string_view source);

/// Reads, parses and builds a DAG file. Throws as read_dag() does.
Graph load_dag(const std::filesystem::path& file, const Registry& registry = {});

/// Throws kInvalidDag, with the file's name and the cause.
Array load_npy(const std::filesystem::path& file);

/// Reads arrays from .npy, .npz and safetensors files, which it tells apart by their contents. Of
/// a file with many it reads only the one named, and it keeps the last few files' lists of keys.
/// One thread at a time may use it. Each call throws kInvalidDag, with the file and the cause.
class ArrayFiles {
 public:
  /// Which array to read, and as what.
  struct Entry {
    std::filesystem::path file;
    /// It may be left out if the file holds one array, or one that is called `usual_key`.
    std::optional<std::string> key;
    /// Another type is converted to it if no value changes, or if both are floating-point.
    std::optional<DType> dtype;
    std::string usual_key;
  };

  /// The type in the file, which it finds without reading the elements.
  TensorType stored_type(const Entry& entry);
  Array read(const Entry& entry);

  class Source;

 private:
  Source& open(const std::filesystem::path& file);

  std::vector<std::pair<std::filesystem::path, std::shared_ptr<Source>>> recent_;
};

/// A run's contents for a buffer of `type`, from a file. Throws kInvalidArgument, naming the input.
Array read_input(const std::string& name, const TensorType& type, const std::filesystem::path& file,
                 const std::optional<std::string>& key = {});

/// For a file that is written on another process's behalf.
struct SaveOptions {
  /// The permissions to withhold from a new file, in place of this process's umask.
  std::optional<std::filesystem::perms> umask;
  /// Asked now and then while a pipe is full. If it returns true, the write fails.
  std::function<bool()> give_up;
};

/// Writes the file whole or not at all. Throws kIoError.
void save_npy(const std::filesystem::path& file, const Array& array,
              const SaveOptions& options = {});

/// The same for text, such as a trace. A link is followed. A pipe, a device or an open descriptor,
/// such as /dev/stdout, is appended to.
void save_text(const std::filesystem::path& file, std::string_view text,
               const SaveOptions& options = {});

/// Throws kIoError unless the file may be written, so that work can be refused before it is done.
void require_writable(const std::filesystem::path& file);

}  // namespace launcher
