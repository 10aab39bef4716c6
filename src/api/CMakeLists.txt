launcher_layer(api job.cpp launcher.cpp plan.cpp)
target_compile_definitions(launcher_api PRIVATE LAUNCHER_VERSION="${PROJECT_VERSION}")
