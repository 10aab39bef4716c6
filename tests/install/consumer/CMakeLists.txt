# A project of its own, which check.sh builds against the installed tree.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(launcher 0.1 REQUIRED)
add_executable(first ${EXAMPLES}/first.cpp)
target_link_libraries(first PRIVATE launcher::launcher)
add_executable(client ${EXAMPLES}/client.cpp)
target_link_libraries(client PRIVATE launcher::client)
