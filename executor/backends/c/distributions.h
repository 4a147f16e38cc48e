/* Random numbers that are drawn one at a time, each from parameters of its own.

   `pj_takes_NAME` says whether `pj_draw_NAME` is for these parameters. It refuses all with which the
   generator's method might raise, warn or overflow, and leaves those to the method itself.

   A `Generator` has NumPy's own routines. Those of a `RandomState` and of Python's `random` cannot
   be reached, so they are written here, with the C library's functions and the same order of
   roundings. */
#include "bits.h"

__attribute__((const, nothrow)) double exp(double), log(double);

#define PJ_DRAW(type, name, condition, value, ...) \
    PJ_INLINE _Bool pj_takes_##name(pj_stream *s, ##__VA_ARGS__) { return condition; } \
    PJ_INLINE type pj_draw_##name(pj_stream *s, ##__VA_ARGS__) { return value; }
#define PJ_NUMPY(name, ...) s->numpy->name(PJ_BITS(s), ##__VA_ARGS__)

PJ_INLINE _Bool pj_is_within(double x, double low, double high) { return (x >= low) & (x <= high); }
PJ_INLINE _Bool pj_is_tame(double x) { return __builtin_fabs(x) <= 1e100; }
PJ_INLINE _Bool pj_is_positive(double x) { return pj_is_within(x, 1e-100, 1e100); }
PJ_INLINE _Bool pj_is_scale(double x) { return pj_is_tame(x) & (__builtin_copysign(1, x) > 0); }
PJ_INLINE _Bool pj_are_placed(double loc, double scale) { return pj_is_tame(loc) & pj_is_scale(scale); }
/* A uniform number to the power of 1 / x, or of -1 / x, is in range. */
PJ_INLINE _Bool pj_is_root(double x) { return pj_is_within(x, 0.06, 1e100); }
/* The exponential of such a Gaussian number is in range. */
PJ_INLINE _Bool pj_is_exponent(double mean, double sigma) { return __builtin_fabs(mean) + 15 * __builtin_fabs(sigma) < 700; }
PJ_INLINE _Bool pj_are_trials(int64_t n, double p) { return ((uint64_t)n <= INT32_MAX) & pj_is_within(p, 0, 1); }
PJ_INLINE _Bool pj_are_successes(double n, double p) { return pj_is_within(n, 1e-100, 1e9) & pj_is_within(p, 1e-6, 1); }
PJ_INLINE _Bool pj_is_interval(int64_t low, int64_t high, int is_closed, int64_t least, int64_t most) {
    return (is_closed ? low <= high : low < high) & (low >= least) & (high - !is_closed <= most);
}
/* A `RandomState` gives C's `long`, which has 32 bits on Windows. */
PJ_INLINE _Bool pj_fits_long(double most) { return sizeof(long) == 8 || most < 1e9; }
#define PJ_INTERVAL int64_t low, int64_t high, int is_closed, int64_t least, int64_t most

/* Both of NumPy's families. */
PJ_DRAW(double, random, 1, pj_unit(s))
PJ_DRAW(double, laplace, pj_are_placed(loc, scale), PJ_NUMPY(laplace, loc, scale), double loc, double scale)
PJ_DRAW(double, logistic, pj_are_placed(loc, scale), PJ_NUMPY(logistic, loc, scale), double loc, double scale)
PJ_DRAW(double, gumbel, pj_are_placed(loc, scale), PJ_NUMPY(gumbel, loc, scale), double loc, double scale)
PJ_DRAW(double, triangular, pj_is_tame(left) & pj_is_positive(right - left) & pj_is_within(mode, left, right),
        PJ_NUMPY(triangular, left, mode, right), double left, double mode, double right)
PJ_DRAW(int64_t, poisson, pj_is_within(lam, 0, 1e18), PJ_NUMPY(poisson, lam), double lam)

