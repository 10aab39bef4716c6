# Sets `missing_packages` to the Debian and Ubuntu packages of the libraries that CMake cannot find.
set(missing_packages "")

# The arguments after `target` are those of find_package().
macro(launcher_need package target)
  find_package(${ARGN} QUIET)
  if(NOT TARGET ${target})
    list(APPEND missing_packages ${package})
  endif()
endmacro()

launcher_need(libtbb-dev TBB::tbb TBB 2021.5)
launcher_need(libboost-dev Boost::headers Boost 1.74 CONFIG)
launcher_need(nlohmann-json3-dev nlohmann_json::nlohmann_json nlohmann_json 3.11)
launcher_need(libcli11-dev CLI11::CLI11 CLI11 2.1)
launcher_need(libfmt-dev fmt::fmt fmt)
launcher_need(libspdlog-dev spdlog::spdlog spdlog)
launcher_need(libeigen3-dev Eigen3::Eigen Eigen3 3.4 NO_MODULE)

# Debian's CMake package for libzip cannot be loaded without its command-line tools.
find_path(ZIP_INCLUDE_DIR zip.h)
find_library(ZIP_LIBRARY zip)
if(ZIP_INCLUDE_DIR AND ZIP_LIBRARY)
  add_library(launcher_zip UNKNOWN IMPORTED GLOBAL)
  set_target_properties(launcher_zip PROPERTIES IMPORTED_LOCATION ${ZIP_LIBRARY}
                                                INTERFACE_INCLUDE_DIRECTORIES ${ZIP_INCLUDE_DIR})
else()
  list(APPEND missing_packages libzip-dev)
endif()

if(LAUNCHER_BUILD_TESTS)
  launcher_need(libgtest-dev GTest::gtest GTest)
  launcher_need(libgmock-dev GTest::gmock GTest)
endif()
if(LAUNCHER_BUILD_PYTHON)
  launcher_need(python3-dev Python::Module Python 3.11...<3.15 COMPONENTS Interpreter
                Development.Module)
  if(Python_VERSION_MINOR)
    list(TRANSFORM missing_packages REPLACE python3 python3.${Python_VERSION_MINOR})
  endif()
endif()
