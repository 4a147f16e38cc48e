/* The routine of pijit/ops/primitives/fourier.py, for lengths with no prime factor over 5.

   It is Stockham's algorithm, on real and imaginary parts that lie apart. Several lines are
   interleaved, so that the innermost loops run as vectors. An inverse is the conjugate of the
   transform of the conjugate. */

enum { PJ_FFT, PJ_IFFT, PJ_RFFT, PJ_IRFFT }; /* as in fourier.py */
enum { PJ_LINES_TOGETHER = 8, PJ_LONGEST_TOGETHER = 16384, PJ_POINTS_IN_A_CHUNK = 8192 };

typedef struct { double re, im; } pj_pair;
typedef struct { double *re, *im; } pj_parts;

PJ_INLINE pj_pair pj_plus(pj_pair a, pj_pair b) { return (pj_pair){a.re + b.re, a.im + b.im}; }
PJ_INLINE pj_pair pj_minus(pj_pair a, pj_pair b) { return (pj_pair){a.re - b.re, a.im - b.im}; }
PJ_INLINE pj_pair pj_scaled(pj_pair a, double x) { return (pj_pair){a.re * x, a.im * x}; }
PJ_INLINE pj_pair pj_mirrored(pj_pair a) { return (pj_pair){a.re, -a.im}; }
PJ_INLINE pj_pair pj_turned(pj_pair a) { return (pj_pair){a.im, -a.re}; } /* times -i */
PJ_INLINE pj_pair pj_times(pj_pair a, pj_pair b) {
    return (pj_pair){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
PJ_INLINE pj_pair pj_part(pj_parts x, int64_t at) { return (pj_pair){x.re[at], x.im[at]}; }
PJ_INLINE void pj_put(pj_parts x, int64_t at, pj_pair a) { x.re[at] = a.re, x.im[at] = a.im; }

/* Fills in exp(-2 pi i k / n). Each is at most one product away from a sine and a cosine. */
PJ_HELPER void pj_roots_of_one(int64_t n, pj_pair *roots) {
    int64_t last = n % 8 ? n / 2 : n / 8, step = 1;
    while (step * step < last) step *= 2;
    for (int64_t k = 0; k <= last; k++) {
        double angle = -6.283185307179586 * k / n;
        if (k < step || !(k & (step - 1))) roots[k] = (pj_pair){__builtin_cos(angle), __builtin_sin(angle)};
        else roots[k] = pj_times(roots[k & (step - 1)], roots[k & -step]);
    }
    if (n % 8 == 0) roots[last] = (pj_pair){0.7071067811865476, -0.7071067811865476};
    for (int64_t k = 0; n % 8 == 0 && k < last; k++) roots[n / 4 - k] = pj_turned(pj_mirrored(roots[k]));
    for (int64_t k = 0; n % 4 == 0 && k <= n / 4; k++) roots[n / 4 + k] = pj_turned(roots[k]);
    for (int64_t k = 1; 2 * k < n; k++) roots[n - k] = pj_mirrored(roots[k]);
}

PJ_INLINE void pj_butterfly(const int radix, pj_pair *x) {
    pj_pair first = x[0], sum = pj_plus(x[1], x[radix - 1]), gap = pj_turned(pj_minus(x[1], x[radix - 1]));
    if (radix == 2) {
        x[0] = pj_plus(first, x[1]), x[1] = pj_minus(first, x[1]);
    } else if (radix == 3) {
        pj_pair middle = pj_minus(first, pj_scaled(sum, 0.5)), side = pj_scaled(gap, 0.8660254037844386);
        x[0] = pj_plus(first, sum), x[1] = pj_plus(middle, side), x[2] = pj_minus(middle, side);
    } else if (radix == 4) {
        pj_pair even = pj_plus(first, x[2]), odd = pj_minus(first, x[2]);
        x[0] = pj_plus(even, sum), x[2] = pj_minus(even, sum), x[1] = pj_plus(odd, gap), x[3] = pj_minus(odd, gap);
    } else {
        const double cos1 = 0.30901699437494745, cos2 = -0.8090169943749475;
        const double sin1 = 0.9510565162951535, sin2 = 0.5877852522924731;
        pj_pair sum2 = pj_plus(x[2], x[3]), gap2 = pj_turned(pj_minus(x[2], x[3]));
        pj_pair middle1 = pj_plus(first, pj_plus(pj_scaled(sum, cos1), pj_scaled(sum2, cos2)));
        pj_pair middle2 = pj_plus(first, pj_plus(pj_scaled(sum, cos2), pj_scaled(sum2, cos1)));
        pj_pair side1 = pj_plus(pj_scaled(gap, sin1), pj_scaled(gap2, sin2));
        pj_pair side2 = pj_minus(pj_scaled(gap, sin2), pj_scaled(gap2, sin1));
        x[0] = pj_plus(first, pj_plus(sum, sum2));
        x[1] = pj_plus(middle1, side1), x[4] = pj_minus(middle1, side1);
        x[2] = pj_plus(middle2, side2), x[3] = pj_minus(middle2, side2);
    }
}

#define PJ_FOR_EACH_LEG _Pragma("GCC unroll 5") for (int j = 0; j < radix; j++)
#ifdef __clang__ /* `omp simd` would put a loop's own arrays in memory */
#define PJ_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define PJ_INDEPENDENT _Pragma("GCC ivdep")
#endif

PJ_INLINE void pj_fourier_pass(const int radix, pj_parts from, pj_parts to, int64_t groups, int64_t width,
                               const pj_pair *roots, int64_t turn) {
    for (int64_t p = 0; p < groups; p++) {
        pj_pair own[5];
        PJ_FOR_EACH_LEG own[j] = roots[j * p * turn];
        PJ_INDEPENDENT for (int64_t q = 0; q < width; q++) {
            pj_pair x[5];
            PJ_FOR_EACH_LEG x[j] = pj_part(from, (p + j * groups) * width + q);
            pj_butterfly(radix, x);
            PJ_FOR_EACH_LEG pj_put(to, (radix * p + j) * width + q, j ? pj_times(x[j], own[j]) : x[0]);
        }
    }
}

/* Transforms `width` lines of `n` points in `x`, for which it may trade places with `spare`. */
PJ_HELPER void pj_stockham(pj_parts *x, pj_parts *spare, int64_t n, int64_t width, const pj_pair *roots, int64_t turn) {
    for (int radix; n > 1; width *= radix, turn *= radix) {
        pj_parts from = *x, to = *spare;
        if (n % 4 == 0) pj_fourier_pass(radix = 4, from, to, n /= 4, width, roots, turn);
        else if (n % 5 == 0) pj_fourier_pass(radix = 5, from, to, n /= 5, width, roots, turn);
        else if (n % 3 == 0) pj_fourier_pass(radix = 3, from, to, n /= 3, width, roots, turn);
        else pj_fourier_pass(radix = 2, from, to, n /= 2, width, roots, turn);
        *x = to, *spare = from;
    }
}

/* A real line of `2 * half` points is transformed as `half` complex ones. This turns that spectrum
   into twice the line's own, and the conjugates the other way. */
PJ_HELPER void pj_untangle(pj_parts x, int64_t half, int64_t width, const pj_pair *roots) {
    for (int64_t k = 0; 2 * k <= half; k++) {
        pj_pair root = roots[k];
        PJ_INDEPENDENT for (int64_t q = 0; q < width; q++) {
            pj_pair low = pj_part(x, k * width + q), high = pj_mirrored(pj_part(x, (half - k) * width + q));
            pj_pair even = pj_plus(low, high), odd = pj_times(pj_turned(pj_minus(low, high)), root);
            pj_put(x, (half - k) * width + q, pj_mirrored(pj_minus(even, odd)));
            pj_put(x, k * width + q, pj_plus(even, odd));
        }
    }
}

typedef struct {
    const pj_runtime *rt;
    const pj_array *from, *to;
    const pj_pair *roots;
    int ndim, axis, kind;
    int64_t n, lines, together, each_chunk;
    double scale;
} pj_transform;

/* Gives nonzero if a result is not finite, since which are then NaN depends on the algorithm. */
PJ_HELPER int pj_transform_lines(const pj_transform *job, int64_t first, int64_t width, pj_parts x, pj_parts spare) {
    int kind = job->kind, is_real = kind >= PJ_RFFT;
    int64_t points = job->n >> is_real, step = job->from->strides[job->axis], reach = job->to->strides[job->axis];
    /* Where the two parts of a point lie: a real line has them in neighbouring elements. */
    int64_t gap = kind == PJ_RFFT ? step : 8, to_gap = kind == PJ_IRFFT ? reach : 8;
    double sign = kind & 1 ? -1 : 1, scale = kind == PJ_RFFT ? job->scale / 2 : job->scale, doubt = 0;
    const char *from[PJ_LINES_TOGETHER];
    char *to[PJ_LINES_TOGETHER];
    step <<= kind == PJ_RFFT, reach <<= kind == PJ_IRFFT;
    for (int64_t q = 0; q < width; q++) {
        from[q] = pj_row_of(job->from, job->ndim, job->axis, first + q);
        to[q] = pj_row_of(job->to, job->ndim, job->axis, first + q);
    }
    for (int64_t q = 0; q < width; q++)
        for (int64_t k = 0; k < points + (kind == PJ_IRFFT); k++) {
            const char *point = from[q] + k * step;
            pj_put(x, k * width + q, (pj_pair){*(const double *)point, sign * *(const double *)(point + gap)});
        }
    if (kind == PJ_IRFFT) {
        for (int64_t q = 0; q < width; q++) doubt += 0 * x.im[q] + 0 * x.im[points * width + q];
        for (int64_t q = 0; q < width; q++) x.im[q] = x.im[points * width + q] = 0;
        pj_untangle(x, points, width, job->roots);
    }
    pj_stockham(&x, &spare, points, width, job->roots, 1 + is_real);
    if (kind == PJ_RFFT) {
        for (int64_t q = 0; q < width; q++) pj_put(x, points * width + q, pj_part(x, q));
        pj_untangle(x, points++, width, job->roots);
    }
#pragma omp simd reduction(+ : doubt)
    for (int64_t at = 0; at < points * width; at++) doubt += 0 * x.re[at] + 0 * x.im[at];
    for (int64_t q = 0; q < width; q++)
        for (int64_t k = 0; k < points; k++) {
            char *point = to[q] + k * reach;
            *(double *)point = scale * x.re[k * width + q] + 0.0; /* so that no zero has a sign */
            *(double *)(point + to_gap) = sign * scale * x.im[k * width + q] + 0.0;
        }
    return doubt != 0;
}

PJ_HELPER int pj_transform_chunk(const void *arguments, int64_t chunk) {
    const pj_transform *job = arguments;
    int64_t room = (job->n + 1) * job->together + 24, end = pj_min((chunk + 1) * job->each_chunk, job->lines);
    double *memory = job->rt->allocate(32.0 * room);
    if (!memory) return 1;
    pj_parts x = {memory, memory + room}, spare = {memory + 2 * room, memory + 3 * room};
    int declines = 0;
    for (int64_t line = chunk * job->each_chunk; line < end; line += job->together)
        declines |= pj_transform_lines(job, line, pj_min(job->together, end - line), x, spare);
    job->rt->release(memory);
    return declines;
}

/* The result is divided by the length to the power `halves / 2`. */
PJ_ROUTINE(pj_fourier, int kind, int axis, int halves) {
#ifdef PJ_EXACT
    return 0;
#endif
    const pj_array *to = &arrays[1 + (kind == PJ_IRFFT)];
    int64_t n = (kind == PJ_RFFT ? arrays : to)->shape[axis], rest = n, lines = 1;
    for (int factor = 2; factor <= 5; factor++)
        while (rest % factor == 0) rest /= factor;
    if ((dtype != 'd' && dtype != 'D') || rest > 1 || (kind >= PJ_RFFT && n % 2)) return 0;
    for (int other = 0; other < ndim; other++) lines *= other == axis ? 1 : to->shape[other];
    pj_pair *roots = lines ? rt->allocate(16.0 * n) : 0;
    if (!roots) return 0;
    pj_roots_of_one(n, roots);
    int64_t together = n > PJ_LONGEST_TOGETHER ? 1 : pj_min(lines, PJ_LINES_TOGETHER);
    int64_t each_chunk = together * (1 + pj_max(PJ_POINTS_IN_A_CHUNK / (n * together), lines / together / 256));
    double scale = 1 / (halves == 2 ? n : halves ? __builtin_sqrt(n) : 1);
    pj_transform job = {rt, arrays, to, roots, ndim, axis, kind, n, lines, together, each_chunk, scale};
    int declined = rt->parallel(pj_transform_chunk, &job, (lines + each_chunk - 1) / each_chunk);
    rt->release(roots);
    return !declined;
}
