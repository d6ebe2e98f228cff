#include <cuda_runtime.h>

__global__ void multiply(double *numbers, int count, double factor) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) numbers[index] *= factor;
}

// Returns an error, or nullptr.
const char *scale_on_device(double *numbers, int count, double factor) {
    const size_t bytes = sizeof(double) * count;
    double *copy = nullptr;
    cudaError_t error = cudaMalloc(&copy, bytes);
    if (!error) error = cudaMemcpy(copy, numbers, bytes, cudaMemcpyHostToDevice);
    if (!error) {
        multiply<<<count / 256 + 1, 256>>>(copy, count, factor);
        error = cudaGetLastError();
    }
    if (!error) error = cudaMemcpy(numbers, copy, bytes, cudaMemcpyDeviceToHost);
    cudaFree(copy);
    return error ? cudaGetErrorString(error) : nullptr;
}
