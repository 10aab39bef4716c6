launcher_layer(graph adjacency.cpp alarm.cpp array.cpp buffers.cpp control.cpp edges.cpp error.cpp
                     inspect.cpp meaning.cpp numbers.cpp registry.cpp strides.cpp structure.cpp
                     task.cpp tasks.cpp uses.cpp text.cpp value.cpp)
target_link_libraries(launcher_graph PRIVATE Boost::headers)
