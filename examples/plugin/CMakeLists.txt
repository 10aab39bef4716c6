# Builds the plugin against an installed launcher.
cmake_minimum_required(VERSION 3.25)
project(cumsum LANGUAGES CXX)
option(WITH_CUDA "Run on a GPU too" ON)

find_package(launcher 0.2 REQUIRED)
add_library(launcher_cumsum MODULE cumsum.cpp)
target_link_libraries(launcher_cumsum PRIVATE launcher::launcher)
target_compile_definitions(launcher_cumsum PRIVATE LAUNCHER_HAS_CUDA=$<BOOL:${WITH_CUDA}>)
if(WITH_CUDA)
  enable_language(CUDA)
  target_sources(launcher_cumsum PRIVATE cumsum_cuda.cu)
endif()