/* `Generator`. */
PJ_DRAW(float, random_f, 1, (int32_t)(pj_bits32(s) >> 8) * 0x1p-24f)
PJ_DRAW(float, standard_normal_f, 1, PJ_NUMPY(standard_normal_f))
PJ_DRAW(float, standard_exponential_f, 1, PJ_NUMPY(standard_exponential_f))
PJ_DRAW(double, uniform, pj_is_tame(low) & pj_is_scale(high - low), low + (high - low) * pj_unit(s), double low, double high)
PJ_DRAW(double, standard_normal, 1, pj_ziggurat(s, s->numpy->normal_layers, PJ_NORMAL_SPLIT, s->numpy->standard_normal))
PJ_DRAW(double, standard_exponential, 1,
        pj_ziggurat(s, s->numpy->exponential_layers, PJ_EXPONENTIAL_SPLIT, s->numpy->standard_exponential))
PJ_DRAW(double, standard_cauchy, 1, PJ_NUMPY(standard_cauchy))
PJ_DRAW(double, standard_gamma, pj_is_scale(shape), PJ_NUMPY(standard_gamma, shape), double shape)
PJ_DRAW(double, standard_t, pj_is_root(df / 2), PJ_NUMPY(standard_t, df), double df)
PJ_DRAW(double, normal, pj_are_placed(loc, scale), loc + scale * pj_draw_standard_normal(s), double loc, double scale)
PJ_DRAW(double, lognormal, pj_is_scale(sigma) & pj_is_exponent(mean, sigma), exp(pj_draw_normal(s, mean, sigma)),
        double mean, double sigma)
PJ_DRAW(double, exponential, pj_is_scale(scale), scale * pj_draw_standard_exponential(s), double scale)
PJ_DRAW(double, gamma, pj_is_scale(shape) & pj_is_scale(scale), scale * PJ_NUMPY(standard_gamma, shape), double shape, double scale)
PJ_DRAW(double, chisquare, pj_is_positive(df), PJ_NUMPY(chisquare, df), double df)
PJ_DRAW(double, beta, pj_is_positive(a) & pj_is_positive(b), PJ_NUMPY(beta, a, b), double a, double b)
PJ_DRAW(double, f, pj_is_root(above / 2) & pj_is_root(below / 2), PJ_NUMPY(f, above, below), double above, double below)
PJ_DRAW(double, pareto, pj_is_root(a / 2), PJ_NUMPY(pareto, a), double a)
PJ_DRAW(double, weibull, pj_is_root(a), PJ_NUMPY(weibull, a), double a)
PJ_DRAW(double, power, pj_is_root(a), PJ_NUMPY(power, a), double a)
PJ_DRAW(double, rayleigh, pj_is_scale(scale), PJ_NUMPY(rayleigh, scale), double scale)
PJ_DRAW(double, wald, pj_is_positive(mean) & pj_is_positive(scale), PJ_NUMPY(wald, mean, scale), double mean, double scale)
PJ_DRAW(double, vonmises, pj_are_placed(mu, kappa), PJ_NUMPY(vonmises, mu, kappa), double mu, double kappa)
PJ_DRAW(int64_t, zipf, pj_is_root(a - 1), PJ_NUMPY(zipf, a), double a)
PJ_DRAW(int64_t, geometric, pj_is_within(p, 1e-15, 1), PJ_NUMPY(geometric, p), double p)
PJ_DRAW(int64_t, binomial, pj_are_trials(n, p), PJ_NUMPY(binomial, p, n, s->binomial), int64_t n, double p)
PJ_DRAW(int64_t, negative_binomial, pj_are_successes(n, p), PJ_NUMPY(negative_binomial, n, p), double n, double p)
PJ_DRAW(int64_t, below, count > 0, pj_scaled_integer(s, count - 1), int64_t count)
PJ_DRAW(int64_t, integers, pj_is_interval(low, high, is_closed, least, most),
        low + pj_scaled_integer(s, high - !is_closed - low), PJ_INTERVAL)

/* `RandomState`. Its Gaussian is Marsaglia and Bray's polar method (1964). */
static __attribute__((unused)) double pj_polar_pair(pj_stream *s) {
    for (;;) {
        double x = 2 * pj_unit(s) - 1, y = 2 * pj_unit(s) - 1, square = x * x + y * y;
        if (square >= 1 || square == 0) continue;
        double stretch = __builtin_sqrt(-2 * log(square) / square);
        *s->spare = (pj_spare){1, stretch * x};
        return stretch * y;
    }
}

