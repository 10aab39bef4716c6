launcher_layer(explain declared.cpp evidence_file.cpp facts.cpp findings.cpp gather.cpp json.cpp
                       report.cpp rows.cpp snapshot.cpp svg.cpp terminal.cpp verdict.cpp)
target_link_libraries(launcher_explain PRIVATE nlohmann_json::nlohmann_json)
