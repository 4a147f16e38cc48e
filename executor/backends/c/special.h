/* Special functions, with SciPy's values at the poles. Single precision is computed in double. */

double tgamma(double);
double lgamma_r(double, int *);

PJ_INLINE double pj_gammaln(double x) {
    int sign;
    return lgamma_r(x, &sign);
}

#define PJ_LINKS(t, T, f)                                                          \
    PJ_INLINE T pj_expit_##t(T x) {                                                \
        T tail = pj_exp_##t(-__builtin_fabs##f(x));                                \
        return (x < 0 ? tail : 1) / (1 + tail);                                    \
    }                                                                              \
    PJ_INLINE T pj_log_expit_##t(T x) {                                            \
        return -pj_logaddexp_##t(-x, 0);                                           \
    }                                                                              \
    /* Near a half, the logarithm would magnify the rounding of the odds. */       \
    PJ_INLINE T pj_logit_##t(T x) {                                                \
        T odds = (x < (T)0.25 ? x : 1) / (x < (T)0.25 ? 1 - x : 1);                \
        return pj_log_##t(odds) + 2 * atanh##f(x < (T)0.25 ? 0 : 2 * x - 1);       \
    }                                                                              \
    PJ_INLINE T pj_xlogy_##t(T x, T y) {                                           \
        return (x == 0 ? 0 : x) * pj_log_##t((x == 0) & (y == y) ? 1 : y);         \
    }                                                                              \
    PJ_INLINE T pj_xlog1py_##t(T x, T y) {                                         \
        return (x == 0 ? 0 : x) * log1p##f((x == 0) & (y == y) ? 0 : y);           \
    }
PJ_LINKS(f32, float, f) PJ_LINKS(f64, double, )

/* For x >= 0: the recurrence up to where the asymptotic series is exact.
   As `ops/primitives/special.py`. */
static __attribute__((const, unused)) double pj_polygamma_right(double x, int order) {
    static const double BERNOULLI[] = {1. / 6,  -1. / 30,     1. / 42, -1. / 30,
                                       5. / 66, -691. / 2730, 7. / 6};
    double passed = 0, factorial = 1;
    for (; x < 10 + 3 * order; x += 1) {
        double inverse = 1 / x, term = inverse;
        for (int k = 0; k < order; k++) term *= inverse;
        passed += term;
    }
    double inverse = 1 / x, power = 1;
    for (int k = 1; k <= order; k++) power *= inverse, factorial *= k;
    double series = inverse / 2, factor = (order + 1) * inverse * inverse / 2;
    for (int k = 1; k <= 7; k++) {
        series += BERNOULLI[k - 1] * factor;
        factor *= (double)(order + 2 * k) * (order + 2 * k + 1) / ((2 * k + 1) * (2 * k + 2)) *
                  inverse * inverse;
    }
    double total = passed + series * power + (order ? power / order : -pj_log_f64(x));
    return order & 1 ? factorial * total : -factorial * total;
}

PJ_INLINE _Bool pj_is_pole(double x) { return x <= 0 && x == __builtin_floor(x); }

PJ_INLINE double pj_polygamma(double x, int order) {
    if (!(x < 0)) return pj_polygamma_right(x, order);
    double sign = order & 1 ? -1 : 1;
    if (order && pj_is_pole(x)) return -sign * PJ_INFINITY;
    double periodic = pj_polygamma_right(x - __builtin_floor(x), order) -
                      sign * pj_polygamma_right(__builtin_ceil(x) - x, order);
    return periodic + sign * pj_polygamma_right(1 - x, order);
}

/* log gamma(x), less Stirling's formula, for x >= 20 */
PJ_INLINE double pj_stirling_rest(double x) {
    double r = 1 / x, z = r * r;
    return r * (1. / 12 - z * (1. / 360 - z * (1. / 1260 - z * (1. / 1680 - z / 1188))));
}

static __attribute__((const, unused)) double pj_beta_or_log(double a, double b, _Bool is_log) {
    if (a == -PJ_INFINITY || b == -PJ_INFINITY) return PJ_INFINITY;
    if (a != a || b != b) return pj_is_pole(a) || pj_is_pole(b) ? PJ_INFINITY : PJ_NAN;
    double low = a < b ? a : b, high = a < b ? b : a, sum = a + b;
    if (pj_is_pole(a) && pj_is_pole(b) && !is_log && __builtin_fmod(b, 2)) return -PJ_INFINITY;
    if (pj_is_pole(low)) {
        /* It is finite only where the pole of gamma(a + b) cancels this one. */
        if (!(high > 0 && pj_is_pole(sum) && high == __builtin_floor(high))) return PJ_INFINITY;
        double mirrored = pj_beta_or_log(1 - sum, high, is_log);
        return is_log || __builtin_fmod(high, 2) == 0 ? mirrored : -mirrored;
    }
    if (pj_is_pole(high)) return PJ_INFINITY;
    if (high == PJ_INFINITY && low < 0) /* the limit, with the sign of gamma(low) */
        return is_log ? PJ_INFINITY : __builtin_copysign(PJ_INFINITY, tgamma(low));
    if (pj_is_pole(sum) || (high == PJ_INFINITY && low < high))
        return is_log ? -PJ_INFINITY
                      : __builtin_copysign(0, tgamma(low)) * __builtin_copysign(1, tgamma(high));
    if (low > -80 && high < 80) {
        double beta = tgamma(high) / tgamma(sum) * tgamma(low);
        return is_log ? pj_log_f64(__builtin_fabs(beta)) : beta;
    }
    int signs[3] = {1, 1, 1};
    double size = lgamma_r(low, signs);
    if (high >= 20 && sum >= 20) /* the two large logarithms would cancel */
        size += low - (high - 0.5) * log1p(low / high) - low * pj_log_f64(sum) +
                (pj_stirling_rest(high) - pj_stirling_rest(sum));
    else
        size += lgamma_r(high, signs + 1) - lgamma_r(sum, signs + 2);
    return is_log ? size : signs[0] * signs[1] * signs[2] * pj_exp_f64(size);
}
