launcher_layer(plan aliases.cpp dag.cpp memory.cpp placement.cpp plan.cpp schedule.cpp segments.cpp)
