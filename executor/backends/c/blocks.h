/* The functions of the C library, for a block of arguments at a time. Kernels include it on demand.

   Each has a quick form without branches or tables, for its usual arguments. Any other, such as a NaN,
   a huge angle or one whose result overflows, goes to the C library, which also sets the status flags.

   sin, cos, exp2, log2, log10, pow and cbrt are within 1 ULP, so a result that a float can hold is
   exact. The rest are within 4, as glibc's vector forms are. Single precision is computed in double. */

/* A number to twice the precision, as an unevaluated sum. */
typedef struct { double high, low; } pj_wide;
#define PJ_HALF_PI ((pj_wide){0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54})
#define PJ_LN2 ((pj_wide){0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56})
#define PJ_LN2_SHORT 0x1.62e42feep-1 /* whose multiples are exact */
#define PJ_LN2_REST 0x1.a39ef35793c76p-33
#define PJ_ROUNDER 0x1.8p52 /* adding it leaves the nearest integer in the low bits */
#define PJ_ABS __builtin_fabs

PJ_INLINE pj_wide pj_wide_sum(double a, double b) {
    double sum = a + b, of_b = sum - a;
    return (pj_wide){sum, (a - (sum - of_b)) + (b - of_b)};
}
PJ_INLINE pj_wide pj_large_plus_small(double a, double b) { return (pj_wide){a + b, (a - (a + b)) + b}; }
PJ_INLINE pj_wide pj_wide_product(pj_wide a, pj_wide b) {
    double high = a.high * b.high, lost = PJ_FMA(a.high, b.high, -high);
    return (pj_wide){high, PJ_FMA(a.high, b.low, PJ_FMA(a.low, b.high, lost))};
}
PJ_INLINE double pj_rounded(pj_wide x) { return x.high + x.low; }

/* The coefficients go from the constant upwards. Those of even and of odd powers are two short chains. */
#define PJ_POLYNOMIAL(x, ...) \
    pj_polynomial(x, (const double[]){__VA_ARGS__}, sizeof (double[]){__VA_ARGS__} / sizeof(double))
PJ_INLINE double pj_polynomial(double x, const double *coefficients, int count) {
    double sums[2];
    PJ_UNROLLED
    for (int n = count - 1; n >= 0; n--)
        sums[n % 2] = n >= count - 2 ? coefficients[n] : PJ_FMA(sums[n % 2], x * x, coefficients[n]);
    return PJ_FMA(sums[1], x, sums[0]);
}

/* Exponentials. x = k log(2) + r, and exp(x) = scale (1 + r + rest). */
typedef struct { double scale, r, rest; } pj_growth;
PJ_INLINE pj_growth pj_growth_of(pj_wide x) {
    double shifted = PJ_FMA(x.high, 1.4426950408889634, PJ_ROUNDER), k = shifted - PJ_ROUNDER;
    pj_wide r = pj_large_plus_small(PJ_FMA(k, -PJ_LN2_SHORT, x.high), PJ_FMA(k, -PJ_LN2_REST, x.low));
    double rest = PJ_FMA(r.high * r.high, pj_exp_tail_f64(r.high), PJ_FMA(r.low, r.high, r.low));
    return (pj_growth){pj_float_f64((pj_bits_f64(shifted) + 1023) << 52), r.high, rest};
}
PJ_INLINE double pj_wide_exp(pj_wide x) {
    pj_growth g = pj_growth_of(x);
    pj_wide near_one = pj_large_plus_small(1, g.r);
    return g.scale * (near_one.high + (near_one.low + g.rest));
}
PJ_INLINE double pj_quick_exp2(double x) { return pj_wide_exp(pj_wide_product((pj_wide){x}, PJ_LN2)); }
PJ_INLINE double pj_quick_expm1(double x) {
    pj_growth g = pj_growth_of((pj_wide){x});
    pj_wide most = pj_large_plus_small(g.scale - 1, g.scale * g.r);
    return __builtin_copysign(most.high + PJ_FMA(g.scale, g.rest, most.low), x);
}
PJ_INLINE double pj_quick_sinh(double x) {
    double grown = pj_quick_expm1(PJ_ABS(x));
    return __builtin_copysign(0.5, x) * (grown + grown / (grown + 1));
}
PJ_INLINE double pj_quick_cosh(double x) {
    double grown = pj_wide_exp((pj_wide){PJ_ABS(x)});
    return PJ_FMA(0.5, grown, 0.5 / grown);
}

