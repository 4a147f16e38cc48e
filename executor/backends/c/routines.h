/* Library primitives for the cases where a return to Python would cost more than the work.

   A routine is `int name(const pj_runtime *rt, char dtype, int ndim, const pj_array *arrays, ...)`.
   `dtype` is NumPy's character for the first operand and `ndim` its rank. The arrays are the
   operands, with any strides, and then the results, in C order. The primitive's `constants` follow.
   It gives 1 if it has filled the results, and 0 to leave the case to the primitive's `numpy`. */

#define PJ_HELPER static __attribute__((noinline, unused))
#define PJ_ROUTINE(name, ...) \
    PJ_HELPER int name(const pj_runtime *rt, char dtype, int ndim, const pj_array *arrays, ##__VA_ARGS__)

enum { PJ_INT64 = sizeof(long) == 8 ? 'l' : 'q' };

/* Gives the start of one of an array's lines along an axis. */
PJ_INLINE char *pj_row_of(const pj_array *array, int ndim, int axis, int64_t number) {
    char *row = array->data;
    for (int other = ndim - 1; other >= 0; other--)
        if (other != axis) row += number % array->shape[other] * array->strides[other], number /= array->shape[other];
    return row;
}

#include "linalg.h"
#include "heaps.h"
#include "filters.h"
#include "ordering.h"
#include "sparse.h"
#include "fourier.h"
#include "masks.h"
