/* Random draws that fill a whole array at once: places in a population, and random vectors.

   `pj_fill_NAME` takes the parameters, of which an array is its elements and their number, and then
   the result in the same way. It gives 0, before it has drawn, to leave the case to the generator's
   own method. */
#include "distributions.h"

#define PJ_FILL(name, ...) static __attribute__((unused)) _Bool pj_fill_##name(const pj_runtime *rt, pj_stream *s, __VA_ARGS__)
/* Does a fill whose result is of 32 bits, as a `RandomState`'s is on Windows, by way of one of 64. */
#define PJ_NARROWED(call, wide, narrow, count) ({                                      \
    int64_t *wide = rt->allocate(8.0 * (count));                                       \
    _Bool is_done = wide && (call);                                                    \
    for (int64_t at = 0; is_done && at < (count); at++) (narrow)[at] = wide[at];       \
    rt->release(wide);                                                                 \
    is_done; })
#define PJ_PLACES int64_t *restrict places, int64_t count

/* Scratch that is mostly small. It is null if there is no memory, and ends with `PJ_DONE`. */
#define PJ_SCRATCH(T, name, length) \
    T name##_room[128], *name = (length) <= 128 ? name##_room : rt->allocate((double)(length) * sizeof(T))
#define PJ_DONE(name) (name != name##_room ? rt->release(name) : (void)0, 1)

enum { PJ_SCALED, PJ_MASKED, PJ_AS_IN_PYTHON };

PJ_INLINE int64_t pj_place_up_to(pj_stream *s, int64_t most, int way) {
    return way == PJ_SCALED ? pj_scaled_integer(s, most) : way == PJ_MASKED ? pj_masked_integer(s, most) : pj_python_integer(s, most);
}

/* Fisher and Yates's shuffle, from the end down to `lowest`. */
PJ_INLINE void pj_shuffle(pj_stream *s, PJ_PLACES, int64_t lowest, int way) {
    for (int64_t i = count - 1; i >= lowest; i--) {
        int64_t j = pj_place_up_to(s, i, way), other = places[j];
        places[j] = places[i], places[i] = other;
    }
}

PJ_INLINE void pj_count_up(PJ_PLACES) {
    for (int64_t i = 0; i < count; i++) places[i] = i;
}

PJ_FILL(permutation, int64_t n, PJ_PLACES) { return pj_count_up(places, count), pj_shuffle(s, places, count, 1, PJ_MASKED), 1; }
PJ_FILL(python_shuffle, int64_t n, PJ_PLACES) { return pj_count_up(places, count), pj_shuffle(s, places, count, 1, PJ_AS_IN_PYTHON), 1; }

/* A set of places is a table with open addressing, of a power of 2 entries. */
PJ_INLINE int64_t pj_table_length(int64_t count) { return (int64_t)2 << (64 - __builtin_clzll(count | 1)); }

/* Adds the place. An entry holds one more than that, or 0. */
PJ_INLINE _Bool pj_is_new(int64_t *table, int64_t length, int64_t place) {
    for (uint64_t at = place * 0x9e3779b97f4a7c15 >> 20;; at++) {
        int64_t *entry = &table[at & (length - 1)];
        if (*entry == place + 1) return 0;
        if (!*entry) return *entry = place + 1, 1;
    }
}

/* Floyd's algorithm, or the end of a shuffle if much of a large population is wanted. */
PJ_FILL(distinct, int64_t n, int is_shuffled, PJ_PLACES) {
    if (count > n) return 0;
    int is_much = n > 10000 && count > n / (is_shuffled ? 50 : 20);
    int64_t length = is_much ? n : pj_table_length(count);
    PJ_SCRATCH(int64_t, table, length);
    if (!table) return 0;
    if (is_much) {
        pj_count_up(table, n);
        pj_shuffle(s, table, n, pj_max(n - count, 1), PJ_SCALED);
        __builtin_memcpy(places, table + n - count, count * sizeof *table);
        return PJ_DONE(table);
    }
    __builtin_memset(table, 0, length * sizeof *table);
    for (int64_t i = 0, last = n - count; i < count; i++, last++)
        if (!pj_is_new(table, length, places[i] = pj_scaled_integer(s, last))) pj_is_new(table, length, places[i] = last);
    if (is_shuffled) pj_shuffle(s, places, count, 1, PJ_SCALED);
    return PJ_DONE(table);
}

