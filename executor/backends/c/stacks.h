/* Memory that grows while a loop runs. */

/* Not `cold`: a call that is certain would make the compiler treat all that follows as cold. */
#define PJ_SELDOM __attribute__((noinline, unused))

/* A tape's stack is a chain of segments, each twice as large as the last, so nothing is ever moved. */

typedef struct pj_stack {
    char *start, *top, *end; /* before `start` lies the stack as it was when this segment began */
} pj_stack;

enum { PJ_SEGMENT_HEADER = 64, PJ_FIRST_SEGMENT = 4096 };

static PJ_SELDOM int pj_grow(const pj_runtime *rt, pj_stack *stack, double bytes) {
    double size = bytes + 2.0 * (stack->end - stack->start) + PJ_FIRST_SEGMENT;
    char *segment = rt->allocate(size + PJ_SEGMENT_HEADER);
    if (!segment) return 0;
    *(pj_stack *)segment = *stack;
    stack->start = stack->top = segment + PJ_SEGMENT_HEADER;
    stack->end = stack->start + (int64_t)size;
    return 1;
}

static PJ_SELDOM pj_stack pj_drop_segment(const pj_runtime *rt, char *start) {
    pj_stack before = *(pj_stack *)(start - PJ_SEGMENT_HEADER);
    rt->release(start - PJ_SEGMENT_HEADER);
    return before;
}

/* Gives room for the next piece, or NULL. */
PJ_INLINE void *pj_push(const pj_runtime *rt, pj_stack *stack, int64_t bytes) {
    if (__builtin_expect(stack->end - stack->top <= bytes, 0) && !pj_grow(rt, stack, bytes)) return 0;
    return (stack->top += bytes) - bytes;
}

/* The piece is valid until the next pop. */
PJ_INLINE void *pj_pop(const pj_runtime *rt, pj_stack *stack, int64_t bytes) {
    while (__builtin_expect(stack->top - stack->start < bytes, 0))
        *stack = pj_drop_segment(rt, stack->start);
    return stack->top -= bytes;
}

PJ_INLINE void pj_clear(const pj_runtime *rt, pj_stack *stack) {
    while (stack->start) *stack = pj_drop_segment(rt, stack->start);
}

PJ_INLINE void pj_move(void *to, const void *from, int64_t bytes) {
    if (bytes > 0) __builtin_memmove(to, from, bytes);
}

/* A list's rows move to a block twice as large. Gives NULL, and keeps the old one, if there is none. */
static PJ_SELDOM void *pj_enlarged(const pj_runtime *rt, void *old, int64_t had, int64_t bytes) {
    char *data = rt->allocate(bytes);
    if (!data) return 0;
    if (old) __builtin_memcpy(data, old, had);
    __builtin_memset(data + had, 0, bytes - had);
    rt->release(old);
    return data;
}

#define PJ_RESERVE(rows, needed)                                                  \
    if (!rows || rows##_bytes < (needed)) {                                       \
        void *enlarged = pj_enlarged(rt, rows, rows ? rows##_bytes : 0, 2 * (needed)); \
        PJ_REQUIRE(enlarged, PJ_NO_MEMORY);                                       \
        rows = enlarged, rows##_bytes = 2 * (needed);                             \
    }
