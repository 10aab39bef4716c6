find_package(nlohmann_json 3.11 REQUIRED)

launcher_layer(format array_guard.cpp atomic_file.cpp buffers.cpp dag.cpp dag_file.cpp dag_guard.cpp
                      encoding.cpp json.cpp json_parts.cpp kernel_task.cpp npy_header.cpp
                      npy_load.cpp npy_save.cpp order.cpp section.cpp text_file.cpp)
target_link_libraries(launcher_format PRIVATE nlohmann_json::nlohmann_json)
