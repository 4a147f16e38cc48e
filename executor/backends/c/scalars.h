/* NumPy's arithmetic where C's differs. Integer helpers work in 64 bits; the caller narrows. */
#ifndef PJ_DEVICE /* CUDA has its own forms of these */
#include <stdint.h>

#define PJ_INLINE static inline __attribute__((always_inline))
#define PJ_INFINITY __builtin_inff()
#define PJ_NAN __builtin_nanf("")

/* Not a constant: GCC 12 takes a literal -0.0 for a positive number when it folds copysign. */
__attribute__((visibility("hidden"))) double pj_negative_zero = -0.0;
__attribute__((visibility("hidden"))) int64_t pj_one = 1; /* likewise hides a stride */

/* From 2.35, glibc on x86-64 has vector forms of all of these. Elsewhere `blocks.h` does. */
#if defined(__x86_64__) && !defined(__clang__) && __GLIBC__ == 2 && __GLIBC_MINOR__ >= 35 && \
    !defined(PJ_EXACT) && !defined(PJ_NO_VECTOR_LIBM)
#define PJ_HAS_VECTOR_LIBM
#define PJ_LIBM __attribute__((const, nothrow, simd("notinbranch")))
#else
#define PJ_LIBM __attribute__((const, nothrow))
#endif
#define PJ_UNARY(name) PJ_LIBM double name(double); PJ_LIBM float name##f(float);
#define PJ_BINARY(name) PJ_LIBM double name(double, double); PJ_LIBM float name##f(float, float);

PJ_UNARY(sin) PJ_UNARY(cos) PJ_UNARY(tan) PJ_UNARY(asin) PJ_UNARY(acos) PJ_UNARY(atan)
PJ_UNARY(sinh) PJ_UNARY(cosh) PJ_UNARY(asinh) PJ_UNARY(acosh) PJ_UNARY(atanh)
PJ_UNARY(exp2) PJ_UNARY(expm1) PJ_UNARY(log2) PJ_UNARY(log10) PJ_UNARY(log1p)
PJ_UNARY(cbrt) PJ_UNARY(erf) PJ_UNARY(erfc) PJ_BINARY(pow) PJ_BINARY(atan2) PJ_BINARY(hypot)
double nextafter(double, double); /* which has no vector form */
float nextafterf(float, float);
#endif

/* Clang would make a rare choice without a branch, and so lengthen each chain of scalar steps. */
#ifdef __clang__
#define PJ_UNLIKELY(holds) __builtin_expect(holds, 0)
#else
#define PJ_UNLIKELY(holds) (holds)
#endif

/* Sizes. */
PJ_INLINE int64_t pj_min(int64_t a, int64_t b) { return a < b ? a : b; }
PJ_INLINE int64_t pj_max(int64_t a, int64_t b) { return a > b ? a : b; }
/* Many processors divide 32 bits three times as fast as 64. */
#define PJ_ARE_SMALL(a, b) (!__builtin_constant_p(b) && __builtin_expect(((uint64_t)(a | b) >> 32) == 0, 1))
PJ_INLINE int64_t pj_quotient(int64_t a, int64_t b) {
    if (b >= -1 && b <= 1) return a * b;
    if (PJ_ARE_SMALL(a, b)) return (uint32_t)a / (uint32_t)b;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}
/* Sizes are divided in many places and seldom, so a call keeps the code short. */
static __attribute__((const, noinline, unused)) int64_t pj_any_quotient(int64_t a, int64_t b) {
    return pj_quotient(a, b);
}
PJ_INLINE int64_t pj_floordiv(int64_t a, int64_t b) {
    if (!__builtin_constant_p(b)) return pj_any_quotient(a, b);
    return b > 0 && !(b & (b - 1)) ? (a & -b) / b : pj_quotient(a, b);
}

/* NumPy gives 0 and warns; the status flag carries the warning. */
static __attribute__((cold, unused)) int64_t pj_divided_by_zero(void) {
    volatile double zero = 0;
    zero = 1 / zero;
    return 0;
}

