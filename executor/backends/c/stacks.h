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

/* Rows are cleared only a little ahead of their use, so that spare room takes no memory. */
PJ_INLINE int64_t pj_ahead(int64_t bytes) { return bytes + (bytes < 1 << 16 ? bytes : 1 << 16); }

#define PJ_RESERVE(rows, needed)                                                         \
    if (__builtin_expect(!rows || rows##_bytes < (needed), 0)) {                         \
        void *enlarged = rt->enlarge(rows, rows ? rows##_bytes : 0, pj_ahead(needed));   \
        PJ_REQUIRE(enlarged, PJ_NO_MEMORY);                                              \
        rows = enlarged, rows##_bytes = pj_ahead(needed);                                \
    }
