#pragma once

#include <launcher/operation.hpp>

launcher::PreparedOp cumsum_on_cuda(const launcher::OpCall& call,
                                    launcher::PrepareContext& context);
