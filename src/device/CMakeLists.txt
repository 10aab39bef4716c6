launcher_layer(device captures.cpp device.cpp fork.cpp host_memory.cpp cpu/cpu_device.cpp cpu/cpu_recording.cpp
               cpu/cpu_stream.cpp)
if(LAUNCHER_HAS_CUDA)
  target_sources(launcher_device PRIVATE cuda/check.cpp cuda/cuda_device.cpp cuda/cuda_memory.cpp
                                         cuda/cuda_recording.cpp cuda/cuda_sharing.cpp
                                         cuda/decide.cu)
  target_link_libraries(launcher_device PRIVATE CUDA::cudart ${CMAKE_DL_LIBS})
endif()