PJ_INLINE double pj_take_spare(pj_spare *spare) {
    double value = spare->value;
    *spare = (pj_spare){0};
    return value;
}

PJ_INLINE double pj_legacy_gauss(pj_stream *s) { return s->spare->is_there ? pj_take_spare(s->spare) : pj_polar_pair(s); }
PJ_INLINE double pj_waiting_time(pj_stream *s) { return -log(1 - pj_unit(s)); }

/* Below 1 it rejects from a power law joined to an exponential tail. Above, it is Marsaglia and
   Tsang's "A simple method for generating gamma variables" (2000). */
PJ_SELDOM double pj_legacy_gamma(pj_stream *s, double shape) {
    if (shape == 0 || shape == 1) return shape ? pj_waiting_time(s) : 0;
    while (shape < 1) {
        double u = pj_unit(s), limit = pj_waiting_time(s);
        if (u > 1 - shape) {
            double tail = -log((1 - u) / shape);
            u = 1 - shape + shape * tail, limit += tail;
        }
        double x = pow(u, 1 / shape);
        if (x <= limit) return x;
    }
    for (double d = shape - 1. / 3, c = 1 / __builtin_sqrt(9 * d);;) {
        double x = pj_legacy_gauss(s), root = 1 + c * x, v = root * root * root;
        if (root <= 0) continue;
        double u = pj_unit(s);
        if (u < 1 - 0.0331 * (x * x) * (x * x) || log(u) < 0.5 * x * x + d * (1 - v + log(v))) return d * v;
    }
}

/* It is Johnk's method (1964) for small parameters, and else a ratio of gamma numbers. */
PJ_SELDOM double pj_legacy_beta(pj_stream *s, double a, double b) {
    while (a <= 1 && b <= 1) {
        double x = pow(pj_unit(s), 1 / a), y = pow(pj_unit(s), 1 / b);
        if (x + y <= 1) return x / (x + y);
    }
    double x = pj_legacy_gamma(s, a), y = pj_legacy_gamma(s, b);
    return x / (x + y);
}

PJ_INLINE double pj_legacy_cauchy(pj_stream *s) {
    double above = pj_legacy_gauss(s);
    return above / pj_legacy_gauss(s);
}

PJ_INLINE double pj_legacy_t(pj_stream *s, double half) {
    double above = __builtin_sqrt(half) * pj_legacy_gauss(s);
    return above / __builtin_sqrt(pj_legacy_gamma(s, half));
}

/* The next two are from Kachitvichyanukul and Schmeiser, "Binomial random variate generation" (1988),
   for p up to 0.5. This is BINV, which starts again if it strays 10 deviations too far. */
PJ_SELDOM int64_t pj_binomial_by_inversion(pj_stream *s, int64_t n, double p) {
    double q = 1 - p, mean = n * p;
    if (s->inversion.n != n || s->inversion.p != p || !s->inversion.of_none)
        s->inversion.n = n, s->inversion.p = p, s->inversion.of_none = exp(n * log(q));
    for (int64_t most = pj_min(n, mean + 10 * __builtin_sqrt(mean * q + 1));;) {
        double u = pj_unit(s), chance = s->inversion.of_none;
        for (int64_t count = 0; count <= most; count++) {
            if (u <= chance) return count;
            u -= chance, chance = (n - count) * p * chance / ((count + 1) * q);
        }
    }
}

/* The error of Stirling's formula. The legacy stream rests on 13680, where the series has 13860. */
PJ_INLINE double pj_stirling(double x) {
    double square = x * x;
    return (13680 - (462 - (132 - (99 - 140 / square) / square) / square) / square) / x / 166320;
}

