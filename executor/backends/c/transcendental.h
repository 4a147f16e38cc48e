/* exp, log and tanh without branches or tables, so that any compiler can vectorise them.
   The polynomials are Chebyshev fits. exp and log are within 1.5 ULP, and tanh within 4.
   Special values come out of real arithmetic, which sets the status flags that NumPy would. */

#define PJ_BITS(t, T, U)                                                           \
    PJ_INLINE U pj_bits_##t(T x) { return (union { T x; U bits; }){x}.bits; }      \
    PJ_INLINE T pj_float_##t(U bits) { return (union { U bits; T x; }){bits}.x; }
PJ_BITS(f32, float, uint32_t) PJ_BITS(f64, double, uint64_t)

/* Each half goes into the digits of a large float. Few processors convert a vector of int64. */
PJ_INLINE double pj_int_to_double(int64_t x) {
    double high = pj_float_f64(((uint64_t)x >> 32) ^ 0x4530000080000000);
    double low = pj_float_f64(((uint64_t)x & 0xffffffff) | 0x4330000000000000);
    return (high - (0x1p84 + 0x1p63 + 0x1p52)) + low;
}

/* (exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2 */
PJ_INLINE double pj_exp_tail_f64(double r) {
    double r2 = r * r, r4 = r2 * r2;
    double low = PJ_FMA(r2, PJ_FMA(r, 0.008333333333330062, 0.04166666666662413),
                        PJ_FMA(r, 0.16666666666666669, 0.5000000000000001));
    double middle = PJ_FMA(r2, PJ_FMA(r, 2.7557268459997064e-06, 2.4801521295954376e-05),
                           PJ_FMA(r, 0.00019841269863053618, 0.0013888888917213717));
    double high = PJ_FMA(r, 2.510038549551032e-08, 2.7620088445409746e-07);
    return PJ_FMA(r4, PJ_FMA(r4, high, middle), low);
}
PJ_INLINE float pj_exp_tail_f32(float r) {
    float r2 = r * r, high = PJ_FMAf(r2, 0.0013926184f, PJ_FMAf(r, 0.008363179f, 0.041666555f));
    return PJ_FMAf(r2, high, PJ_FMAf(r, 0.16666577f, 0.5f));
}

/* (2 atanh(s) / s - 2) / z for z = s^2 and |s| <= 3 - sqrt(8) */
PJ_INLINE double pj_log_tail_f64(double z) {
    double z2 = z * z;
    double low = PJ_FMA(z2, PJ_FMA(z, 0.22222211089379496, 0.28571428626253836),
                        PJ_FMA(z, 0.3999999999989889, 0.666666666666667));
    double high = PJ_FMA(z2, 0.14617807153417325, PJ_FMA(z, 0.15331611722055008, 0.1818289243253687));
    return PJ_FMA(z2 * z2, high, low);
}
PJ_INLINE float pj_log_tail_f32(float z) {
    return PJ_FMAf(z, PJ_FMAf(z, 0.29580986f, 0.39988758f), 0.66666685f);
}

#if defined(PJ_HAS_VECTOR_LIBM) || defined(PJ_EXACT)
#define PJ_LOG1P(t, f) log1p##f
#else
#define PJ_LOG1P(t, f) pj_finite_log1p_##t
#endif

/* DIGITS and BIAS describe the format. LN2_HIGH has few enough digits that its multiples are
   exact. Adding ROUNDER leaves the nearest integer in the low bits. */
