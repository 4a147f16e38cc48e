/* The one header that generated CUDA includes. NVRTC has no standard headers. */
#define PJ_DEVICE

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
typedef bool _Bool;
#define INT64_MIN (-9223372036854775807LL - 1)

#define PJ_KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define PJ_INLINE __device__ __forceinline__
#define PJ_ALIGNED
#define PJ_INFINITY __int_as_float(0x7f800000)
#define PJ_NAN __int_as_float(0x7fc00000)
#define pj_negative_zero (-0.0)

/* The C forms in terms of CUDA's own library. */
#define __builtin_fabs(x) fabs((double)(x))
#define __builtin_sqrt(x) sqrt((double)(x))
#define __builtin_floor(x) floor((double)(x))
#define __builtin_ceil(x) ceil((double)(x))
#define __builtin_trunc(x) trunc((double)(x))
#define __builtin_rint(x) rint((double)(x))
#define __builtin_fmod(x, y) fmod((double)(x), (double)(y))
#define __builtin_copysign(x, y) copysign((double)(x), (double)(y))
#define __builtin_constant_p(x) 1 /* nothing is gained by looking at a divisor */
#define __builtin_ctzll(x) (__ffsll(x) - 1)
#define __builtin_fabsf fabsf
#define __builtin_sqrtf sqrtf
#define __builtin_floorf floorf
#define __builtin_ceilf ceilf
#define __builtin_truncf truncf
#define __builtin_rintf rintf
#define __builtin_fmodf fmodf
#define __builtin_copysignf copysignf

#define PJ_TRANSCENDENTAL(t, T, f)                                                 \
    PJ_INLINE T pj_exp_##t(T x) { return exp##f(x); }                              \
    PJ_INLINE T pj_log_##t(T x) { return log##f(x); }                              \
    PJ_INLINE T pj_tanh_##t(T x) { return tanh##f(x); }                            \
    PJ_INLINE T pj_logaddexp_##t(T a, T b) {                                       \
        T gap = a == b ? 0 : fabs##f(a - b); /* equal infinities have no gap */    \
        return (a > b ? a : b) + log1p##f(exp##f(-gap));                           \
    }
PJ_TRANSCENDENTAL(f32, float, f) PJ_TRANSCENDENTAL(f64, double, )

PJ_INLINE double pj_tgamma(double x) { return tgamma(x); }
PJ_INLINE double pj_lgamma_r(double x, int *sign) {
    *sign = x < 0 && fmod(floor(x), 2.0) != 0 ? -1 : 1;
    return lgamma(x);
}
#define tgamma pj_tgamma
#define lgamma_r pj_lgamma_r

#include "../c/scalars.h"
#include "../c/special.h"

/* The low bytes of one type as another. */
template <typename To, typename From> PJ_INLINE To pj_cast_bits(From from) {
    To to = 0;
    memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

/* A team is a block, or a power of two of neighbours in a warp. */
enum { PJ_WARP = 32 };

template <int LANES> PJ_INLINE uint32_t pj_team_mask() {
    const int width = LANES < PJ_WARP ? LANES : PJ_WARP;
    return 0xffffffffu >> (PJ_WARP - width) << (threadIdx.x % PJ_WARP / width * width);
}

template <int LANES> PJ_INLINE void pj_sync() {
    if (LANES > PJ_WARP) __syncthreads();
    else __syncwarp(pj_team_mask<LANES>());
}

/* Gives each lane the combination of all their values. */
template <int LANES, typename T, typename Combine> PJ_INLINE T pj_across(T value, Combine combine) {
    for (int gap = (LANES < PJ_WARP ? LANES : PJ_WARP) / 2; gap; gap /= 2)
        value = combine(value, (T)__shfl_xor_sync(pj_team_mask<LANES>(), +value, gap));
    if constexpr (LANES > PJ_WARP) {
        __shared__ T of_warp[LANES / PJ_WARP];
        if (threadIdx.x % PJ_WARP == 0) of_warp[threadIdx.x / PJ_WARP] = value;
        __syncthreads();
        value = of_warp[0];
        for (int warp = 1; warp < LANES / PJ_WARP; warp++) value = combine(value, of_warp[warp]);
        __syncthreads();
    }
    return value;
}

PJ_INLINE void pj_atomic_add(double *total, double term) { atomicAdd(total, term); }
PJ_INLINE void pj_atomic_add(int32_t *total, int32_t term) { atomicAdd(total, term); }
PJ_INLINE void pj_atomic_add(uint32_t *total, uint32_t term) { atomicAdd(total, term); }
PJ_INLINE void pj_atomic_add(uint64_t *total, uint64_t term) { atomicAdd(total, term); }
PJ_INLINE void pj_atomic_add(int64_t *total, int64_t term) {
    atomicAdd((uint64_t *)total, (uint64_t)term);
}

/* Any other update swaps the aligned word that the element lies in. */
template <typename Word, typename T, typename Combine>
PJ_INLINE void pj_update_word(T *target, T value, Combine combine) {
    const int skipped = (uint64_t)target % sizeof(Word);
    Word *word = (Word *)((char *)target - skipped);
    const Word mask = (Word)-1 >> 8 * (sizeof(Word) - sizeof(T)) << 8 * skipped;
    for (Word seen = *(volatile Word *)word;;) {
        T updated = combine(pj_cast_bits<T>(seen >> 8 * skipped), value);
        Word wanted = (seen & ~mask) | pj_cast_bits<Word>(updated) << 8 * skipped;
        Word found = wanted == seen ? seen : atomicCAS(word, seen, wanted);
        if (found == seen) return;
        seen = found;
    }
}

template <typename T, typename Combine>
PJ_INLINE void pj_atomic(T *target, T value, Combine combine) {
    if constexpr (sizeof(T) == 8) pj_update_word<uint64_t>(target, value, combine);
    else pj_update_word<uint32_t>(target, value, combine);
}

/* The hardware's addition takes subnormals for zero, which only a tiny term can tell. */
PJ_INLINE void pj_atomic_add(float *total, float term) {
    if (fabsf(term) < 0x1p-100f) pj_atomic(total, term, [](float a, float b) { return a + b; });
    else atomicAdd(total, term);
}
