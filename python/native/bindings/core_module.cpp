// launcher._core. The classes of the package wrap it, and document it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings/arrays.hpp"
#include "ipc/client/client.hpp"
#include "ipc/protocol/json.hpp"
#include "ipc/socket/address.hpp"
#include "ipc/socket/shared_memory.hpp"
#include "launcher/launcher.hpp"
#include "launcher/text.hpp"

namespace launcher::python {
namespace {

namespace nb = nanobind;
using Path = std::filesystem::path;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

struct PyGraph {
  Graph graph;
  /// The arrays that it uses in place.
  std::vector<AnyArray> wrapped;
};

// Keeps alive all that the job reads, and so cannot end before it.
class PyJob {
 public:
  PyJob(std::shared_ptr<Launcher> launcher, Job job, std::vector<AnyArray> arrays)
      : launcher_(std::move(launcher)), job_(std::move(job)), arrays_(std::move(arrays)) {}
  PyJob(const PyJob&) = delete;
  PyJob& operator=(const PyJob&) = delete;
  ~PyJob() {
    const nb::gil_scoped_release released;
    try {
      job_.wait();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): in a forked child nothing runs.
    }
  }

  [[nodiscard]] const Job& job() const { return job_; }

 private:
  std::shared_ptr<Launcher> launcher_;
  Job job_;
  std::vector<AnyArray> arrays_;
};

struct PyLauncher {
  std::shared_ptr<Launcher> launcher;
};

BufferId buffer_named(const Graph& graph, const std::string& name) {
  if (const auto found = graph.find_buffer(name)) return *found;
  throw Error(ErrorCode::kInvalidArgument, "the graph has no buffer " + quote(name));
}

Registry registry_with(const std::vector<Path>& plugins) {
  Registry registry;
  for (const Path& plugin : plugins) registry.load_plugin(plugin);
  return registry;
}

void add_buffer(PyGraph& self, const std::string& name, Shape shape,
                const std::optional<std::string>& dtype, std::variant<std::int64_t, double> fill,
                std::optional<std::uint64_t> seed) {
  // As in a DAG file, whose reader knows the default type and what that can hold.
  Value::Object fields{{"shape", Value::List()},
                       {"fill", std::visit([](auto number) { return Value(number); }, fill)}};
  if (dtype) fields.emplace_back("dtype", *dtype);
  BufferSpec spec = read_buffer({.source = "graph"}, name, fields);
  spec.type.shape = std::move(shape);
  if (seed) spec.contents = Random{*seed};
  self.graph.add_buffer(std::move(spec));
}

void add_op(PyGraph& self, std::string id, std::string op,
            const std::vector<std::variant<std::int64_t, double, std::string>>& in,
            const std::optional<std::string>& out, const std::string& fields) {
  OpSpec spec{
      .id = std::move(id), .op = std::move(op), .fields = parse_json(fields, "fields").as_object()};
  for (const auto& operand : in) {
    if (const auto* name = std::get_if<std::string>(&operand)) {
      spec.in.emplace_back(buffer_named(self.graph, *name));
    } else if (const auto* whole = std::get_if<std::int64_t>(&operand)) {
      spec.in.emplace_back(*whole);
    } else {
      spec.in.emplace_back(std::get<double>(operand));
    }
  }
  if (out) {
    const auto existing = self.graph.find_buffer(*out);
    spec.out.push_back(existing ? Destination(*existing) : Destination(*out));
  }
  self.graph.add_op(std::move(spec));
}

void add_file(PyGraph& self, std::string name, const Path& file, std::optional<std::string> key,
              const std::optional<std::string>& dtype) {
  const Array array = ArrayFiles().read(
      {file, std::move(key), dtype ? std::optional(parse_dtype(*dtype)) : std::nullopt});
  self.graph.add_buffer({std::move(name), array.type(), array});
}

void bind_graph(nb::module_& module) {
  nb::class_<PyGraph>(module, "Graph")
      .def("add_file", &add_file, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("add_while",
           [](PyGraph& self, std::string id, const std::string& condition, std::int64_t max_rounds,
              const Body& body) {
             self.graph.add_while(buffer_named(self.graph, condition), max_rounds, body,
                                  {std::move(id)});
           })
      .def("add_repeat",
           [](PyGraph& self, std::string id, std::int64_t times, const Body& body) {
             self.graph.add_repeat(times, body, {std::move(id)});
           })
      .def("add_if",
           [](PyGraph& self, std::string id, const std::string& condition, const Body& then,
              const Body& otherwise) {
             self.graph.add_if(buffer_named(self.graph, condition), then, otherwise,
                               {std::move(id)});
           })
      .def("__init__",
           [](PyGraph* self, const std::vector<Path>& plugins) {
             new (self) PyGraph{Graph(registry_with(plugins))};
           })
      .def_static("load",
                  [](const Path& file, const std::vector<Path>& plugins) {
                    return PyGraph{load_dag(file, registry_with(plugins))};
                  })
      .def_static("parse",
                  [](const std::string& text, const std::vector<Path>& plugins) {
                    return PyGraph{
                        read_dag(parse_json(text, "dag", guard_dag), {}, registry_with(plugins))};
                  })
      .def("add_buffer", &add_buffer, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg().none())
      .def(
          "wrap",
          [](PyGraph& self, std::string name, nb::handle object) {
            const WritableArray array = import_writable(object);
            self.graph.add_buffer(
                {std::move(name), type_of(AnyArray(array)), External{array.data()}});
            self.wrapped.emplace_back(array);
          },
          nb::arg(), nb::arg().none())
      .def("add_op", &add_op, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("has_buffer",
           [](PyGraph& self, const std::string& name) {
             return self.graph.find_buffer(name).has_value();
           })
      .def("output", [](PyGraph& self, const std::string& buffer, std::string name) {
        self.graph.output(buffer_named(self.graph, buffer), std::move(name));
      });
}

std::string device_name(const AnyArray& array) {
  if (is_on_host(array)) return "cpu";
  const bool on_gpu = array.device_type() == nb::device::cuda::value;
  return on_gpu ? "cuda:" + std::to_string(array.device_id()) : "another kind of device";
}

PyJob* submit(PyLauncher& self, const PyGraph& source,
              const std::map<std::string, nb::object>& inputs, const std::string& mode,
              const std::string& fusion, std::uintptr_t stream) {
  const DeviceInfo& device = self.launcher->device();
  RunOptions options{.mode = parse_mode(mode), .fusion = parse_fusion(fusion)};
  std::vector<AnyArray> arrays;
  for (const AnyArray& array : source.wrapped) {
    if (device_name(array) != device.name) {
      throw Error(ErrorCode::kInvalidArgument, "a wrapped array is on " + device_name(array) +
                                                   ", but the launcher runs on " + device.name);
    }
    arrays.push_back(array);
  }
  if (!arrays.empty() && device.kind == DeviceKind::kCuda) {
    options.after_stream = reinterpret_cast<CUstream_st*>(stream);  // NOLINT(*-no-int-to-ptr)
  }
  for (const auto& [name, object] : inputs) {
    const AnyArray& array = arrays.emplace_back(import_array(object));
    options.inputs.emplace_back(buffer_named(source.graph, name), borrow(array));
  }
  const Graph graph = source.graph;  // Another thread may change the original meanwhile.
  Job job = [&] {
    const nb::gil_scoped_release released;
    return self.launcher->submit(graph, std::move(options));
  }();
  return new PyJob(self.launcher, std::move(job), std::move(arrays));
}

nb::dict describe(const JobResult& result) {
  if (result.error) throw Error(*result.error);
  nb::dict outputs;
  for (const NamedArray& output : result.outputs) {
    outputs[nb::cast(output.name)] = to_python(output.array);
  }
  nb::dict fields;
  fields["state"] = to_string(result.state);
  fields["mode"] = to_string(result.mode);
  fields["elapsed_us"] = result.elapsed.count();
  fields["warnings"] = result.warnings;
  fields["fused"] = result.fused;
  fields["outputs"] = outputs;
  const nb::dict rounds;
  for (const LoopCount& loop : result.loops) rounds[nb::cast(loop.id)] = loop.rounds;
  fields["rounds"] = rounds;
  return fields;
}

void bind_launcher(nb::module_& module) {
  using Seconds = std::chrono::duration<double>;
  nb::class_<PyJob>(module, "Job")
      .def(
          "wait_for",
          [](PyJob& self, double seconds) {
            return self.job().wait_for(
                std::chrono::duration_cast<std::chrono::nanoseconds>(Seconds(seconds)));
          },
          Unlocked())
      .def("result", [](PyJob& self) { return describe(self.job().wait()); })
      .def("cancel", [](PyJob& self) { self.job().cancel(); });
  nb::class_<PyLauncher>(module, "Launcher")
      .def("__init__",
           [](PyLauncher* self, std::string device, int threads) {
             const LauncherOptions options{.device = std::move(device), .threads = threads};
             new (self) PyLauncher{std::make_shared<Launcher>(options)};
           })
      .def_prop_ro("device", [](PyLauncher& self) { return self.launcher->device().name; })
      .def("submit", &submit);
}

void bind_client(nb::module_& module) {
  nb::class_<ipc::Client>(module, "Client")
      .def("__init__",
           [](ipc::Client* self, const std::string& socket) {
             new (self) ipc::Client(ipc::Client::connect(ipc::resolve_address(socket).path));
           })
      .def("send", &ipc::Client::send_bytes, Unlocked())
      .def(
          "receive_for",
          [](ipc::Client& self, int milliseconds) {
            return self.receive_for(std::chrono::milliseconds(milliseconds));
          },
          Unlocked());
  module.def("plain_json", [](const nb::bytes& text, const std::string& source) {
    std::string plain;
    ipc::JsonWriter(plain).value(parse_json({text.c_str(), text.size()}, source, guard_dag));
    return plain;
  });
}

Array part_of(const ipc::SharedMemory& memory, std::size_t offset_bytes, const TensorType& type) {
  const ipc::Mapping& whole = memory.mapping();
  if (offset_bytes > whole.size_bytes || type.size_bytes() > whole.size_bytes - offset_bytes) {
    throw Error(ErrorCode::kInvalidArgument, "the array does not fit in the shared memory");
  }
  return {type, std::shared_ptr<const void>(whole.bytes, memory.data<std::byte>() + offset_bytes)};
}

void copy_unlocked(const Array& from, void* to) {
  const nb::gil_scoped_release released;
  std::ranges::copy(from.bytes(), static_cast<std::byte*>(to));
}

void bind_sharing(nb::module_& module) {
  using ipc::SharedMemory;
  nb::class_<SharedMemory>(module, "SharedMemory")
      .def(nb::init<std::size_t>())
      .def_prop_ro("descriptor", &SharedMemory::descriptor)
      .def_prop_ro("size_bytes", [](SharedMemory& self) { return self.mapping().size_bytes; })
      .def("view",
           [](SharedMemory& self, std::size_t offset, const std::string& dtype, Shape shape) {
             return to_python(part_of(self, offset, {std::move(shape), parse_dtype(dtype)}));
           })
      .def(
          "read",
          [](SharedMemory& self, std::size_t offset, const std::string& dtype, Shape shape) {
            const Array part = part_of(self, offset, {std::move(shape), parse_dtype(dtype)});
            const std::shared_ptr<void> bytes = allocate_host(part.type().size_bytes());
            copy_unlocked(part, bytes.get());
            return to_python(Array(part.type(), bytes));
          },
          nb::arg("offset"), nb::arg("dtype"), nb::arg("shape"))
      .def("write", [](SharedMemory& self, std::size_t offset, nb::handle object) {
        const AnyArray array = import_array(object);
        const Array from = borrow(array);
        part_of(self, offset, from.type());
        copy_unlocked(from, self.data<std::byte>() + offset);
      });
  module.def(
      "size_bytes",
      [](const std::string& dtype, Shape shape) {
        return TensorType{std::move(shape), parse_dtype(dtype)}.size_bytes();
      },
      nb::arg("dtype"), nb::arg("shape"));
  module.def(
      "describe",
      [](nb::handle object, bool writable) {
        const AnyArray array = writable ? AnyArray(import_writable(object)) : import_array(object);
        const TensorType type = type_of(array);
        const bool on_gpu = array.device_type() == nb::device::cuda::value;
        nb::dict fields;
        fields["dtype"] = to_string(type.dtype);
        fields["shape"] = type.shape;
        fields["address"] = reinterpret_cast<std::uintptr_t>(array.data());
        fields["gpu"] = on_gpu ? std::optional(array.device_id()) : std::nullopt;
        return fields;
      },
      nb::arg("array").none(), nb::arg("writable") = false);
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("launcher._results").attr("Error");
    const nb::bytes message(error.what());
    PyErr_SetObject(
        type.ptr(),
        type(to_string(error.code()), message.attr("decode")("utf-8", "replace")).ptr());
  }
}

}  // namespace
}  // namespace launcher::python

NB_MODULE(_core, module) {
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(launcher::python::translate);
  module.def("version", &launcher::version);
  launcher::python::bind_graph(module);
  launcher::python::bind_launcher(module);
  launcher::python::bind_client(module);
  launcher::python::bind_sharing(module);
}
