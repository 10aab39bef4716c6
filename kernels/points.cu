#include "kernels/points.hpp"
#include "kernels/thread.cuh"

namespace launcher::kernels {
namespace {

template <typename Point>
__global__ void __launch_bounds__(kBlockSize) each_point(const __grid_constant__ PointArgs args) {
  await_inputs();
  if (thread_index() < args.count) Point::at(args, thread_index());
}

}  // namespace

Kernel point_kernel(PointWork work, DType dtype) {
  return with_point(work, dtype,
                    []<typename Point>(Point) { return address_of(each_point<Point>); });
}

}  // namespace launcher::kernels
