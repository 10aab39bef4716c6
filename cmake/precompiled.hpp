// What most sources include. The sanitizer builds and clang-tidy parse it once, which halves their
// time. The ordinary build does not use it, and so still finds a missing include.
#pragma once

#ifdef LAUNCHER_PRECOMPILE_TESTS
#include <gmock/gmock.h>
#endif
#ifdef LAUNCHER_PRECOMPILE_TORCH
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#endif
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <fstream>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <unordered_map>
#include <variant>
#include <vector>