/* Logarithms. x = 2^k (1 + d), and log(1 + d) = 2 atanh(s) for s = d / (2 + d). */
PJ_INLINE pj_wide pj_wide_log(double x) {
    double d, k = pj_binary_exponent_f64(x, &d, 0);
    pj_wide below = pj_large_plus_small(2, d);
    double inverse = 1 / below.high, s = d * inverse;
    double s_low = PJ_FMA(-s, below.low, PJ_FMA(-s, below.high, d)) * inverse;
    pj_wide z = pj_wide_product((pj_wide){s, s_low}, (pj_wide){s, s_low});
    double tail = PJ_POLYNOMIAL(z.high, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, 2. / 15, 2. / 17, 2. / 19,
                                2. / 21, 2. / 23);
    pj_wide series = pj_large_plus_small(2. / 3, PJ_FMA(z.high, tail, 0x1p-53 / 3));
    pj_wide cubic = pj_wide_product(pj_wide_product(z, (pj_wide){s, s_low}), series);
    pj_wide linear = pj_large_plus_small(k * PJ_LN2_SHORT, 2 * s);
    pj_wide sum = pj_large_plus_small(linear.high, cubic.high);
    return pj_large_plus_small(sum.high, PJ_FMA(k, PJ_LN2_REST, (sum.low + linear.low) + (2 * s_low + cubic.low)));
}
PJ_INLINE double pj_quick_log2(double x) {
    return pj_rounded(pj_wide_product(pj_wide_log(x), (pj_wide){0x1.71547652b82fep+0, 0x1.777d0ffda0d24p-56}));
}
PJ_INLINE double pj_quick_log10(double x) {
    return pj_rounded(pj_wide_product(pj_wide_log(x), (pj_wide){0x1.bcb7b1526e50ep-2, 0x1.95355baaafad3p-57}));
}
PJ_INLINE double pj_quick_pow(double x, double y) { return pj_wide_exp(pj_wide_product(pj_wide_log(x), (pj_wide){y})); }
PJ_INLINE double pj_quick_cbrt(double x) {
    double lift = PJ_ABS(x) < 1 ? 0x1p54 : 1, drop = PJ_ABS(x) < 1 ? 0x1p-18 : 1; /* for subnormals */
    pj_wide third = pj_wide_product(pj_wide_log(PJ_ABS(x) * lift), (pj_wide){1. / 3, 0x1p-54 / 3});
    return __builtin_copysign(drop, x) * pj_wide_exp(third);
}
PJ_INLINE double pj_quick_log1p(double x) { return __builtin_copysign(pj_finite_log1p_f64(x), x); }
PJ_INLINE double pj_quick_asinh(double x) {
    return __builtin_copysign(pj_finite_log1p_f64(PJ_ABS(x) + x * x / (1 + __builtin_sqrt(PJ_FMA(x, x, 1)))), x);
}
PJ_INLINE double pj_quick_acosh(double x) { return pj_finite_log1p_f64((x - 1) + __builtin_sqrt(PJ_FMA(x, x, -1))); }
PJ_INLINE double pj_quick_atanh(double x) {
    return __builtin_copysign(0.5, x) * pj_finite_log1p_f64(2 * PJ_ABS(x) / (1 - PJ_ABS(x)));
}

/* Angles. x = quarters pi / 2 + r, and these are the sine and the cosine of r. */
typedef struct { uint64_t quarters; double sine, cosine; } pj_angle;
PJ_INLINE pj_angle pj_angle_of(double x) {
    double shifted = PJ_FMA(x, 0.6366197723675814, PJ_ROUNDER), k = shifted - PJ_ROUNDER;
    double more = -k * PJ_HALF_PI.low, lost = PJ_FMA(-k, PJ_HALF_PI.low, -more);
    pj_wide near = pj_wide_sum(PJ_FMA(-k, PJ_HALF_PI.high, x), more);
    double r = near.high, low = near.low + PJ_FMA(k, 0x1.f1976b7ed8fbcp-110, lost), z = r * r;
    double odd = PJ_POLYNOMIAL(z, 1. / 120, -1. / 5040, 1. / 362880, -1. / 39916800, 1. / 6227020800,
                               -1. / 1307674368000, 1. / 355687428096000);
    double even = PJ_POLYNOMIAL(z, 1. / 24, -1. / 720, 1. / 40320, -1. / 3628800, 1. / 479001600,
                                -1. / 87178291200, 1. / 20922789888000);
    double most = PJ_FMA(-0.5 * r, r, 1), rest = PJ_FMA(-0.5 * r, r, 1 - most);
    return (pj_angle){pj_bits_f64(shifted), r + PJ_FMA(r * z, PJ_FMA(z, odd, -1. / 6), low * most),
                      most + PJ_FMA(z * z, even, PJ_FMA(-r, low, rest))};
}
PJ_INLINE double pj_negated_if(uint64_t is_odd, double x) { return pj_float_f64(pj_bits_f64(x) ^ is_odd << 63); }
PJ_INLINE double pj_quick_sin(double x) {
    pj_angle a = pj_angle_of(PJ_ABS(x));
    return pj_negated_if(a.quarters / 2 ^ pj_bits_f64(x) >> 63, a.quarters % 2 ? a.cosine : a.sine);
}
PJ_INLINE double pj_quick_cos(double x) {
    pj_angle a = pj_angle_of(x);
    return pj_negated_if((a.quarters + 1) / 2, a.quarters % 2 ? a.sine : a.cosine);
}
PJ_INLINE double pj_quick_tan(double x) {
    pj_angle a = pj_angle_of(PJ_ABS(x));
    double ratio = (a.quarters % 2 ? a.cosine : a.sine) / (a.quarters % 2 ? a.sine : a.cosine);
    return pj_negated_if(a.quarters ^ pj_bits_f64(x) >> 63, ratio);
}

