find_package(nlohmann_json 3.11 REQUIRED)

launcher_layer(tune store.cpp tuner.cpp variant_search.cpp)
target_link_libraries(launcher_tune PRIVATE nlohmann_json::nlohmann_json)
