launcher_layer(trace stamp_costs.cpp tracer.cpp)
