/* The one header that generated code includes. */
#include "runtime.h"
#include "ucrt.h"
#include "scalars.h"
#include "stacks.h"
#include "transcendental.h"
#include "vectors.h"
#include "special.h"
#include "routines.h"
#include "picks.h"

#define PJ_NEST static __attribute__((hot, noinline)) int
#define PJ_ALIGNED __attribute__((aligned(64)))
#define PJ_RELEASE(pointer) (rt->release(pointer), pointer = 0)
#define PJ_STREAM(number, ...) \
    (PJ_RARELY(!rt->streams[number]) ? rt->take_stream(number, __VA_ARGS__) : rt->streams[number])
#define PJ_AT(place) (__builtin_expect(rt->mark != 0, 0) ? rt->mark(rt, place) : (void)0)

/* A function that holds memory ends through its label `exit`. */
#define PJ_LEAVE(why) do { status = (why); goto exit; } while (0)
#define PJ_REQUIRE(holds, why) do if (__builtin_expect(!(holds), 0)) PJ_LEAVE(why); while (0)
#define PJ_TRY(...) do if (__builtin_expect(status = (__VA_ARGS__), 0)) goto exit; while (0)

enum { PJ_POLL_WORK = 10000000 }; /* between looks at Ctrl-C */
#define PJ_IS_UNDISTURBED(work) \
    (__builtin_expect((until_poll -= (work)) > 0, 1) || \
     (until_poll = PJ_POLL_WORK, has_polled = 1, !rt->is_interrupted()))
#define PJ_IS_LOOK_DUE(always) \
    (__builtin_expect((always) || has_polled, 0) && (has_polled = 0, rt->is_time_to_look()))

/* What all levels of a recursion share. Each begins by descending. */
typedef struct {
    int64_t until_poll;
    uintptr_t stack_limit;
} pj_recursion;
#define PJ_FIRST_CALL {PJ_POLL_WORK, rt->stack_limit()}
#define PJ_DESCEND(undisturbed, work) \
    if ((uintptr_t)__builtin_frame_address(0) < shared->recursion.stack_limit) return PJ_SIDE_EXIT; \
    _Bool undisturbed = __builtin_expect((shared->recursion.until_poll -= (work)) >= 0, 1) || \
        (shared->recursion.until_poll = PJ_POLL_WORK, !rt->is_interrupted())

/* It tells the compiler that new memory overlaps no other. */
static __attribute__((malloc, noinline, unused)) void *pj_new(const pj_runtime *rt, double bytes) {
    return rt->allocate(bytes);
}

/* A function notes its blocks in the struct `held`, which is all that a failure needs. Releasing the
   variables instead would cost a copy of each at every place that can fail. */
#define PJ_HOLD(name, bytes) PJ_REQUIRE(held.name = name = pj_new(rt, bytes), PJ_NO_MEMORY)
#define PJ_LET_GO(name) pj_let_go(rt, &held.name, 1)
#define PJ_LET_GO_OF_ALL() pj_let_go(rt, (void **)&held, sizeof held / sizeof(void *))
#define PJ_SWAP(a, b) (a = held.b, b = held.a, held.a = a, held.b = b)
static __attribute__((noinline, unused)) void pj_let_go(const pj_runtime *rt, void **blocks, int count) {
    for (; count--; blocks++) PJ_RELEASE(*blocks);
}

/* Scratch that proves small uses room in the frame. */
#define PJ_ROOM(T, name) T name##_room[1024 / sizeof(T)] PJ_ALIGNED
#define PJ_OCCUPY(name, bytes) if ((bytes) <= sizeof name##_room) name = name##_room; else PJ_HOLD(name, bytes)
#define PJ_VACATE(name) if (name != name##_room) PJ_LET_GO(name)
