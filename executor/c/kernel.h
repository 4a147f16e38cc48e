/* The one header that generated code includes. */
#include "runtime.h"
#include "scalars.h"
#include "stacks.h"
#include "transcendental.h"
#include "special.h"
#include "routines.h"

#define PJ_NEST static __attribute__((noinline)) int
#define PJ_ALIGNED __attribute__((aligned(32)))
#define PJ_RELEASE(pointer) (rt->release(pointer), pointer = 0)
#define PJ_AT(place) (__builtin_expect(rt->mark != 0, 0) ? rt->mark(rt, place) : (void)0)
#define PJ_IS_UNDISTURBED(mask) (__builtin_expect(++ticks & (mask), 1) || !rt->is_interrupted())

/* OpenMP's own max and min would drop a NaN. */
#pragma omp declare reduction(pj_maximum : float, double : omp_out = \
    omp_in > omp_out || omp_in != omp_in ? omp_in : omp_out) initializer(omp_priv = -PJ_INFINITY)
#pragma omp declare reduction(pj_minimum : float, double : omp_out = \
    omp_in < omp_out || omp_in != omp_in ? omp_in : omp_out) initializer(omp_priv = PJ_INFINITY)
