# Not part of the build. setup.sh configures it to learn which libraries CMake cannot find, and
# reads their Debian and Ubuntu packages from missing.txt.
cmake_minimum_required(VERSION 3.25)
project(launcher_setup LANGUAGES CXX)

include(../../cmake/Needs.cmake)
list(TRANSFORM missing_packages APPEND "\n")
file(WRITE ${PROJECT_BINARY_DIR}/missing.txt "" ${missing_packages})
