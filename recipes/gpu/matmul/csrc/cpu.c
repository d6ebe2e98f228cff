#include <stddef.h>

#include "backend.h"

const char *backend_name(void) { return "cpu"; }

const char *backend_matmul(const double *a, const double *b, double *c, int rows, int inner,
                           int columns) {
    for (size_t row = 0; row < (size_t)rows; row++)
        for (size_t column = 0; column < (size_t)columns; column++) {
            double sum = 0;
            for (size_t k = 0; k < (size_t)inner; k++)
                sum += a[row * inner + k] * b[k * columns + column];
            c[row * columns + column] = sum;
        }
    return NULL;
}
