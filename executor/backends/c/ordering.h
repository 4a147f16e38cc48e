/* The routines of pijit/ops/primitives/ordering.py and interpolation.py. */

enum { PJ_SEARCH_CHUNK = 16384, PJ_MOST_CELLS = 65536, PJ_LONGEST_RANKED = 48 };

/* A table of doubles in order, cut into cells of equal width. A point's place then lies among the
   `window` items from its cell's start, which are one or two if the table is about even. */
typedef struct {
    const double *items;
    int64_t size, window;
    double low, scale;
    int32_t *starts; /* null if the window is the whole table */
} pj_table;

/* It never falls as the point rises, however it rounds. */
PJ_INLINE int64_t pj_cell_of(const pj_table *table, double point) {
    double inside = point > table->low ? point : table->low, high = table->items[table->size - 1];
    return (int64_t)(((inside < high ? inside : high) - table->low) * table->scale);
}

/* Gives 0 for a table that is out of order, since NumPy's results then depend on how it searches,
   and for one that takes longer to check than NumPy takes for `count` points. */
PJ_HELPER int pj_open_table(const pj_runtime *rt, const pj_array *from, int64_t count, pj_table *table) {
    const double *items = from->data;
    int64_t size = from->shape[0], falls = 0, cells = pj_max(2 * size, pj_min(count / 32, 4096));
    if (size < 2 || from->strides[0] != sizeof(double) || size > 4096 + 64 * count) return 0;
#pragma omp simd reduction(+ : falls)
    for (int64_t i = 1; i < size; i++) falls += !(items[i - 1] <= items[i]);
    *table = (pj_table){items, size, size, items[0]};
    double high = items[size - 1];
    int is_modest = items[0] > -1e150 && high < 1e150 && high - items[0] > 1e-150;
    if (falls || !is_modest || size < 8 || cells > PJ_MOST_CELLS || count < 2 * cells) return !falls;
    int32_t *starts = rt->allocate((cells + 2) * sizeof(int32_t));
    if (!starts) return 0;
    table->scale = cells / (high - items[0]), table->window = 1;
    for (int64_t cell = 0, at = 0; cell <= cells; cell++) {
        starts[cell] = at;
        while (at < size && pj_cell_of(table, items[at]) <= cell) at++;
        table->window = pj_max(table->window, at - starts[cell]);
    }
    for (int64_t cell = 0; cell <= cells; cell++) starts[cell] = pj_min(starts[cell], size - table->window);
    table->starts = starts;
    return 1;
}

enum { PJ_SEARCHES = 64 }; /* that go on side by side, as each of their steps waits for a load */

PJ_HELPER void pj_place_points(const pj_table *table, const pj_array *points, int64_t first, int64_t count,
                               int is_right, int64_t *restrict places) {
    const double *items = table->items;
    double own[PJ_SEARCHES];
    for (int64_t i = 0; i < count; i++) {
        own[i] = *(const double *)((const char *)points->data + (points->shape ? (first + i) * points->strides[0] : 0));
        places[i] = table->starts ? table->starts[pj_cell_of(table, own[i])] : 0;
    }
    for (int64_t left = table->window, step = 0; left; left -= step) {
        int64_t skipped = left / 2;
        step = skipped ? skipped : 1;
        for (int64_t i = 0; i < count; i++) {
            double item = items[places[i] + skipped];
            places[i] += step & -(int64_t)((item < own[i]) | (is_right & (item == own[i])));
        }
    }
    for (int64_t i = 0; i < count; i++) places[i] = own[i] == own[i] ? places[i] : table->size;
}

typedef struct {
    pj_table table;
    const pj_array *points, *arrays;
    int64_t count;
    void *results;
    int is_right;
} pj_lookup;

/* Runs a task on each chunk of the points. It gives nonzero to decline. */
PJ_HELPER int pj_look_up(const pj_runtime *rt, pj_task *task, const pj_array *table, pj_lookup job) {
    job.count = job.points->shape ? job.points->shape[0] : 1;
    if (!pj_open_table(rt, table, job.count, &job.table)) return 0;
    int declined = rt->parallel(task, &job, (job.count + PJ_SEARCH_CHUNK - 1) / PJ_SEARCH_CHUNK);
    if (job.table.starts) rt->release(job.table.starts);
    return !declined;
}

#define PJ_FOR_EACH_BLOCK(job, chunk) \
    for (int64_t at = chunk * PJ_SEARCH_CHUNK, end = pj_min(at + PJ_SEARCH_CHUNK, job->count), count; \
         (count = pj_min(PJ_SEARCHES, end - at)) > 0; at += count)

PJ_HELPER int pj_search_chunk(const void *arguments, int64_t chunk) {
    const pj_lookup *job = arguments;
    PJ_FOR_EACH_BLOCK(job, chunk)
        pj_place_points(&job->table, job->points, at, count, job->is_right, (int64_t *)job->results + at);
    return 0;
}

