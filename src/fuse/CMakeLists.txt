launcher_layer(fuse disk_cache.cpp fuse.cpp groups.cpp interpreter.cpp merge.cpp source.cpp step.cpp)

if(LAUNCHER_HAS_CUDA)
  target_sources(launcher_fuse PRIVATE cuda/compile.cpp cuda/prepare.cpp)
  target_link_libraries(launcher_fuse PRIVATE CUDA::cudart)

  # NVRTC gets the very arithmetic that the plain kernels are built from.
  set(embedded "")
  foreach(header IN ITEMS arithmetic.hpp formulas.hpp fused.cuh numbers.hpp)
    set(file ${PROJECT_SOURCE_DIR}/kernels/${header})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    file(READ ${file} text)
    string(APPEND embedded "{\"kernels/${header}\", R\"header(${text})header\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT embedded_headers.inc CONTENT "@embedded@" @ONLY)
  target_include_directories(launcher_fuse PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endif()