/* It says whether `v` is at most the chance of `y` over that of the mode. */
PJ_SELDOM _Bool pj_is_under_binomial(int64_t n, double p, int64_t mode, int64_t y, double v) {
    double q = 1 - p, variance = n * p * q, k = __builtin_llabs(y - mode);
    if (k <= 20 || k >= variance / 2 - 1) {
        double odds = p / q, ratio = 1;
        for (int64_t i = mode + 1; i <= y; i++) ratio *= odds * (n + 1) / i - odds;
        for (int64_t i = y + 1; i <= mode; i++) ratio /= odds * (n + 1) / i - odds;
        return v <= ratio;
    }
    double slack = k / variance * ((k * (k / 3 + 0.625) + 1. / 6) / variance + 0.5);
    double gaussian = -k * k / (2 * variance), height = log(v);
    if (height < gaussian - slack || height > gaussian + slack) return height < gaussian;
    double a = mode + 1, b = n + 1 - mode, c = y + 1, d = n + 1 - y;
    return height <= (mode + 0.5) * log(a / c) + (n - mode + 0.5) * log(b / d) + (y - mode) * log(d * p / (c * q)) +
                         pj_stirling(a) + pj_stirling(b) + pj_stirling(c) + pj_stirling(d);
}

/* This is BTPE, which rejects from a triangle, two parallelograms and two exponential tails. */
PJ_SELDOM int64_t pj_binomial_by_rejection(pj_stream *s, int64_t n, double p) {
    double q = 1 - p, peak = n * p + p, mode = __builtin_floor(peak), middle = mode + 0.5;
    double triangle = __builtin_floor(2.195 * __builtin_sqrt(n * p * q) - 4.6 * q) + 0.5;
    double left = middle - triangle, right = middle + triangle, rim = 0.134 + 20.5 / (15.3 + mode);
    double rise = (peak - left) / (peak - left * p), fall = (right - peak) / (right * q);
    rise *= 1 + rise / 2, fall *= 1 + fall / 2;
    double body = triangle * (1 + 2 * rim), with_left = body + rim / rise, area = with_left + rim / fall;
    for (;;) {
        double u = pj_unit(s) * area, v = pj_unit(s), x;
        if (u <= triangle) return __builtin_floor(middle - triangle * v + u);
        if (u <= body) {
            x = left + (u - triangle) / rim, v = v * rim + 1 - __builtin_fabs(mode - x + 0.5) / triangle;
            if (v > 1) continue;
        } else if (!v) continue;
        else if (u <= with_left) x = left + log(v) / rise, v = v * (u - body) * rise;
        else x = right - log(v) / fall, v = v * (u - with_left) * fall;
        if (x >= 0 && (int64_t)x <= n && pj_is_under_binomial(n, p, mode, x, v)) return x;
    }
}

PJ_INLINE int64_t pj_legacy_binomial(pj_stream *s, int64_t n, double p) {
    double rarer = p <= 0.5 ? p : 1 - p;
    int64_t count = (rarer * n <= 30 ? pj_binomial_by_inversion : pj_binomial_by_rejection)(s, n, rarer);
    return p <= 0.5 ? count : n - count;
}

