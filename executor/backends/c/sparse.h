/* The routine of pijit/ops/primitives/sparse_products.py. It adds in SciPy's order. */

enum { PJ_ENTRIES_IN_A_CHUNK = 8192 };

typedef struct {
    const double *data, *x;
    const void *indices, *starts;
    double *result;
    int64_t lines, columns, chunks;
    int is_wide, is_by_columns;
} pj_compressed;

#define PJ_MULTIPLY_LINES(type) \
    for (int64_t line = first; line < end; line++) { \
        const type *indices = job->indices, *starts = job->starts; \
        int64_t k = starts[line], stop = starts[line + 1]; \
        if (columns > 1) \
            for (; k < stop; k++) { \
                const double factor = data[k], *from = x + columns * (job->is_by_columns ? line : indices[k]); \
                double *to = result + columns * (job->is_by_columns ? indices[k] : line); \
                _Pragma("omp simd") for (int64_t j = 0; j < columns; j++) to[j] += factor * from[j]; \
            } \
        else if (job->is_by_columns) \
            for (double factor = x[line]; k < stop; k++) result[indices[k]] += data[k] * factor; \
        else { \
            double total = 0; \
            for (; k < stop; k++) total += data[k] * x[indices[k]]; \
            result[line] = total; \
        } \
    }

PJ_HELPER int pj_multiply_chunk(const void *arguments, int64_t chunk) {
    const pj_compressed *job = arguments;
    const double *restrict data = job->data, *restrict x = job->x;
    double *restrict result = job->result;
    int64_t first = job->lines * chunk / job->chunks, end = job->lines * (chunk + 1) / job->chunks;
    int64_t columns = job->columns;
    if (job->is_wide) PJ_MULTIPLY_LINES(int64_t)
    else PJ_MULTIPLY_LINES(int32_t)
    return 0;
}

PJ_INLINE int pj_is_packed(const pj_array *array, int64_t stride) {
    return array->shape[0] < 2 || array->strides[0] == stride;
}

/* The operands are the dense factor, the data, the indices, the index pointer and a ruler. */
PJ_ROUTINE(pj_multiply_compressed, int index_size, int is_by_columns) {
    int64_t columns = ndim > 1 ? arrays[0].shape[1] : 1, lines = arrays[3].shape[0] - 1;
    int is_packed = pj_is_packed(&arrays[0], 8 * columns) && (columns < 2 || arrays[0].strides[1] == 8) &&
                    pj_is_packed(&arrays[1], 8) && pj_is_packed(&arrays[2], index_size) &&
                    pj_is_packed(&arrays[3], index_size);
    if (!is_packed || !columns) return 0;
    double *result = arrays[5].data;
    if (is_by_columns || columns > 1) __builtin_memset(result, 0, 8 * columns * arrays[5].shape[0]);
    int64_t wanted = is_by_columns ? 1 : pj_min(arrays[1].shape[0] * columns / PJ_ENTRIES_IN_A_CHUNK, 256);
    pj_compressed job = {arrays[1].data, arrays[0].data, arrays[2].data, arrays[3].data, result,
                         lines, columns, pj_max(wanted, 1), index_size == 8, is_by_columns};
    return !rt->parallel(pj_multiply_chunk, &job, job.chunks);
}