/* The slope is brought below 1, and its angle is measured from that of the nearest of 0, 1/2 and 1. */
PJ_INLINE double pj_quick_atan2(double y, double x) {
    _Bool is_steep = PJ_ABS(y) > PJ_ABS(x);
    double rise = is_steep ? PJ_ABS(x) : PJ_ABS(y), run = is_steep ? PJ_ABS(y) : PJ_ABS(x);
    double is_high = rise > 0.72 * run ? 1 : 0, is_middle = (rise > 0.26 * run ? 1 : 0) - is_high;
    double slope = PJ_FMA(is_middle, 0.5, is_high);
    double t = PJ_FMA(-slope, run, rise) / PJ_FMA(slope, rise, run), z = t * t;
    double tail = PJ_POLYNOMIAL(z, -1. / 3, 1. / 5, -1. / 7, 1. / 9, -1. / 11, 1. / 13, -1. / 15, 1. / 17,
                                -1. / 19, 1. / 21, -1. / 23, 1. / 25, -1. / 27);
    double high = PJ_FMA(is_middle, 0x1.dac670561bb4fp-2, is_high * (PJ_HALF_PI.high / 2));
    double low = PJ_FMA(is_middle, 0x1.a2b7f222f65e2p-56, is_high * (PJ_HALF_PI.low / 2));
    double quarters = is_steep ? 1 : x < 0 ? 2 : 0, sign = is_steep == (x < 0) ? 1 : -1;
    pj_wide from = pj_large_plus_small(quarters * PJ_HALF_PI.high, sign * high);
    double rest = PJ_FMA(sign, t + PJ_FMA(t * z, tail, low), PJ_FMA(quarters, PJ_HALF_PI.low, from.low));
    return __builtin_copysign(from.high + rest, y);
}
PJ_INLINE double pj_quick_atan(double x) { return pj_quick_atan2(x, 1); }
PJ_INLINE double pj_quick_asin(double x) { return pj_quick_atan2(x, __builtin_sqrt(PJ_FMA(-x, x, 1))); }
PJ_INLINE double pj_quick_acos(double x) { return pj_quick_atan2(__builtin_sqrt(PJ_FMA(-x, x, 1)), x); }
PJ_INLINE double pj_quick_hypot(double x, double y) { return __builtin_sqrt(PJ_FMA(x, x, y * y)); }

/* The error function. These two polynomials are Chebyshev fits, for |x| <= 1 and for 1/2 <= x <= 26. */
PJ_INLINE double pj_near_erf(double x) {
    double excess = PJ_POLYNOMIAL(
        x * x, 0.12837916709551256, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777,
        0.0052239776071164225, -0.0008548325975389692, 0.00012055294904839707, -1.492473690741966e-05,
        1.6447424703317362e-06, -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10);
    return PJ_FMA(x, excess, x);
}
PJ_INLINE double pj_far_erfc(double x) {
    pj_wide below = pj_wide_sum(x, 3);
    double inverse = 1 / below.high, t = (x - 3) * inverse;
    inverse = PJ_FMA(PJ_FMA(-inverse, below.low, PJ_FMA(-inverse, below.high, 1)), inverse, inverse);
    double tail = PJ_POLYNOMIAL(
        t, -0.8833944531698836, 0.5902283571041016, -0.3104672619005635, 0.11952776128730855,
        -0.026827234624635748, -0.001212416627677033, 0.0030340620039049815, -0.0005483096860790845,
        -0.0002767778708786843, 0.00010756145118456105, 3.039828989725147e-05, -1.747045631239912e-05,
        -4.74959813309645e-06, 2.7652946929097894e-06, 9.9944203959471e-07, -4.083596279915232e-07,
        -2.3355989956276272e-07, 4.740977234747237e-08, 4.942967965999857e-08, -2.715089003026284e-09,
        -6.692238597046887e-09);
    return pj_wide_exp(pj_wide_product((pj_wide){x}, (pj_wide){-x})) * (inverse * PJ_FMA(t, tail, 1.0740069070883398));
}
PJ_INLINE double pj_quick_erf(double x) {
    double size = PJ_ABS(x) < 6 ? PJ_ABS(x) : 6;
    return __builtin_copysign(size < 1 ? pj_near_erf(size) : 1 - pj_far_erfc(size), x);
}
PJ_INLINE double pj_quick_erfc(double x) {
    double far = pj_far_erfc(PJ_ABS(x));
    return PJ_ABS(x) < 0.5 ? 1 - pj_near_erf(x) : x < 0 ? 2 - far : far;
}

