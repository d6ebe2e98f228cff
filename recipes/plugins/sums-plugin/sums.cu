#include <algorithm>

__global__ void add(const double *numbers, int count, double *sum) {
    double part = 0;
    for (int index = threadIdx.x; index < count; index += blockDim.x) part += numbers[index];
    atomicAdd(sum, part);
}

extern "C" const char *total(const double *numbers, int count, double *sum) {
    double *shared;  // The numbers, and then their sum.
    if (cudaError_t error = cudaMallocManaged(&shared, sizeof(double) * (count + 1)))
        return cudaGetErrorString(error);
    *std::copy_n(numbers, count, shared) = 0;
    add<<<1, 256>>>(shared, count, shared + count);
    cudaError_t error = cudaGetLastError();
    if (!error) error = cudaDeviceSynchronize();
    if (!error) *sum = shared[count];
    cudaFree(shared);
    return error ? cudaGetErrorString(error) : nullptr;
}
