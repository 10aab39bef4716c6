#pragma once

#include <shared_mutex>

namespace launcher::device {

/// Each capture shares it, and NoCaptures holds it alone.
std::shared_mutex& capture_mutex();

}  // namespace launcher::device
