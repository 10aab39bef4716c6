launcher_layer(codegen host_products.cpp interpreter.cpp product_source.cpp rows_source.cpp
               source.cpp text.cpp tiling.cpp)

if(LAUNCHER_HAS_CUDA)
  target_sources(launcher_codegen PRIVATE cuda/compile.cpp cuda/prepare.cpp)
  target_link_libraries(launcher_codegen PRIVATE CUDA::cudart)

  # NVRTC gets the very arithmetic that the plain kernels are built from.
  set(embedded "")
  foreach(header IN ITEMS arithmetic.hpp formulas.hpp fused.cuh numbers.hpp product.cuh rows.cuh)
    set(file ${PROJECT_SOURCE_DIR}/kernels/${header})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    file(READ ${file} text)
    string(APPEND embedded "{\"kernels/${header}\", R\"header(${text})header\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT embedded_headers.inc CONTENT "@embedded@" @ONLY)
  target_include_directories(launcher_codegen PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endif()
