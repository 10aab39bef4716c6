if(NOT LAUNCHER_BUILD_EXAMPLES)
  return()
endif()

launcher_program(launcher-explain-check cases.cpp cupti.cpp main.cpp task_times.cpp)
target_link_libraries(launcher-explain-check PRIVATE fmt::fmt ${CMAKE_DL_LIBS})
if(LAUNCHER_HAS_CUDA)
  # Only for CUPTI's headers, if the toolkit has them. The library is loaded when it is needed.
  target_include_directories(launcher-explain-check SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS}
    $<$<BOOL:${CUDAToolkit_CUPTI_INCLUDE_DIR}>:${CUDAToolkit_CUPTI_INCLUDE_DIR}>)
endif()
