#include "ops/cuda/compiler.hpp"

#include <fmt/core.h>
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <sstream>
#include <vector>

#include "launcher/text.hpp"
#include "ops/cuda/exit_guard.hpp"
#include "ops/cuda/toolkit.hpp"
#include "ops/kernel/parameters.hpp"

namespace launcher::ops::cuda {
namespace {

constexpr std::size_t kMaxLogBytes = 16U << 10U;

// NVRTC has no standard library. These stand in for the headers that kernels commonly include.
constexpr const char* kIntegers = R"(#pragma once
#include <cuda/std/cstddef>
#include <cuda/std/cstdint>
#define LAUNCHER_USING_INTEGERS                                                                  \
  using ::cuda::std::int8_t, ::cuda::std::int16_t, ::cuda::std::int32_t, ::cuda::std::int64_t,   \
      ::cuda::std::uint8_t, ::cuda::std::uint16_t, ::cuda::std::uint32_t, ::cuda::std::uint64_t, \
      ::cuda::std::intptr_t, ::cuda::std::uintptr_t, ::cuda::std::size_t, ::cuda::std::ptrdiff_t;
LAUNCHER_USING_INTEGERS
namespace std { LAUNCHER_USING_INTEGERS }
)";
constexpr const char* kFloatLimits = R"(#pragma once
#ifndef FLT_MAX
#define FLT_MAX 0x1.fffffep127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_MIN 0x1p-1022
#define DBL_EPSILON 0x1p-52
#endif
)";
constexpr auto kStandIns = std::to_array<std::pair<const char*, const char*>>({
    {"stdint.h", kIntegers},
    {"cstdint", "#include <stdint.h>\n"},
    {"stddef.h", "#include <stdint.h>\n"},
    {"cstddef", "#include <stdint.h>\n"},
    {"float.h", kFloatLimits},
    {"cfloat", "#include <float.h>\n"},
    {"math.h", "#include <cuda/std/cmath>\n"},
    {"cmath", "#include <math.h>\n"},
    {"stdio.h", ""},
    {"cstdio", ""},
    {"assert.h", ""},
    {"cassert", ""},
});

struct Api {
  SharedLibrary library = open_toolkit_library("nvrtc");
  LAUNCHER_IMPORT(nvrtcAddNameExpression);
  LAUNCHER_IMPORT(nvrtcCompileProgram);
  LAUNCHER_IMPORT(nvrtcCreateProgram);
  LAUNCHER_IMPORT(nvrtcDestroyProgram);
  LAUNCHER_IMPORT(nvrtcGetCUBIN);
  LAUNCHER_IMPORT(nvrtcGetCUBINSize);
  LAUNCHER_IMPORT(nvrtcGetErrorString);
  LAUNCHER_IMPORT(nvrtcGetLoweredName);
  LAUNCHER_IMPORT(nvrtcGetNumSupportedArchs);
  LAUNCHER_IMPORT(nvrtcGetPTX);
  LAUNCHER_IMPORT(nvrtcGetPTXSize);
  LAUNCHER_IMPORT(nvrtcGetProgramLog);
  LAUNCHER_IMPORT(nvrtcGetProgramLogSize);
  LAUNCHER_IMPORT(nvrtcGetSupportedArchs);
  LAUNCHER_IMPORT(nvrtcVersion);
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

void check(nvrtcResult status) {
  if (status == NVRTC_SUCCESS) return;
  throw Error(ErrorCode::kCompileFailed,
              fmt::format("NVRTC failed: {}", api().nvrtcGetErrorString(status)));
}

struct DestroyProgram {
  void operator()(nvrtcProgram program) const noexcept { api().nvrtcDestroyProgram(&program); }
};
using Program = std::unique_ptr<std::remove_pointer_t<nvrtcProgram>, DestroyProgram>;

Program create_program(const KernelCode& code, std::string_view appendix) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const auto& [name, text] : code.headers) {
    names.push_back(name.c_str());
    texts.push_back(text.c_str());
  }
  for (const auto& [name, text] : kStandIns) {
    names.push_back(name);
    texts.push_back(text);
  }
  // NVRTC also looks for includes on disk, beside the program's name. Nothing is beside this one.
  constexpr const char* kNowhere = "/dev/null/module.cu";
  std::string label = printable(code.name);
  std::ranges::replace_if(label, [](char c) { return c == '"' || c == '\\'; }, '_');
  const std::string source = fmt::format("#line 1 \"{}\"\n{}{}", label, code.bytes, appendix);
  nvrtcProgram program = nullptr;
  check(api().nvrtcCreateProgram(&program, source.c_str(), kNowhere, static_cast<int>(names.size()),
                                 texts.data(), names.data()));
  return Program(program);
}

std::string fetch(const Program& program, nvrtcResult (*get_size)(nvrtcProgram, std::size_t*),
                  nvrtcResult (*get)(nvrtcProgram, char*)) {
  std::size_t size = 0;
  check(get_size(program.get(), &size));
  std::string bytes(size, '\0');
  check(get(program.get(), bytes.data()));
  return bytes;
}

