// One source for CUDA and HIP, whose runtimes differ only in their prefix.
#ifdef __HIP__
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#define BACKEND "rocm"
#else
#include <cuda_runtime.h>
#define GPU(name) cuda##name
#define BACKEND "cuda"
#endif

#include "backend.h"

namespace {

constexpr int TILE = 16;

// Each block computes one tile of c, from tiles of a and b that it holds in shared memory.
__global__ void matmul(const double *a, const double *b, double *c, int rows, int inner,
                       int columns) {
    __shared__ double left[TILE][TILE], right[TILE][TILE];
    const int x = threadIdx.x, y = threadIdx.y;
    const int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    double sum = 0;
    for (int start = 0; start < inner; start += TILE) {
        left[y][x] = row < rows && start + x < inner ? a[size_t(row) * inner + start + x] : 0;
        right[y][x] =
            column < columns && start + y < inner ? b[size_t(start + y) * columns + column] : 0;
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    if (row < rows && column < columns) c[size_t(row) * columns + column] = sum;
}

struct Buffer {
    double *data = nullptr;
    size_t bytes;
    Buffer(int rows, int columns) : bytes(sizeof(double) * rows * columns) {}
    ~Buffer() {
        if (data) (void)GPU(Free)(data);
    }
};

}  // namespace

#define TRY(call) \
    if (GPU(Error_t) error = (call)) return GPU(GetErrorString)(error)

const char *backend_name(void) { return BACKEND; }

const char *backend_matmul(const double *a, const double *b, double *c, int rows, int inner,
                           int columns) {
    Buffer left(rows, inner), right(inner, columns), product(rows, columns);
    TRY(GPU(Malloc)(&left.data, left.bytes));
    TRY(GPU(Malloc)(&right.data, right.bytes));
    TRY(GPU(Malloc)(&product.data, product.bytes));
    TRY(GPU(Memcpy)(left.data, a, left.bytes, GPU(MemcpyHostToDevice)));
    TRY(GPU(Memcpy)(right.data, b, right.bytes, GPU(MemcpyHostToDevice)));
    const dim3 grid((columns + TILE - 1) / TILE, (rows + TILE - 1) / TILE), block(TILE, TILE);
    matmul<<<grid, block>>>(left.data, right.data, product.data, rows, inner, columns);
    TRY(GPU(GetLastError)());
    TRY(GPU(Memcpy)(c, product.data, product.bytes, GPU(MemcpyDeviceToHost)));
    return nullptr;
}
