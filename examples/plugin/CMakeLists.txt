add_library(launcher_cumsum MODULE cumsum.cpp)
target_link_libraries(launcher_cumsum PRIVATE launcher::launcher)
launcher_flags(launcher_cumsum)
if(LAUNCHER_HAS_CUDA)
  target_sources(launcher_cumsum PRIVATE cumsum_cuda.cu)
  # nvcc finds CUB by itself; other tools that read the compile commands do not.
  list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl)
  target_include_directories(launcher_cumsum SYSTEM PRIVATE ${cccl})
endif()
