// cuDNN's tensor cores take images with the channels innermost, and convert any other on each call.
#pragma once

#include "torch/lower/placement.hpp"

namespace launcher::pytorch {

/// Keeps the images between large convolutions in that layout, if few need converting back. All
/// that the caller sees stays as it was. It runs each step that it changes once, on zeros.
void keep_channels_last(Steps& steps, Regions& regions, const Exchange& exchange);

}  // namespace launcher::pytorch
