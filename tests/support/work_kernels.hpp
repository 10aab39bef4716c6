#pragma once

#include <cstdint>

struct CUstream_st;

#ifdef __CUDACC__
#define LAUNCHER_TEST_ANYWHERE __host__ __device__
#else
#define LAUNCHER_TEST_ANYWHERE
#endif

namespace launcher::testing::gpu {

inline constexpr int kPatienceSeconds = 8;

LAUNCHER_TEST_ANYWHERE inline std::int32_t mix(std::int32_t a, std::int32_t b, std::int32_t salt) {
  const std::uint32_t sum = (static_cast<std::uint32_t>(a) * 31U) +
                            (static_cast<std::uint32_t>(b) * 17U) +
                            static_cast<std::uint32_t>(salt);
  return static_cast<std::int32_t>(sum ^ (sum >> 7U));
}

/// Loading a kernel waits for running ones, so it must not be left to the first launch.
void preload();
void launch_mix(CUstream_st* stream, std::int32_t* out, const std::int32_t* a,
                const std::int32_t* b, std::int32_t salt);
void launch_raise(CUstream_st* stream, std::int32_t* word);
void launch_await(CUstream_st* stream, const std::int32_t* word, std::int32_t* timeouts);

}  // namespace launcher::testing::gpu
