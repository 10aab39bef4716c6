launcher_layer(format array_files.cpp array_guard.cpp atomic_file.cpp buffers.cpp dag.cpp dag_file.cpp
                      dag_guard.cpp elements.cpp encoding.cpp json.cpp json_parts.cpp kernel_task.cpp
                      npy_header.cpp npy_load.cpp npy_save.cpp npz.cpp order.cpp safetensors.cpp
                      section.cpp task_list.cpp text_file.cpp)
target_link_libraries(launcher_format PRIVATE launcher_zip nlohmann_json::nlohmann_json)
