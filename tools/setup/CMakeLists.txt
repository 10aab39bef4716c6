# Not part of the build. setup.sh configures it to learn which libraries CMake cannot find, and
# reads their Debian and Ubuntu packages from missing.txt.
cmake_minimum_required(VERSION 3.25)
project(launcher_setup LANGUAGES CXX)

file(WRITE ${PROJECT_BINARY_DIR}/missing.txt "")

# The arguments after `target` are those of find_package().
function(need package target)
  find_package(${ARGN} QUIET)
  if(NOT TARGET ${target})
    file(APPEND ${PROJECT_BINARY_DIR}/missing.txt "${package}\n")
  endif()
endfunction()

need(libtbb-dev TBB::tbb TBB 2021.5)
need(libboost-dev Boost::headers Boost 1.74 CONFIG)
need(nlohmann-json3-dev nlohmann_json::nlohmann_json nlohmann_json 3.11)
need(libcli11-dev CLI11::CLI11 CLI11 2.1)
need(libfmt-dev fmt::fmt fmt)
need(libspdlog-dev spdlog::spdlog spdlog)
need(libeigen3-dev Eigen3::Eigen Eigen3)
include(../../cmake/Zip.cmake)
if(NOT TARGET launcher_zip)
  file(APPEND ${PROJECT_BINARY_DIR}/missing.txt "libzip-dev\n")
endif()
if(LAUNCHER_BUILD_TESTS)
  need(libgtest-dev GTest::gtest GTest)
  need(libgmock-dev GTest::gmock GTest)
endif()
