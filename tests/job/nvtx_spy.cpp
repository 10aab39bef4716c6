// Stands in for a profiler: it prints the NVTX ranges and names that it is given.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtCudaRt.h>

#include <cstdio>

namespace {

void print(const char* kind, const char* text) {
  static_cast<void>(std::fprintf(stderr, "[%s %s]", kind, text));
}

int push(const char* name) {
  print("push", name);
  return 0;
}
nvtxRangeId_t start(const char* name) {
  print("range", name);
  return 1;
}
void name_thread(uint32_t /*thread*/, const char* name) { print("thread", name); }
void name_stream(cudaStream_t /*stream*/, const char* name) { print("stream", name); }

template <typename Function>
void hook(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule module, int id,
          Function* function) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  callbacks.GetModuleFunctionTable(module, &table, &size);
  *table[id] = reinterpret_cast<NvtxFunctionPointer>(function);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks for this name.
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const auto& callbacks =
      *static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  hook(callbacks, NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePushA, push);
  hook(callbacks, NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangeStartA, start);
  hook(callbacks, NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_NameOsThreadA, name_thread);
  hook(callbacks, NVTX_CB_MODULE_CUDART, NVTX_CBID_CUDART_NameCudaStreamA, name_stream);
  return 1;
}