PJ_INLINE int64_t pj_floor_divide_i(int64_t a, int64_t b) {
    return b ? pj_quotient(a, b) : pj_divided_by_zero();
}
PJ_INLINE int64_t pj_fmod_i(int64_t a, int64_t b) {
    return b == 0 ? pj_divided_by_zero() : b == -1 ? 0 : a % b;
}
PJ_INLINE int64_t pj_remainder_i(int64_t a, int64_t b) {
    if (b && PJ_ARE_SMALL(a, b)) return (uint32_t)a % (uint32_t)b;
    int64_t rest = pj_fmod_i(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
PJ_INLINE uint64_t pj_floor_divide_u(uint64_t a, uint64_t b) {
    return b ? a / b : (uint64_t)pj_divided_by_zero();
}
PJ_INLINE uint64_t pj_remainder_u(uint64_t a, uint64_t b) {
    return b ? a % b : (uint64_t)pj_divided_by_zero();
}
#define pj_fmod_u pj_remainder_u

PJ_INLINE uint64_t pj_left_shift(uint64_t a, uint64_t by) { return by < 64 ? a << by : 0; }
PJ_INLINE uint64_t pj_right_shift_u(uint64_t a, uint64_t by) { return by < 64 ? a >> by : 0; }
PJ_INLINE int64_t pj_right_shift_i(int64_t a, uint64_t by) { return a >> (by < 64 ? by : 63); }

PJ_INLINE uint64_t pj_integer_power(uint64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return result;
}

/* C leaves the cast of a float to the type `I` undefined if it is out of range. NumPy then gives what
   the processor does, on x86-64 by way of a signed type. Adding -0 keeps the compiler from folding. */
#define PJ_HIDDEN(x) ((x) + (__typeof__(x))pj_negative_zero)
#if defined(PJ_DEVICE)
#define PJ_CAST(I, x) (I)(x)
#elif defined(__x86_64__)
PJ_INLINE uint64_t pj_to_uint64(double x) {
    _Bool is_high = (x >= 0x1p63) & (!PJ_MSVC_BUILT_NUMPY || x < 0x1p64);
    return (int64_t)PJ_HIDDEN(x - (is_high ? 0x1p63 : 0)) ^ (uint64_t)is_high << 63;
}
#define PJ_CAST(I, x)                                                              \
    _Generic((I)0, uint64_t: pj_to_uint64(x), int64_t: (int64_t)PJ_HIDDEN(x),      \
             uint32_t: (int64_t)PJ_HIDDEN(x), default: (int32_t)PJ_HIDDEN(x))
#else
/* On Arm a lone number saturates at 32 bits or more, and NaN gives 0. Vectors would saturate at 64. */
#define PJ_CAST(I, x)                                                              \
    (sizeof(I) == 8 ? (I)PJ_HIDDEN(x)                                              \
     : (I)-1 < 0    ? (I)pj_max(INT32_MIN, pj_min(PJ_HIDDEN(x), INT32_MAX))        \
                    : (I)pj_max(0, pj_min(PJ_HIDDEN(x), UINT32_MAX)))
#endif

/* `a * b + c`, rounded once where the processor can. The compiler fuses nothing by itself. */
#if defined(__FMA__) || defined(__FP_FAST_FMA) || defined(__ARM_FEATURE_FMA)
#define PJ_HAS_FMA
#endif
#if defined(PJ_HAS_FMA) && defined(__clang__) /* which cannot vectorise a sum by `__builtin_fma` */
#define PJ_FUSED(f, T) PJ_INLINE T pj_fused##f(T a, T b, T c) { _Pragma("clang fp contract(on)") return a * b + c; }
PJ_FUSED(, double) PJ_FUSED(f, float)
#define PJ_FMA pj_fused
#define PJ_FMAf pj_fusedf
#elif defined(PJ_HAS_FMA)
#define PJ_FMA(a, b, c) __builtin_fma(a, b, c)
#define PJ_FMAf(a, b, c) __builtin_fmaf(a, b, c)
#else
#define PJ_FMA(a, b, c) ((a) * (b) + (c))
#define PJ_FMAf PJ_FMA
#endif

/* For a constant exponent from 1 to 31, of which only the needed products survive. */
#define PJ_SMALL_POWER(t, T)                                                       \
    PJ_INLINE T pj_small_power_##t(T x, int n) {                                   \
        T x2 = x * x, x4 = x2 * x2, x8 = x4 * x4, x16 = x8 * x8;                   \
        return (n & 1 ? x : 1) * (n & 2 ? x2 : 1) * (n & 4 ? x4 : 1) *             \
               (n & 8 ? x8 : 1) * (n & 16 ? x16 : 1);                              \
    }
PJ_SMALL_POWER(f32, float) PJ_SMALL_POWER(f64, double)
PJ_SMALL_POWER(i, int64_t) PJ_SMALL_POWER(u, uint64_t)

#ifndef PJ_DEVICE
PJ_INLINE float _Complex pj_complex_f32(float x, float y) { return __builtin_complex(x, y); }
PJ_INLINE double _Complex pj_complex_f64(double x, double y) { return __builtin_complex(x, y); }

/* A quotient is Smith's, with the operands chosen first: a compiler would compute both cases, and
   the unused one signal a division by zero.
   A whole power is taken by multiplying, but never by 1, which would turn an infinity into NaN. */
#define PJ_COMPLEX(t, T, f)                                                        \
    PJ_INLINE T _Complex pj_divide_##t(T _Complex a, T _Complex b) {               \
        T x = __real__ a, y = __imag__ a, u = __real__ b, v = __imag__ b;          \
        int is_flat = __builtin_fabs##f(u) >= __builtin_fabs##f(v);                \
        int is_zero = (u == 0) & (v == 0);                                         \
        T large = is_flat ? u : v, small = is_flat ? v : u;                        \
        T ratio = small / (large + is_zero), size = large + small * ratio;         \
        T real = is_zero ? x : is_flat ? x + y * ratio : x * ratio + y;            \
        T imag = is_zero ? y : is_flat ? y - x * ratio : y * ratio - x;            \
        return __builtin_complex(real / size, imag / size);                        \
    }                                                                              \
    PJ_INLINE T _Complex pj_small_power_##t(T _Complex z, int n) {                 \
        for (; !(n & 1); n >>= 1) z *= z;                                          \
        T _Complex result = z;                                                     \
        while (n >>= 1) {                                                          \
            z *= z;                                                                \
            if (n & 1) result *= z;                                                \
        }                                                                          \
        return result;                                                             \
    }                                                                              \
    PJ_INLINE T _Complex pj_power_##t(T _Complex z, T _Complex exponent) {         \
        T n = __real__ exponent, size = __builtin_fabs##f(n);                      \
        if (exponent == 0) return 1;                                               \
        if (z == 0) return n > 0 ? 0 : __builtin_complex((T)PJ_NAN, (T)PJ_NAN);    \
        if (__imag__ exponent != 0 || !(size < 100) || size != (int)size)          \
            return __builtin_cpow##f(z, exponent);                                 \
        T _Complex result = pj_small_power_##t(z, size);                           \
        return n > 0 ? result : pj_divide_##t(1, result);                          \
    }
PJ_COMPLEX(c64, float, f) PJ_COMPLEX(c128, double, )
#endif

/* The remainder is exact and takes the divisor's sign; the quotient is found from it. */
#define PJ_FLOAT_DIVISION(t, T, f)                                                 \
    PJ_INLINE T pj_fmod_##t(T a, T b) { return __builtin_fmod##f(a, b); }          \
    PJ_INLINE T pj_remainder_##t(T a, T b) {                                       \
        T rest = __builtin_fmod##f(a, b);                                          \
        if (rest == 0) return __builtin_copysign##f(0, b);                         \
        return (rest < 0) != (b < 0) ? rest + b : rest;                            \
    }                                                                              \
    PJ_INLINE T pj_floor_divide_##t(T a, T b) {                                    \
        if (b == 0) return a / b;                                                  \
        T rest = __builtin_fmod##f(a, b);                                          \
        T nearly = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));          \
        if (nearly == 0) return __builtin_copysign##f(0, a / b);                   \
        T below = __builtin_floor##f(nearly);                                      \
        return nearly - below > (T)0.5 ? below + 1 : below;                        \
    }
PJ_FLOAT_DIVISION(f32, float, f) PJ_FLOAT_DIVISION(f64, double, )
