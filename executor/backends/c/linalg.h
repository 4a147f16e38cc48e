/* The routines of pijit/ops/primitives/linalg.py, on stacks of float64 matrices. As in NumPy,
   float32 is widened first. They decline whatever LAPACK might judge differently, so they never
   fail. */

enum { PJ_MOST_ROWS = 48 };
/* A pivot that has cancelled to this share of its column may be zero with other roundings. */
#define PJ_DOUBTFUL 1e-10

/* L below the diagonal and U from it on. Row k was swapped with row swaps[k]. */
typedef struct {
    int64_t n, swaps[PJ_MOST_ROWS];
    double sign, factors[PJ_MOST_ROWS * PJ_MOST_ROWS];
} pj_lu;

/* How many matrices there are, or -1 if they are not for these routines. */
PJ_INLINE int64_t pj_small_matrices(char dtype, int ndim, const pj_array *stack) {
    if (dtype != 'd' || stack->shape[ndim - 1] > PJ_MOST_ROWS) return -1;
    int64_t count = 1;
    for (int axis = 0; axis < ndim - 2; axis++) count *= stack->shape[axis];
    return count;
}

PJ_HELPER void pj_load_matrix(const pj_array *stack, int ndim, int64_t number, double *to) {
    const char *from = stack->data;
    for (int axis = ndim - 3; axis >= 0; number /= stack->shape[axis--])
        from += number % stack->shape[axis] * stack->strides[axis];
    const int64_t *shape = stack->shape + ndim - 2, *strides = stack->strides + ndim - 2;
    for (int64_t i = 0; i < shape[0]; i++)
        for (int64_t j = 0; j < shape[1]; j++)
            *to++ = *(const double *)(from + i * strides[0] + j * strides[1]);
}

PJ_HELPER int pj_all_finite(const double *x, int64_t count) {
    int found = 1;
    for (int64_t i = 0; i < count; i++) found &= __builtin_isfinite(x[i]) != 0;
    return found;
}

PJ_INLINE void pj_subtract_row(double *restrict row, double times, const double *restrict other,
                               int64_t count) {
    for (int64_t j = 0; j < count; j++) row[j] = PJ_FMA(-times, other[j], row[j]);
}

PJ_INLINE void pj_swap_rows(double *x, int64_t first, int64_t second, int64_t columns) {
    for (int64_t j = 0; first != second && j < columns; j++) {
        double kept = x[first * columns + j];
        x[first * columns + j] = x[second * columns + j];
        x[second * columns + j] = kept;
    }
}

/* Elimination with row exchanges. Gives 0 if the matrix may be singular, or is not finite. */
PJ_HELPER int pj_factorise(const pj_array *stack, int ndim, int64_t number, pj_lu *lu) {
    int64_t n = lu->n = stack->shape[ndim - 1];
    double *a = lu->factors;
    pj_load_matrix(stack, ndim, number, a);
    lu->sign = 1;
    for (int64_t k = 0; k < n; k++) {
        int64_t best = k;
        for (int64_t i = k + 1; i < n; i++)
            if (__builtin_fabs(a[i * n + k]) > __builtin_fabs(a[best * n + k])) best = i;
        pj_swap_rows(a, k, lu->swaps[k] = best, n);
        if (best != k) lu->sign = -lu->sign;
        double pivot = a[k * n + k], subtracted = 0;
        for (int64_t j = 0; j < k; j++) subtracted += __builtin_fabs(a[k * n + j] * a[j * n + k]);
        if (!__builtin_isnormal(pivot) || __builtin_fabs(pivot) <= PJ_DOUBTFUL * subtracted) return 0;
        for (int64_t i = k + 1; i < n; i++)
            pj_subtract_row(a + i * n + k + 1, a[i * n + k] /= pivot, a + k * n + k + 1, n - k - 1);
    }
    return pj_all_finite(a, n * n);
}

/* Divides x by the upper triangle of u. Gives 0 unless the result is finite. */
PJ_HELPER int pj_substitute_back(const double *u, int64_t n, double *x, int64_t columns) {
    for (int64_t k = n - 1; k >= 0; k--) {
        if (!__builtin_isnormal(u[k * n + k])) return 0;
        for (int64_t j = 0; j < columns; j++) x[k * columns + j] /= u[k * n + k];
        for (int64_t i = 0; i < k; i++)
            pj_subtract_row(x + i * columns, u[i * n + k], x + k * columns, columns);
    }
    return pj_all_finite(x, n * columns);
}

PJ_HELPER int pj_divide_by_factors(const pj_lu *lu, double *x, int64_t columns) {
    int64_t n = lu->n;
    for (int64_t k = 0; k < n; k++) pj_swap_rows(x, k, lu->swaps[k], columns);
    for (int64_t k = 0; k < n; k++)
        for (int64_t i = k + 1; i < n; i++)
            pj_subtract_row(x + i * columns, lu->factors[i * n + k], x + k * columns, columns);
    return pj_substitute_back(lu->factors, n, x, columns);
}

