find_package(Eigen3 3.4 REQUIRED NO_MODULE)

launcher_layer(ops builtins.cpp call.cpp contents.cpp delay.cpp geometry.cpp matmul.cpp
                   matmul_cpu.cpp pointwise.cpp rearrange.cpp reduce.cpp shared_library.cpp)
target_link_libraries(launcher_ops PRIVATE Eigen3::Eigen ${CMAKE_DL_LIBS})
# Random contents are the same bits on every device only if no multiply and add are fused.
set_source_files_properties(contents.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

if(LAUNCHER_HAS_CUDA)
  target_sources(launcher_ops PRIVATE cuda/blas.cpp cuda/elementwise.cpp cuda/launch.cpp
                                      cuda/matmul.cpp cuda/reduce.cpp cuda/toolkit.cpp)
  target_link_libraries(launcher_ops PRIVATE CUDA::cudart)
endif()
