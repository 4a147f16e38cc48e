/* On Windows, a kernel's mathematics is that of ucrtbase.dll, which Python and NumPy call too.

   MinGW and Zig would link their own, which round otherwise and are slower. These definitions come
   before any declaration, and one that a kernel does not use costs nothing. */
#ifdef _WIN32

__attribute__((dllimport)) void *GetModuleHandleA(const char *name);
__attribute__((dllimport)) void *GetProcAddress(void *library, const char *name);

#define PJ_FROM_UCRT(T, name, symbol, parameters, arguments)                      \
    static __attribute__((const, nothrow, noinline, unused)) T name parameters {  \
        static T (*found) parameters;                                             \
        if (!found) found = GetProcAddress(GetModuleHandleA("ucrtbase"), symbol); \
        return found arguments;                                                   \
    }
#define PJ_OF_ONE(name) \
    PJ_FROM_UCRT(double, name, #name, (double x), (x)) PJ_FROM_UCRT(float, name##f, #name "f", (float x), (x))
#define PJ_OF_TWO(name, symbol)                                      \
    PJ_FROM_UCRT(double, name, symbol, (double x, double y), (x, y)) \
    PJ_FROM_UCRT(float, name##f, symbol "f", (float x, float y), (x, y))

PJ_OF_ONE(sin) PJ_OF_ONE(cos) PJ_OF_ONE(tan) PJ_OF_ONE(asin) PJ_OF_ONE(acos) PJ_OF_ONE(atan)
PJ_OF_ONE(sinh) PJ_OF_ONE(cosh) PJ_OF_ONE(tanh) PJ_OF_ONE(asinh) PJ_OF_ONE(acosh) PJ_OF_ONE(atanh)
PJ_OF_ONE(exp) PJ_OF_ONE(exp2) PJ_OF_ONE(expm1) PJ_OF_ONE(log) PJ_OF_ONE(log2) PJ_OF_ONE(log10)
PJ_OF_ONE(log1p) PJ_OF_ONE(cbrt) PJ_OF_ONE(erf) PJ_OF_ONE(erfc) PJ_OF_ONE(tgamma) PJ_OF_ONE(lgamma)
PJ_OF_TWO(pow, "pow") PJ_OF_TWO(atan2, "atan2") PJ_OF_TWO(hypot, "_hypot")

/* It has none of these. Gamma is negative between -1 and 0, between -3 and -2, and so on. */
static __attribute__((unused)) double lgamma_r(double x, int *sign) {
    double below = __builtin_floor(x);
    _Bool is_odd = below / 2 != __builtin_floor(below / 2);
    *sign = __builtin_signbit(x) && (x == 0 || (x != below && is_odd)) ? -1 : 1;
    return lgamma(x);
}

#endif
