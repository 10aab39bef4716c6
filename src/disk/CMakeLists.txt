launcher_layer(disk cache.cpp)
