#pragma once

#include "ops/geometry.hpp"

namespace launcher::ops {

PreparedOp matmul_on_cpu(const MatmulLayout& layout);

}  // namespace launcher::ops
