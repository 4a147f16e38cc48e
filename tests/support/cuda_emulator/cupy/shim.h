/* CUDA's built-ins, for a C++ compiler. `scheduler.c` runs the threads. */
#define __global__
#define __device__
#define __forceinline__ static inline
#define __launch_bounds__(threads)
#define __shared__ static /* blocks run one after the other */
#define memcpy __builtin_memcpy
#define __ffsll __builtin_ffsll

#define UNARY(name) double name(double); float name##f(float);
#define BINARY(name) double name(double, double); float name##f(float, float);
extern "C" {
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh)
UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log)
UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sqrt) UNARY(cbrt) UNARY(erf) UNARY(erfc) UNARY(fabs)
UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(tgamma) UNARY(lgamma)
BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(fmod) BINARY(copysign) BINARY(nextafter)

extern struct Index { unsigned x; } threadIdx, blockIdx, gridDim;
void emulator_barrier(unsigned mask); /* of a warp's lanes, or 0 for the block */
unsigned long long emulator_exchange(unsigned mask, unsigned long long bits, int gap);
}

static inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
static inline void __syncthreads() { emulator_barrier(0); }
static inline void __syncwarp(unsigned mask) { emulator_barrier(mask); }

template <typename T> static T __shfl_xor_sync(unsigned mask, T value, int gap) {
    unsigned long long bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = emulator_exchange(mask, bits, gap);
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <typename T> static T atomicCAS(T *target, T expected, T wanted) {
    T old = *target;
    *target = old == expected ? wanted : old;
    return old;
}

template <typename T> static void atomicAdd(T *total, T term) { *total += term; }

static inline float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? x * 0 : x; }
static inline void atomicAdd(float *total, float term) {
    *total = flushed(flushed(*total) + flushed(term));
}

/* An argument, as whichever type its parameter has. */
struct Word {
    long long bits;
    template <typename T> operator T() const { return __builtin_bit_cast(T, bits); }
};