PJ_HELPER int pj_invert_factors(const pj_lu *lu, double *x) {
    for (int64_t i = 0; i < lu->n; i++)
        for (int64_t j = 0; j < lu->n; j++) x[i * lu->n + j] = i == j;
    return pj_divide_by_factors(lu, x, lu->n);
}

/* Gives 0 if the product leaves the normal range on its way. */
PJ_HELPER int pj_multiply_pivots(const pj_lu *lu, double *product) {
    *product = lu->sign;
    for (int64_t k = 0; k < lu->n; k++)
        if (!__builtin_isnormal(*product *= lu->factors[k * lu->n + k])) return 0;
    return 1;
}

/* Sets the last result of a fallible primitive. */
PJ_INLINE int pj_succeed(const pj_array *flag) { return *(uint8_t *)flag->data = 1; }

PJ_ROUTINE(pj_solve) {
    int64_t count = pj_small_matrices(dtype, ndim, arrays), columns = arrays[1].shape[ndim - 1];
    double *x = arrays[2].data;
    pj_lu lu;
    for (int64_t number = 0; number < count; number++, x += lu.n * columns) {
        pj_load_matrix(arrays + 1, ndim, number, x);
        if (!pj_factorise(arrays, ndim, number, &lu) || !pj_divide_by_factors(&lu, x, columns)) return 0;
    }
    return count >= 0 && pj_succeed(arrays + 3);
}

PJ_ROUTINE(pj_solve_upper) {
    int64_t count = pj_small_matrices(dtype, ndim, arrays);
    int64_t n = arrays[0].shape[ndim - 1], columns = arrays[1].shape[ndim - 1];
    double *x = arrays[2].data, u[PJ_MOST_ROWS * PJ_MOST_ROWS];
    for (int64_t number = 0; number < count; number++, x += n * columns) {
        pj_load_matrix(arrays, ndim, number, u);
        pj_load_matrix(arrays + 1, ndim, number, x);
        if (!pj_substitute_back(u, n, x, columns)) return 0;
    }
    return count >= 0 && pj_succeed(arrays + 3);
}

PJ_ROUTINE(pj_inv) {
    int64_t count = pj_small_matrices(dtype, ndim, arrays);
    double *x = arrays[1].data;
    pj_lu lu;
    for (int64_t number = 0; number < count; number++, x += lu.n * lu.n)
        if (!pj_factorise(arrays, ndim, number, &lu) || !pj_invert_factors(&lu, x)) return 0;
    return count >= 0 && pj_succeed(arrays + 2);
}

PJ_ROUTINE(pj_det) {
    int64_t count = pj_small_matrices(dtype, ndim, arrays);
    double *dets = arrays[1].data;
    pj_lu lu;
    for (int64_t number = 0; number < count; number++)
        if (!pj_factorise(arrays, ndim, number, &lu) || !pj_multiply_pivots(&lu, dets + number)) return 0;
    return count >= 0;
}

PJ_ROUTINE(pj_slogdet) {
    int64_t count = pj_small_matrices(dtype, ndim, arrays);
    double *signs = arrays[1].data, *logs = arrays[2].data;
    pj_lu lu;
    for (int64_t number = 0; number < count; number++) {
        if (!pj_factorise(arrays, ndim, number, &lu)) return 0;
        signs[number] = lu.sign, logs[number] = 0;
        for (int64_t k = 0; k < lu.n; k++) {
            double pivot = lu.factors[k * lu.n + k];
            if (pivot < 0) signs[number] = -signs[number];
            logs[number] += __builtin_log(__builtin_fabs(pivot));
        }
    }
    return count >= 0;
}

PJ_ROUTINE(pj_adjugate) {
    int64_t count = pj_small_matrices(dtype, ndim, arrays);
    double *x = arrays[1].data, det;
    pj_lu lu;
    for (int64_t number = 0; number < count; number++) {
        if (!pj_factorise(arrays, ndim, number, &lu) || !pj_multiply_pivots(&lu, &det) ||
            !pj_invert_factors(&lu, x))
            return 0;
        for (int64_t i = 0; i < lu.n * lu.n; i++) *x++ *= det;
    }
    return count >= 0;
}

PJ_ROUTINE(pj_cholesky) {
    int64_t count = pj_small_matrices(dtype, ndim, arrays), n = arrays[0].shape[ndim - 1];
    double *l = arrays[1].data;
    for (int64_t number = 0; number < count; number++, l += n * n) {
        pj_load_matrix(arrays, ndim, number, l);
        for (int64_t j = 0; j < n; j++) {
            double least = PJ_DOUBTFUL * __builtin_fabs(l[j * n + j]);
            for (int64_t i = j; i < n; i++) {
                double rest = l[i * n + j];
                for (int64_t k = 0; k < j; k++) rest = PJ_FMA(-l[i * n + k], l[j * n + k], rest);
                if (i == j && !(rest > least)) return 0;
                l[j * n + i] = 0;
                l[i * n + j] = i == j ? __builtin_sqrt(rest) : rest / l[j * n + j];
            }
        }
    }
    return count >= 0 && pj_succeed(arrays + 2);
}
