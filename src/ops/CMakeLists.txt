launcher_layer(ops
  builtins.cpp call.cpp contents.cpp delay.cpp formula.cpp geometry.cpp indexing.cpp input_file.cpp
  logic.cpp matmul.cpp matmul_cpu.cpp norm.cpp plugin.cpp points.cpp pointwise.cpp rearrange.cpp
  reduce.cpp shared_library.cpp
  kernel/image.cpp kernel/module.cpp kernel/operation.cpp kernel/parameters.cpp kernel/snapshot.cpp)
target_link_libraries(launcher_ops PRIVATE Eigen3::Eigen ${CMAKE_DL_LIBS})
# Random contents are the same bits on every device only if no multiply and add are fused.
set_source_files_properties(contents.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

if(LAUNCHER_HAS_CUDA)
  target_sources(launcher_ops PRIVATE
    cuda/blas.cpp cuda/compiler.cpp cuda/exit_guard.cpp cuda/elementwise.cpp cuda/launch.cpp cuda/library.cpp
    cuda/matmul.cpp cuda/reduce.cpp cuda/toolkit.cpp cuda/user_kernel.cpp)
  target_link_libraries(launcher_ops PRIVATE CUDA::cudart)
endif()
