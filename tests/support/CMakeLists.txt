add_library(launcher_test_work STATIC work.cpp)
target_include_directories(launcher_test_work PRIVATE
  ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(launcher_test_work PUBLIC launcher::launcher PRIVATE GTest::gtest)
launcher_flags(launcher_test_work)
if(LAUNCHER_HAS_CUDA)
  target_sources(launcher_test_work PRIVATE work_kernels.cu)
  target_link_libraries(launcher_test_work PUBLIC CUDA::cudart)
endif()