PJ_FILL(legacy_distinct, int64_t n, int is_shuffled, PJ_PLACES) {
    if (count > n) return 0;
    PJ_SCRATCH(int64_t, all, n);
    if (!all) return 0;
    pj_fill_permutation(rt, s, n, all, n);
    __builtin_memcpy(places, all, count * sizeof *all);
    return PJ_DONE(all);
}

/* Python draws from a pool if that is smaller than a set of the results, and else draws again after
   a repeat. */
PJ_FILL(python_sample, int64_t n, PJ_PLACES) {
    if (count > n) return 0;
    int64_t of_a_set = count > 5;
    while (of_a_set && of_a_set < 3 * count) of_a_set *= 4;
    int is_pooled = n <= 21 + of_a_set;
    int64_t length = is_pooled ? n : pj_table_length(count);
    PJ_SCRATCH(int64_t, table, length);
    if (!table) return 0;
    if (is_pooled) pj_count_up(table, n);
    else __builtin_memset(table, 0, length * sizeof *table);
    for (int64_t i = 0; i < count;) {
        int64_t last = n - 1 - i * is_pooled, place = pj_python_integer(s, last);
        if (is_pooled) places[i++] = table[place], table[place] = table[last];
        else if (pj_is_new(table, length, place)) places[i++] = place;
    }
    return PJ_DONE(table);
}

/* Gives the first of `length` places whose total exceeds `x`, as `bisect` finds it. */
PJ_INLINE int64_t pj_bisect(const double *totals, int64_t length, double x) {
    int64_t low = 0;
    for (int64_t high = length; low < high;) {
        int64_t middle = (low + high) >> 1, is_below = -(int64_t)(x < totals[middle]);
        high += (middle - high) & is_below, low += (middle + 1 - low) & ~is_below;
    }
    return low;
}

PJ_INLINE void pj_accumulate(const double *weights, int64_t n, double *totals) {
    double total = 0;
    for (int64_t i = 0; i < n; i++) totals[i] = total += weights[i];
}

PJ_INLINE void pj_normalise(double *totals, int64_t n) {
    double total = totals[n - 1];
    for (int64_t i = 0; i < n; i++) totals[i] /= total;
}

/* NumPy allows 1.49e-8 in a careful sum, which leaves room for the roundings of this one. */
PJ_INLINE _Bool pj_are_chances(const double *p, int64_t n, double *total) {
    _Bool are_chances = n < 10000000;
    double sum = 0;
    for (int64_t i = 0; i < n; i++) are_chances &= p[i] >= 0, sum += p[i];
    *total = sum;
    return are_chances && __builtin_fabs(sum - 1) < 1.3e-8;
}

PJ_FILL(weighted, int64_t n, const double *p, int64_t length, PJ_PLACES) {
    double total;
    if (length != n || !pj_are_chances(p, n, &total)) return 0;
    if (count == 1 && n <= 32) { /* counting has no branch to mispredict */
        double u = pj_unit(s), sum = 0;
        int64_t place = 0;
        for (int64_t i = 0; i < n - 1; i++) place += (sum += p[i]) / total <= u;
        return *places = place, 1;
    }
    PJ_SCRATCH(double, totals, n);
    if (!totals) return 0;
    pj_accumulate(p, n, totals), pj_normalise(totals, n);
    for (int64_t i = 0; i < count; i++) places[i] = pj_bisect(totals, n - 1, pj_unit(s));
    return PJ_DONE(totals);
}

