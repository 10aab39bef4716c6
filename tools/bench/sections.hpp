#pragma once

#include <string>
#include <vector>

namespace bench {

void planning();
void settling();
void launching();
void bandwidth();
void repeated();
void builtins();
void fusion();
void loops();
void dag_files(const std::vector<std::string>& files);
void transfers();
void chain_memory();
void first_run();
void granularity();

}  // namespace bench
