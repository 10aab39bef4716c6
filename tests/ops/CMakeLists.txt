launcher_test(ops_test checks_test.cpp kernel_test.cpp points_test.cpp structured_test.cpp
              values_test.cpp)
target_compile_definitions(ops_test PRIVATE
  LAUNCHER_HAS_EXAMPLES=$<TARGET_EXISTS:launcher_cumsum>
  SOURCE_DIR="${PROJECT_SOURCE_DIR}" PLUGIN_DIR="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
if(TARGET launcher_cumsum)
  add_dependencies(ops_test launcher_cumsum)
endif()

if(LAUNCHER_HAS_CUDA)
  # One module in each of nvcc's forms, which kernel_test.cpp embeds.
  set(forms ptx cubin fatbin)
  set(architectures compute_75 sm_90 sm_75)
  foreach(form architecture IN ZIP_LISTS forms architectures)
    set(module ${CMAKE_CURRENT_BINARY_DIR}/sample.${form})
    add_custom_command(OUTPUT ${module} DEPENDS sample.cu
      COMMAND ${CMAKE_CUDA_COMPILER} --${form} -arch=${architecture} -o ${module}
              ${CMAKE_CURRENT_SOURCE_DIR}/sample.cu)
    set_property(SOURCE kernel_test.cpp APPEND PROPERTY OBJECT_DEPENDS ${module})
  endforeach()
  target_compile_definitions(ops_test PRIVATE SAMPLE="${CMAKE_CURRENT_BINARY_DIR}/sample")
endif()