/* Each round draws as many as are missing, from those that were left at its start. */
PJ_FILL(weighted_distinct, int64_t n, const double *p, int64_t length, PJ_PLACES) {
    double total;
    int64_t possible = 0;
    if (length != n || !pj_are_chances(p, n, &total)) return 0;
    for (int64_t i = 0; i < n; i++) possible += p[i] > 0;
    if (possible < count) return 0;
    PJ_SCRATCH(double, left, 2 * n);
    if (!left) return 0;
    __builtin_memcpy(left, p, n * sizeof *p);
    for (int64_t found = 0; found < count;) {
        pj_accumulate(left, n, left + n), pj_normalise(left + n, n);
        for (int64_t missing = count - found; missing--;) {
            int64_t place = pj_bisect(left + n, n - 1, pj_unit(s));
            if (left[place] > 0) left[place] = 0, places[found++] = place;
        }
    }
    return PJ_DONE(left);
}

PJ_FILL(python_choices, int64_t n, PJ_PLACES) {
    if (!n) return 0;
    for (int64_t i = 0; i < count; i++) places[i] = pj_twister_unit(s) * n;
    return 1;
}

/* Below the limit, ints have the same totals as floats. */
PJ_FILL(python_cumulative, int64_t n, const double *totals, int64_t length, PJ_PLACES) {
    if (length != n || !n || !pj_is_within(totals[n - 1], 1e-100, 0x1p52)) return 0;
    for (int64_t i = 0; i < count; i++) places[i] = pj_bisect(totals, n - 1, pj_twister_unit(s) * totals[n - 1]);
    return 1;
}

PJ_FILL(python_weighted, int64_t n, const double *weights, int64_t length, PJ_PLACES) {
    PJ_SCRATCH(double, totals, length);
    if (!totals) return 0;
    pj_accumulate(weights, length, totals);
    _Bool has_drawn = pj_fill_python_cumulative(rt, s, n, totals, length, places, count);
    return PJ_DONE(totals) && has_drawn;
}

/* Each count is a binomial share of the trials that are left. */
PJ_INLINE void pj_legacy_multinomial(pj_stream *s, int64_t n, int64_t *counts, const double *p, int64_t length) {
    double rest = 1;
    for (int64_t i = 0; i < length - 1 && n > 0; rest -= p[i++]) n -= counts[i] = pj_legacy_binomial(s, n, p[i] / rest);
    counts[length - 1] = n;
}

PJ_FILL(multinomial, int64_t n, const double *p, int64_t length, int is_legacy, int64_t *restrict counts, int64_t size) {
    _Bool are_chances = pj_are_trials(n, 0);
    double sum = 0;
    for (int64_t i = 0; i < length; i++) are_chances &= pj_is_within(p[i], 0, 1) & (sum <= 1 + 1e-13), sum += p[i];
    /* NumPy's versions differ on whether a legacy count that can only be 0 takes a number. */
    for (int64_t i = 0; is_legacy && i < length - 1; i++) are_chances &= n && p[i];
    if (!are_chances) return 0;
    __builtin_memset(counts, 0, size * sizeof *counts);
    for (int64_t *row = counts; row < counts + size; row += length)
        if (is_legacy) pj_legacy_multinomial(s, n, row, p, length);
        else PJ_NUMPY(multinomial, n, row, p, length, s->binomial);
    return 1;
}

/* They are gamma numbers over their sum. A `Generator` has another way if all of `alpha` are small. */
PJ_FILL(dirichlet, const double *alpha, int64_t length, int is_legacy, double *restrict shares, int64_t size) {
    _Bool are_positive = 1, are_small = 1;
    for (int64_t i = 0; i < length; i++) are_positive &= pj_is_positive(alpha[i]), are_small &= alpha[i] < 0.1;
    if (!are_positive || are_small) return 0;
    for (double *row = shares; row < shares + size; row += length) {
        double sum = 0;
        for (int64_t i = 0; i < length; i++) sum += row[i] = is_legacy ? pj_legacy_gamma(s, alpha[i]) : PJ_NUMPY(standard_gamma, alpha[i]);
        for (int64_t i = 0; i < length; i++) row[i] *= 1 / sum;
    }
    return 1;
}