/* One point is searched for as NumPy does it, so the table need not be in order. */
#define PJ_BISECT(type) \
    for (type point = *(const type *)arrays[1].data; place < size;) { \
        int64_t middle = place + (size - place) / 2; \
        type item = PJ_ITEM(type, arrays[0], middle); \
        if (item != item || point != point) return 0; \
        if (is_right ? item <= point : item < point) place = middle + 1; \
        else size = middle; \
    }

PJ_ROUTINE(pj_search, int is_right) {
    if (arrays[1].shape && arrays[1].shape[0] != 1) {
        pj_lookup job = {.points = &arrays[1], .results = arrays[2].data, .is_right = is_right};
        return dtype == 'd' && pj_look_up(rt, pj_search_chunk, &arrays[0], job);
    }
    int64_t size = arrays[0].shape[0], place = 0;
    if (dtype == 'd') PJ_BISECT(double)
    else if (dtype == 'f') PJ_BISECT(float)
    else if (dtype == PJ_INT64) PJ_BISECT(int64_t)
    else return 0;
    *(int64_t *)arrays[2].data = place;
    return 1;
}

PJ_ROUTINE(pj_digitize, int includes_right) {
    pj_lookup job = {.points = &arrays[0], .results = arrays[2].data, .is_right = !includes_right};
    return *(uint8_t *)arrays[3].data = dtype == 'd' && pj_look_up(rt, pj_search_chunk, &arrays[1], job);
}

/* NumPy has more to try where this formula gives a NaN. */
PJ_HELPER int pj_interpolate_chunk(const void *arguments, int64_t chunk) {
    const pj_lookup *job = arguments;
    const double *knots = job->table.items, *values = job->arrays[2].data;
    double left = *(double *)job->arrays[3].data, right = *(double *)job->arrays[4].data;
    int64_t places[PJ_SEARCHES], last = job->table.size - 1, step = job->points->shape ? job->points->strides[0] : 0;
    int has_nan = 0;
    PJ_FOR_EACH_BLOCK(job, chunk) {
        pj_place_points(&job->table, job->points, at, count, 1, places);
        for (int64_t i = 0; i < count; i++) {
            double point = *(const double *)((const char *)job->points->data + (at + i) * step), found;
            int64_t low = places[i] - 1;
            if (low < 0) found = left;
            else if (point == knots[low]) found = values[low];
            else if (low == last) found = point == point ? right : point;
            else {
                double slope = (values[low + 1] - values[low]) / (knots[low + 1] - knots[low]);
                found = slope * (point - knots[low]) + values[low];
                has_nan |= found != found;
            }
            ((double *)job->results)[at + i] = found;
        }
    }
    return has_nan;
}

PJ_ROUTINE(pj_interpolate, int is_real) {
    pj_lookup job = {.points = &arrays[0], .arrays = arrays, .results = arrays[5].data};
    int is_taken = is_real && ndim <= 1 && arrays[2].strides[0] == sizeof(double);
    return is_taken && pj_look_up(rt, pj_interpolate_chunk, &arrays[1], job);
}

/* Short rows are sorted by counting the items below each, which takes no branch. Where NumPy's
   result depends on its algorithm, as for equal items or NaNs, this declines. */
#define PJ_RANK(type) \
    for (int64_t row = 0; row < count; row++) { \
        const char *from = pj_row_of(&arrays[0], ndim, axis, row); \
        char *to = pj_row_of(&arrays[1], ndim, axis, row); \
        type items[PJ_LONGEST_RANKED]; \
        uint8_t taken[PJ_LONGEST_RANKED] = {0}; \
        for (int64_t i = 0; i < length; i++) items[i] = *(const type *)(from + i * arrays[0].strides[axis]); \
        for (int64_t i = 0; i < length; i++) { \
            type item = items[i]; \
            int64_t rank = 0; \
            _Pragma("omp simd reduction(+ : rank)") \
            for (int64_t j = 0; j < length; j++) rank += items[j] < item; \
            int is_ambiguous = gives_order || (item == 0 && (type)0.5); \
            if (item != item || (taken[rank] && is_ambiguous && !is_stable)) return 0; \
            void *place = to + (rank + taken[rank]++) * arrays[1].strides[axis]; \
            if (gives_order) *(int64_t *)place = i; \
            else *(type *)place = item; \
        } \
    }

PJ_INLINE int pj_rank(char dtype, int ndim, const pj_array *arrays, int axis, int is_stable, const int gives_order) {
    int64_t length = arrays[0].shape[axis], count = 1;
    for (int other = 0; other < ndim; other++) count *= other == axis ? 1 : arrays[0].shape[other];
    if (length > PJ_LONGEST_RANKED || (count * length > 512 && length > 8)) return 0; /* NumPy is as quick */
    if (dtype == 'd') PJ_RANK(double)
    else if (dtype == 'f') PJ_RANK(float)
    else if (dtype == PJ_INT64) PJ_RANK(int64_t)
    else return 0;
    return 1;
}

PJ_ROUTINE(pj_sort, int axis, int is_stable) { return pj_rank(dtype, ndim, arrays, axis, is_stable, 0); }
PJ_ROUTINE(pj_argsort, int axis, int is_stable) { return pj_rank(dtype, ndim, arrays, axis, is_stable, 1); }
