/* How loops become vectors, under GCC and under Clang. */

#if defined(__SANITIZE_ADDRESS__) /* whose checks leave loops scalar */
enum { PJ_LANES = 1 }; /* doubles in a vector */
#elif defined(__AVX512F__)
enum { PJ_LANES = 8 };
#elif defined(__AVX__)
enum { PJ_LANES = 4 };
#else /* SSE2 and NEON, and the least that SVE may have */
enum { PJ_LANES = 2 };
#endif

/* PJ_VECTOR_LOOP promises that the next loop's trips are independent, but for the reductions that it names.
   Clang finds those by itself. It would unroll a short loop first, and then vectorise the one around it with
   gathers. Its usual four vectors a trip would leave too much of a short loop to the scalar remainder. */
#define PJ_PRAGMA(...) _Pragma(#__VA_ARGS__)
#ifdef __clang__
#define PJ_VECTOR_LOOP(...) PJ_PRAGMA(clang loop vectorize(assume_safety) unroll(disable) interleave_count(2))
#define PJ_UNROLLED PJ_PRAGMA(clang loop unroll(full))
#else
#define PJ_VECTOR_LOOP(...) PJ_PRAGMA(omp simd __VA_ARGS__)
#define PJ_UNROLLED PJ_PRAGMA(GCC unroll 32)
#endif

/* Without a vector form of `sin` and the like, `blocks.h` serves. It is accurate only by fused multiply-adds. */
#if !defined(PJ_HAS_VECTOR_LIBM) && !defined(PJ_EXACT) && defined(PJ_HAS_FMA)
#define PJ_CALLS_BY_BLOCKS
#endif

/* A compiler's maximum of floats would drop a NaN, and Clang vectorises no other. So floats are ranked by
   integers of the same order, with NaN above all. A minimum ranks the negatives. */
#define PJ_RANKS(t, T, I, TOP)                                                     \
    PJ_INLINE I pj_rank_##t(T x) {                                                 \
        I bits = pj_bits_##t(x), size = bits & TOP;                                \
        return (bits < 0) & (size <= (I)pj_bits_##t(PJ_INFINITY)) ? ~size : size;  \
    }                                                                              \
    PJ_INLINE I pj_outrank_##t(I best, T x) { return pj_rank_##t(x) > best ? pj_rank_##t(x) : best; } \
    PJ_INLINE T pj_of_rank_##t(I rank, T sign) { return sign * pj_float_##t(rank < 0 ? rank ^ TOP : rank); }
PJ_RANKS(f32, float, int32_t, INT32_MAX) PJ_RANKS(f64, double, int64_t, INT64_MAX)