std::string readable_log(const Program& program) {
  std::string log = fetch(program, api().nvrtcGetProgramLogSize, api().nvrtcGetProgramLog);
  log.resize(std::min(log.size(), log.find('\0')));
  std::ranges::replace(log, '\t', ' ');
  std::erase(log, '\r');
  std::istringstream lines(log);
  std::string readable;
  for (std::string line; std::getline(lines, line);) {
    if (readable.size() + line.size() > kMaxLogBytes) return readable + "\n...";
    if (!line.empty()) readable += '\n' + printable(line);
  }
  return readable;
}

int newest_architecture_up_to(int architecture) {
  int count = 0;
  check(api().nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(static_cast<std::size_t>(count));
  check(api().nvrtcGetSupportedArchs(known.data()));
  std::erase_if(known, [&](int other) { return other > architecture; });
  return known.empty() ? architecture : std::ranges::max(known);
}

std::vector<std::string> include_options() {
  std::vector<std::filesystem::path> folders;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the library never changes the environment.
  if (const char* home = std::getenv("CUDA_HOME")) folders.emplace_back(home) /= "include";
  folders.push_back(toolkit_library_folder() / "../include");
  folders.emplace_back("/usr/local/cuda/include");
  for (const std::filesystem::path& folder : folders) {
    std::error_code ignored;
    if (exists(folder / "cuda_fp16.h", ignored)) {
      return {"-I" + folder.string(), "-I" + (folder / "cccl").string()};
    }
  }
  return {};
}

// An instance of this has the type of another kernel in its own symbol.
constexpr const char* kProbe =
    "\n\ntemplate <typename Function> __global__ void launcher_probe(Function*) {}\n";

bool may_be_extern_c(const KernelCode& code, const std::string& entry) {
  const auto has_it = [](const std::string& text) {
    return text.find(R"("C")") != std::string::npos;
  };
  return entry.find('<') == std::string::npos &&
         (has_it(code.bytes) ||
          std::ranges::any_of(code.headers, [&](const auto& each) { return has_it(each.second); }));
}

CompiledKernel build(const KernelCode& code, const std::string& entry, int architecture,
                     const std::vector<std::string>& more_options, bool probes) {
  const ExitGuard guard;
  const int target = newest_architecture_up_to(architecture);
  const bool native = target == architecture;
  std::vector<std::string> options = include_options();
  options.insert(options.end(),
                 {fmt::format("--gpu-architecture={}_{}", native ? "sm" : "compute", target),
                  "--std=c++20", "--device-as-default-execution-space"});
  options.insert(options.end(), more_options.begin(), more_options.end());
  std::vector<const char*> arguments(options.size());
  std::ranges::transform(options, arguments.begin(), &std::string::c_str);

  const Program program = create_program(code, probes ? kProbe : "");
  const std::string probe = fmt::format("launcher_probe<decltype({})>", entry);
  check(api().nvrtcAddNameExpression(program.get(), entry.c_str()));
  if (probes) check(api().nvrtcAddNameExpression(program.get(), probe.c_str()));
  if (api().nvrtcCompileProgram(program.get(), static_cast<int>(arguments.size()),
                                arguments.data()) != NVRTC_SUCCESS) {
    throw Error(ErrorCode::kCompileFailed, fmt::format("cannot compile {} from {}:{}", quote(entry),
                                                       quote(code.name), readable_log(program)));
  }
  ExitGuard::throw_if_exiting();  // The driver is about to go too, so nothing can be loaded.
  const char* symbol = nullptr;
  check(api().nvrtcGetLoweredName(program.get(), entry.c_str(), &symbol));
  CompiledKernel kernel{native ? fetch(program, api().nvrtcGetCUBINSize, api().nvrtcGetCUBIN)
                               : fetch(program, api().nvrtcGetPTXSize, api().nvrtcGetPTX),
                        symbol};
  if (probes) {
    check(api().nvrtcGetLoweredName(program.get(), probe.c_str(), &symbol));
    const std::vector<std::string> pointer = parameter_types(demangled(symbol).value_or(""));
    if (pointer.size() == 1) kernel.parameter_types = parameter_types(pointer.front());
  }
  return kernel;
}

}  // namespace

std::string compiler_version() {
  const ExitGuard guard;
  int major = 0;
  int minor = 0;
  check(api().nvrtcVersion(&major, &minor));
  return fmt::format("{}.{}", major, minor);
}

CompiledKernel compile(const KernelCode& code, const std::string& entry, int architecture,
                       const std::vector<std::string>& more_options) {
  return build(code, entry, architecture, more_options, false);
}

CompiledKernel compile_for_user(const KernelCode& code, const std::string& entry,
                                int architecture) {
  return build(code, entry, architecture, {}, may_be_extern_c(code, entry));
}

}  // namespace launcher::ops::cuda