PJ_DRAW(double, legacy_uniform, pj_is_tame(low) & pj_is_tame(high), pj_draw_uniform(s, low, high), double low, double high)
PJ_DRAW(double, legacy_standard_normal, 1, pj_legacy_gauss(s))
PJ_DRAW(double, legacy_standard_exponential, 1, pj_waiting_time(s))
PJ_DRAW(double, legacy_standard_cauchy, 1, pj_legacy_cauchy(s))
PJ_DRAW(double, legacy_standard_gamma, pj_is_scale(shape), pj_legacy_gamma(s, shape), double shape)
PJ_DRAW(double, legacy_standard_t, pj_is_root(df / 2), pj_legacy_t(s, df / 2), double df)
PJ_DRAW(double, legacy_normal, pj_are_placed(loc, scale), loc + scale * pj_legacy_gauss(s), double loc, double scale)
PJ_DRAW(double, legacy_lognormal, pj_takes_lognormal(s, mean, sigma), exp(mean + sigma * pj_legacy_gauss(s)), double mean, double sigma)
PJ_DRAW(double, legacy_exponential, pj_is_scale(scale), scale * pj_waiting_time(s), double scale)
PJ_DRAW(double, legacy_gamma, pj_takes_gamma(s, shape, scale), scale * pj_legacy_gamma(s, shape), double shape, double scale)
PJ_DRAW(double, legacy_chisquare, pj_is_positive(df), 2 * pj_legacy_gamma(s, df / 2), double df)
PJ_DRAW(double, legacy_beta, pj_is_root(a) & pj_is_root(b), pj_legacy_beta(s, a, b), double a, double b)
PJ_DRAW(double, legacy_pareto, pj_is_root(a), exp(pj_waiting_time(s) / a) - 1, double a)
PJ_DRAW(double, legacy_weibull, pj_is_root(a), pow(pj_waiting_time(s), 1 / a), double a)
PJ_DRAW(double, legacy_rayleigh, pj_is_scale(scale), scale * __builtin_sqrt(-2 * log1p(-pj_unit(s))), double scale)
PJ_DRAW(int64_t, legacy_geometric, pj_takes_geometric(s, p) && pj_fits_long(40 / p),
        p >= 1. / 3 ? PJ_NUMPY(geometric, p) : (int64_t)__builtin_ceil(log1p(-pj_unit(s)) / log(1 - p)), double p)
PJ_DRAW(int64_t, legacy_binomial, pj_are_trials(n, p), pj_legacy_binomial(s, n, p), int64_t n, double p)
PJ_DRAW(int64_t, legacy_poisson, pj_takes_poisson(s, lam) && pj_fits_long(lam), pj_draw_poisson(s, lam), double lam)
PJ_DRAW(int64_t, legacy_negative_binomial, pj_are_successes(n, p) && pj_fits_long((2 * n + 100) / p),
        PJ_NUMPY(poisson, (1 - p) / p * pj_legacy_gamma(s, n)), double n, double p)
PJ_DRAW(int64_t, legacy_below, count > 0 && pj_fits_long(count), pj_masked_integer(s, count - 1), int64_t count)
PJ_DRAW(int64_t, legacy_integers, pj_is_interval(low, high, is_closed, least, most),
        low + pj_masked_integer(s, high - !is_closed - low), PJ_INTERVAL)

/* Python's `random`. Its `gauss` is Box and Muller's (1958). */
static __attribute__((unused)) double pj_circular_pair(pj_stream *s) {
    double angle = pj_twister_unit(s) * 6.283185307179586;
    double radius = __builtin_sqrt(-2 * log(1 - pj_twister_unit(s)));
    *s->spare = (pj_spare){1, sin(angle) * radius};
    return cos(angle) * radius;
}

/* Kinderman and Monahan's ratio of uniform numbers (1977). The factor is the root of 8 / e. */
static __attribute__((unused)) double pj_ratio_of_uniforms(pj_stream *s) {
    for (;;) {
        double above = pj_twister_unit(s) - 0.5, below = 1 - pj_twister_unit(s);
        double z = 1.7155277699214135 * above / below;
        if (z * z / 4 <= -log(below)) return z;
    }
}

/* Below 1 it is Ahrens and Dieter's GS (1974), and above it Cheng's GB (1977), whose constants are
   log 4 and 1 + log 4.5. */
PJ_SELDOM double pj_python_gamma(pj_stream *s, double shape) {
    if (shape == 1) return pj_waiting_time(s);
    for (double b = (2.718281828459045 + shape) / 2.718281828459045; shape < 1;) {
        double p = b * pj_twister_unit(s), x = p <= 1 ? pow(p, 1 / shape) : -log((b - p) / shape);
        if (pj_twister_unit(s) <= (p <= 1 ? exp(-x) : pow(x, shape - 1))) return x;
    }
    for (double root = __builtin_sqrt(2 * shape - 1);;) {
        double u = pj_twister_unit(s);
        if (u <= 1e-7 || u >= 0.9999999) continue;
        double z = u * u * (1 - pj_twister_unit(s)), v = log(u / (1 - u)) / root, x = shape * exp(v);
        double r = shape - 1.3862943611198906 + (shape + root) * v - x;
        if (r + 2.504077396776274 - 4.5 * z >= 0 || r >= log(z)) return x;
    }
}

