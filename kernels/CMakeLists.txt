if(NOT LAUNCHER_HAS_CUDA)
  return()
endif()

launcher_layer(kernels binary.cu contents.cu copy.cu delay.cu exact_sum.cu points.cu reduce.cu
                       rows.cu softmax.cu unary.cu)
target_link_libraries(launcher_kernels PRIVATE CUDA::cudart)
# Random contents are the same bits on every device only if no multiply and add are fused.
set_source_files_properties(contents.cu PROPERTIES COMPILE_OPTIONS --fmad=false)
