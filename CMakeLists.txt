cmake_minimum_required(VERSION 3.25)
project(launcher VERSION 0.2.0 LANGUAGES NONE)
include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)
  message(FATAL_ERROR "There is no C++ compiler. On Debian and Ubuntu, run:\n  sudo apt install g++")
endif()
enable_language(CXX)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "g++ ${CMAKE_CXX_COMPILER_VERSION} is too old. On Debian and Ubuntu, run:\n"
                      "  sudo apt install g++-12 && export CXX=g++-12")
endif()

option(LAUNCHER_BUILD_TESTS "Build the test suites" ${PROJECT_IS_TOP_LEVEL})
option(LAUNCHER_BUILD_EXAMPLES "Build the examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(LAUNCHER_BUILD_PYTHON "Build the Python package" OFF)
option(LAUNCHER_WERROR "Treat warnings as errors" OFF)
set(LAUNCHER_SANITIZE "" CACHE STRING "A value for -fsanitize, such as thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

find_package(Threads REQUIRED)
include(cmake/Needs.cmake)
if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR "Some libraries are missing or too old. On Debian 12, Ubuntu 24.04 or "
                      "later, run:\n"
                      "  sudo apt install ${missing_packages}")
endif()
include(cmake/Cuda.cmake)
include(cmake/Targets.cmake)

if(LAUNCHER_SANITIZE)
  launcher_precompile(launcher_precompiled)
endif()

add_library(launcher SHARED)
add_library(launcher::launcher ALIAS launcher)
set_target_properties(launcher PROPERTIES LINKER_LANGUAGE CXX VERSION ${PROJECT_VERSION}
                                          SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_compile_features(launcher PUBLIC cxx_std_20)
target_include_directories(launcher PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:include>)
launcher_flags(launcher)

if(LAUNCHER_BUILD_TESTS)
  enable_testing()
endif()

foreach(folder IN ITEMS src/graph src/plan src/device src/disk kernels src/ops src/codegen src/passes
                        src/tune src/runtime src/program src/trace src/job src/format src/api
                        src/explain ipc tools examples tests)
  add_subdirectory(${folder})
endforeach()

if(LAUNCHER_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  include(cmake/Install.cmake)
endif()