PJ_INLINE double pj_python_beta(pj_stream *s, double a, double b) {
    double x = pj_python_gamma(s, a);
    return x ? x / (x + pj_python_gamma(s, b)) : 0;
}

PJ_INLINE double pj_python_triangular(pj_stream *s, double low, double high, double peak) {
    double u = pj_twister_unit(s);
    return u > peak ? high + (low - high) * __builtin_sqrt((1 - u) * (1 - peak)) : low + (high - low) * __builtin_sqrt(u * peak);
}

/* Python subtracts such numbers with the same result whether they are ints or floats. */
PJ_INLINE _Bool pj_are_plain(double a, double b) { return (__builtin_fabs(a) < 0x1p52) & (__builtin_fabs(b) < 0x1p52); }

/* It is 0 if there are none, or if the range is too wide to count them. */
PJ_INLINE int64_t pj_steps(int64_t start, int64_t stop, int64_t step) {
    int64_t width;
    if (__builtin_sub_overflow(stop, start, &width) || !width || !step || (width < 0) != (step < 0)) return 0;
    return step == 1 ? width : pj_max((width + (step < 0 ? 1 : -1)) / step + 1, 0);
}

PJ_DRAW(double, python_random, 1, pj_twister_unit(s))
PJ_DRAW(double, python_uniform, pj_are_plain(a, b), a + (b - a) * pj_twister_unit(s), double a, double b)
PJ_DRAW(double, python_symmetric, pj_are_plain(low, high), pj_python_triangular(s, low, high, 0.5), double low, double high)
PJ_DRAW(double, python_triangular, pj_are_plain(low, high) & (low < high) & pj_is_within(mode, low, high),
        pj_python_triangular(s, low, high, (mode - low) / (high - low)), double low, double high, double mode)
PJ_DRAW(double, python_gauss, pj_is_tame(mu) & pj_is_tame(sigma),
        mu + (s->spare->is_there ? pj_take_spare(s->spare) : pj_circular_pair(s)) * sigma, double mu, double sigma)
PJ_DRAW(double, python_normalvariate, pj_is_tame(mu) & pj_is_tame(sigma), mu + pj_ratio_of_uniforms(s) * sigma, double mu, double sigma)
PJ_DRAW(double, python_lognormvariate, pj_is_exponent(mu, sigma), exp(mu + pj_ratio_of_uniforms(s) * sigma), double mu, double sigma)
PJ_DRAW(double, python_expovariate, pj_is_positive(__builtin_fabs(rate)), -log(1 - pj_twister_unit(s)) / rate, double rate)
PJ_DRAW(double, python_gammavariate, pj_is_positive(shape) & pj_is_positive(scale), pj_python_gamma(s, shape) * scale, double shape, double scale)
PJ_DRAW(double, python_betavariate, pj_is_positive(a) & pj_is_positive(b), pj_python_beta(s, a, b), double a, double b)
PJ_DRAW(double, python_paretovariate, pj_is_root(a), pow(1 - pj_twister_unit(s), -1 / a), double a)
PJ_DRAW(double, python_weibullvariate, pj_is_tame(scale) & pj_is_root(shape), scale * pow(pj_waiting_time(s), 1 / shape), double scale, double shape)
PJ_DRAW(int64_t, python_getrandbits, (count > 0) & (count < 64), pj_python_bits(s, count), int64_t count)
PJ_DRAW(int64_t, python_below, count > 0, pj_python_integer(s, count - 1), int64_t count)
PJ_DRAW(int64_t, python_randint, (a <= b) & ((uint64_t)(b - a) < INT64_MAX), a + pj_python_integer(s, b - a), int64_t a, int64_t b)
PJ_DRAW(int64_t, python_randrange, pj_steps(start, stop, step) > 0,
        start + step * pj_python_integer(s, pj_steps(start, stop, step) - 1), int64_t start, int64_t stop, int64_t step)
