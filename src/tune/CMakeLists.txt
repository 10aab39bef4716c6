launcher_layer(tune store.cpp tuner.cpp variant_search.cpp)
target_link_libraries(launcher_tune PRIVATE nlohmann_json::nlohmann_json)
