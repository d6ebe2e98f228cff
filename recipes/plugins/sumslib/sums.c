#include <stddef.h>

/* Every backend has this function. It returns an error, or NULL. */
const char *total(const double *numbers, int count, double *sum) {
    for (*sum = 0; count > 0; count--) *sum += *numbers++;
    return NULL;
}
