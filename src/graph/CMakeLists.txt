launcher_layer(graph adjacency.cpp array.cpp buffers.cpp edges.cpp error.cpp inspect.cpp numbers.cpp registry.cpp
                     structure.cpp task.cpp tasks.cpp text.cpp value.cpp)
