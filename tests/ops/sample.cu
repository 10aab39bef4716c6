extern "C" __global__ void add_one(float* x) { x[threadIdx.x] += 1; }

template <typename T>
__global__ void scale(T* x, T factor) {
  x[threadIdx.x] *= factor;
}
template __global__ void scale<float>(float*, float);
