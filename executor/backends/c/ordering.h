/* The routines of pijit/ops/primitives/ordering.py. */

#define PJ_PASSES(item, point) (is_right ? (item) <= (point) : (item) < (point))

/* Several points are searched for here only in a table that is found to be in order, since NumPy's
   results for any other depend on how it searches. */
static inline int pj_search(char dtype, const pj_array *arrays, const int is_right) {
    const pj_array table = arrays[0], points = arrays[1];
    int64_t size = table.shape[0], count = points.shape ? points.shape[0] : 1, place = 0;
    int64_t *places = arrays[2].data;
    if (dtype != 'd') return 0;
    if (count == 1) {
        double point = *(const double *)points.data;
        while (place < size) {
            int64_t middle = place + (size - place) / 2;
            if (PJ_PASSES(PJ_ITEM(double, table, middle), point)) place = middle + 1;
            else size = middle;
        }
        *places = place;
        return point == point;
    }
    if (!size || size > 1024 + 32 * count) return 0;
    for (int64_t i = 0; i < size; i++)
        if (!(PJ_ITEM(double, table, i ? i - 1 : 0) <= PJ_ITEM(double, table, i))) return 0;
    for (int64_t i = 0; i < count; i++) {
        double point = PJ_ITEM(double, points, i);
        int is_after = PJ_PASSES(PJ_ITEM(double, table, place - (place > 0)), point) | !place;
        int is_before = !PJ_PASSES(PJ_ITEM(double, table, place - (place == size)), point);
        if (!(is_after & (is_before | (place == size)))) { /* not in the last point's interval */
            place = 0;
            for (int64_t left = size; left > 1; left -= left / 2)
                place += PJ_PASSES(PJ_ITEM(double, table, place + left / 2), point) * (left / 2);
            place += PJ_PASSES(PJ_ITEM(double, table, place), point);
        }
        places[i] = point == point ? place : size;
    }
    return 1;
}

PJ_ROUTINE(pj_search_left) { return pj_search(dtype, arrays, 0); }
PJ_ROUTINE(pj_search_right) { return pj_search(dtype, arrays, 1); }
