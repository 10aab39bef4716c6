launcher_layer(plan dag.cpp memory.cpp placement.cpp plan.cpp segments.cpp)
