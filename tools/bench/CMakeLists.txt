if(NOT LAUNCHER_BUILD_EXAMPLES)
  return()
endif()

launcher_program(launcher-bench child.cpp main.cpp planning.cpp report.cpp settling.cpp)
target_link_libraries(launcher-bench PRIVATE fmt::fmt)
launcher_program(launcher-bench-plan plan_once.cpp)
launcher_program(launcher-bench-settle settle_once.cpp)
add_dependencies(launcher-bench launcher-bench-plan launcher-bench-settle)
if(NOT LAUNCHER_HAS_CUDA)
  return()
endif()
target_sources(launcher-bench PRIVATE fusion.cpp launching.cpp loop_baselines.cpp loop_kernels.cu
                                      loops.cpp repeated.cpp systems.cpp transfers.cpp workload.cpp
                                      workload_kernels.cu)
target_link_libraries(launcher-bench PRIVATE CUDA::cudart CUDA::cublas)

set(LAUNCHER_PEERS "" CACHE PATH "A prefix with Taskflow 4.0 and CCCL 3.2, to compare against")
if(LAUNCHER_PEERS)
  # They stay apart: CUDASTF needs this CCCL in place of the toolkit's.
  add_library(launcher_peers OBJECT peers/cudastf.cu peers/taskflow.cu)
  target_compile_options(launcher_peers PRIVATE -I${LAUNCHER_PEERS}/include/cccl
    -I${LAUNCHER_PEERS}/include --extended-lambda --expt-relaxed-constexpr)
  target_link_libraries(launcher_peers PRIVATE launcher::launcher)
  target_sources(launcher-bench PRIVATE granularity.cpp)
  target_compile_definitions(launcher-bench PRIVATE LAUNCHER_HAS_PEERS)
  target_link_libraries(launcher-bench PRIVATE launcher_peers CUDA::cuda_driver)
endif()