#define PJ_TRANSCENDENTAL(t, T, U, f, DIGITS, BIAS, LN2_HIGH, LN2_LOW, EXP_LOW, EXP_HIGH, TANH_HIGH) \
    /* Writes x as k log(2) + r. Gives exp(r) - 1, with k in the low bits of *k. */ \
    PJ_INLINE T pj_exp_reduced_##t(T x, U *k) {                                    \
        const T ROUNDER = (T)((U)3 << (DIGITS - 1));                               \
        T shifted = PJ_FMA##f(x, (T)1.4426950408889634, ROUNDER);                  \
        T whole = shifted - ROUNDER;                                               \
        T r = PJ_FMA##f(whole, -LN2_LOW, PJ_FMA##f(whole, -LN2_HIGH, x));          \
        *k = pj_bits_##t(shifted);                                                 \
        return PJ_FMA##f(r * r, pj_exp_tail_##t(r), r);                            \
    }                                                                              \
    PJ_INLINE T pj_exp_##t(T x) {                                                  \
        /* Far below, skip the arithmetic: it is slow on subnormals. */            \
        U keep = x < EXP_LOW ? 0 : (U)-1, k;                                       \
        T limited = pj_float_##t(pj_bits_##t(x > EXP_HIGH ? EXP_HIGH : x) & keep); \
        T near_one = 1 + pj_exp_reduced_##t(limited, &k);                          \
        /* 2^k in two factors, as it may be out of range itself. */                \
        U biased = k + 2 * BIAS, half = biased >> 1;                               \
        return near_one * pj_float_##t(half << DIGITS) *                           \
               pj_float_##t(((biased - half) << DIGITS) & keep);                   \
    }                                                                              \
    PJ_INLINE T pj_tanh_##t(T x) {                                                 \
        U k;                                                                       \
        T size = __builtin_fabs##f(x);                                             \
        T small = pj_exp_reduced_##t(2 * (size > TANH_HIGH ? TANH_HIGH : size), &k); \
        T scale = pj_float_##t((k + BIAS) << DIGITS);                              \
        T grown = PJ_FMA##f(scale, small, scale - 1); /* exp(2 |x|) - 1 */         \
        return __builtin_copysign##f(grown / (grown + 2), x);                      \
    }                                                                              \
    /* Writes a normal x as 2^k (1 + d), with 1 + d between sqrt(1/2) and sqrt(2). Gives k + shift. */ \
    PJ_INLINE T pj_binary_exponent_##t(T x, T *d, T shift) {                       \
        const T UNIT = (T)((U)1 << DIGITS);                                        \
        const U HALF_ROOT = pj_bits_##t((T)0.7071067811865476);                    \
        U bits = pj_bits_##t(x) + (pj_bits_##t(1) - HALF_ROOT);                    \
        *d = pj_float_##t((bits & (((U)1 << DIGITS) - 1)) + HALF_ROOT) - 1;        \
        return pj_float_##t(pj_bits_##t(UNIT) | bits >> DIGITS) - (UNIT + BIAS - shift); \
    }                                                                              \
    PJ_INLINE T pj_log_##t(T x) {                                                  \
        const T UNIT = (T)((U)1 << DIGITS), TINY = pj_float_##t((U)1 << DIGITS);   \
        T d, k = pj_binary_exponent_##t(x * (x < TINY ? UNIT : 1), &d, x < TINY ? -DIGITS : 0); \
        /* The one division also gives -1/0 at zero, 0/0 below it, and x/0 for infinity or NaN. */ \
        _Bool ordinary = (x > 0) & (x < PJ_INFINITY);                              \
        T special = x < 0 ? 0 : x - 1;                                             \
        T s = (ordinary ? d : special) / (ordinary ? 2 + d : 0);                   \
        T z = s * s, half_square = d * d / 2;                                      \
        T rest = PJ_FMA##f(s, PJ_FMA##f(z, pj_log_tail_##t(z), half_square), k * LN2_LOW); \
        return ordinary ? PJ_FMA##f(k, LN2_HIGH, d - (half_square - rest)) : s;    \
    }                                                                              \
    /* For x > -1. The second term makes up for the rounding of 1 + x. */          \
    PJ_INLINE T pj_finite_log1p_##t(T x) { return pj_log_##t(1 + x) + (x - ((1 + x) - 1)) / (1 + x); } \
    PJ_INLINE T pj_logaddexp_##t(T a, T b) {                                       \
        T gap = a == b ? 0 : __builtin_fabs##f(a - b); /* equal infinities have no gap */ \
        return (a > b ? a : b) + PJ_LOG1P(t, f)(pj_exp_##t(-gap));                 \
    }
PJ_TRANSCENDENTAL(f32, float, uint32_t, f, 23, 127, 0x1.62e4p-1f, 1.4286068e-06f, -104.f, 89.f, 10.f)
PJ_TRANSCENDENTAL(f64, double, uint64_t, , 52, 1023, 0x1.62e42feep-1, 0x1.a39ef35793c76p-33, -746., 710., 20.)

#ifdef PJ_EXACT /* the C library's, which `math` calls too */
PJ_UNARY(exp) PJ_UNARY(log) PJ_UNARY(tanh)
#define pj_exp_f64 exp
#define pj_log_f64 log
#define pj_tanh_f64 tanh
#endif