/* The usual arguments. All tests are false for a NaN. */
#define PJ_WITHIN(x, least, most) (((x) >= (least)) & ((x) <= (most)))
#define PJ_IS_NORMAL(x) PJ_WITHIN(x, 0x1p-1022, __DBL_MAX__)
#define PJ_IS_MODERATE(x) PJ_WITHIN(x, 0x1p-480, 0x1p480)
#define PJ_USUAL_sin(x) (PJ_ABS(x) < 0x1p30)
#define PJ_USUAL_cos PJ_USUAL_sin
#define PJ_USUAL_tan PJ_USUAL_sin
#define PJ_USUAL_asin(x) (PJ_ABS(x) <= 1)
#define PJ_USUAL_acos PJ_USUAL_asin
#define PJ_USUAL_atan(x) (PJ_ABS(x) < 0x1p480)
#define PJ_USUAL_atan2(y, x) PJ_IS_MODERATE(0.5 * PJ_ABS(y) + 0.5 * PJ_ABS(x))
#define PJ_USUAL_hypot PJ_USUAL_atan2
#define PJ_USUAL_expm1(x) (PJ_ABS(x) < 700)
#define PJ_USUAL_sinh PJ_USUAL_expm1
#define PJ_USUAL_cosh PJ_USUAL_expm1
#define PJ_USUAL_asinh PJ_USUAL_atan
#define PJ_USUAL_acosh(x) PJ_WITHIN(x, 1, 0x1p480)
#define PJ_USUAL_atanh(x) (PJ_ABS(x) < 1)
#define PJ_USUAL_exp2(x) (PJ_ABS(x) < 1000)
#define PJ_USUAL_log2 PJ_IS_NORMAL
#define PJ_USUAL_log10 PJ_IS_NORMAL
#define PJ_USUAL_log1p(x) PJ_IS_NORMAL((x) + 1.0)
#define PJ_USUAL_cbrt(x) PJ_WITHIN(PJ_ABS(x), 0x1p-1074, __DBL_MAX__)
#define PJ_USUAL_erf(x) ((x) == (x))
#define PJ_USUAL_erfc(x) (PJ_ABS(x) < 26)
#define PJ_USUAL_pow pj_is_usual_power
PJ_INLINE _Bool pj_is_usual_power(double x, double y) {
    double d, k = pj_binary_exponent_f64(x, &d, 0);
    return PJ_IS_NORMAL(x) & (PJ_ABS(y) < 1000 / (PJ_ABS(k) + 1));
}

/* An unusual argument is replaced for the quick form, which so sets no flag for it. */
#define PJ_BLOCK_BODY(name, f, GIVEN, SAFE)                                      \
    int64_t has_others = 0;                                                      \
    PJ_VECTOR_LOOP(reduction(|: has_others))                                     \
    for (int64_t i = 0; i < count; i++) {                                        \
        _Bool is_usual = PJ_APPLY(PJ_USUAL_##name, GIVEN);                       \
        has_others |= !is_usual;                                                 \
        out[i] = pj_quick_##name SAFE;                                           \
    }                                                                            \
    for (int64_t i = 0; has_others && i < count; i++)                            \
        if (!PJ_APPLY(PJ_USUAL_##name, GIVEN)) out[i] = name##f GIVEN;
#define PJ_APPLY(test, arguments) test arguments
#define PJ_SAFE(name, x) (is_usual ? x : PJ_USUAL_##name(0.5) ? 0.5 : 2)
#define PJ_BLOCK static __attribute__((hot, noinline)) void

/* These define `pj_block_NAME_t`, for a function of one argument and of two. */
#define PJ_BLOCK_OF_1(name, t, T, f)                                                  \
    PJ_BLOCK pj_block_##name##_##t(int64_t count, T *restrict out, const T *x) {      \
        PJ_BLOCK_BODY(name, f, (x[i]), (PJ_SAFE(name, x[i])))                         \
    }
#define PJ_BLOCK_OF_2(name, t, T, f)                                                             \
    PJ_BLOCK pj_block_##name##_##t(int64_t count, T *restrict out, const T *x, const T *y) {     \
        PJ_BLOCK_BODY(name, f, (x[i], y[i]), (is_usual ? x[i] : 1, is_usual ? y[i] : 1))         \
    }
