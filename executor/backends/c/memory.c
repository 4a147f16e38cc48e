/* One pool for scratch, tapes, results and batches. A steady call reuses its blocks and pays no
   page faults. Small blocks are left to malloc, and are not counted. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "internal.h"

enum { SMALLEST_POOLED = 32 << 10, SMALLEST_HUGE = 4 << 20, MOST_IDLE_BLOCKS = 256 };
enum { LINE = 64, SMALLEST_ALIGNED = 256 }; /* a vector across two cache lines is slow */

/* AddressSanitizer cannot see by itself which part of a pooled block is in use. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define IN_USE(block, bytes) \
    (ASAN_POISON_MEMORY_REGION(block + 1, block->capacity), ASAN_UNPOISON_MEMORY_REGION(block + 1, bytes))
#else
#define IN_USE(block, bytes) (void)0
#endif

typedef struct {
    void *allocation;
    size_t capacity;
} header; /* just before the data */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static header *idle[MOST_IDLE_BLOCKS]; /* oldest first */
static int idle_count;
static size_t idle_bytes, live_bytes, peak_bytes, recent_peak_bytes, most_idle_bytes, made;

static header *take(int slot) {
    header *block = idle[slot];
    memmove(&idle[slot], &idle[slot + 1], (--idle_count - slot) * sizeof *idle);
    idle_bytes -= block->capacity;
    return block;
}

static void drop_oldest(void) { free(take(0)->allocation); }

/* Eight sizes for each power of two, so that arrays of similar lengths share blocks. */
static size_t size_class(size_t bytes) {
    size_t step = (size_t)1 << (60 - __builtin_clzll(bytes));
    return (bytes + step - 1) & -step;
}

static header *make_block(size_t capacity) {
    /* Large allocations start at the same place in a page and would compete for cache sets. */
    size_t stagger = 64 * (made++ * 7 % 64);
    char *allocation = malloc(capacity + stagger + 128);
    if (!allocation) return NULL;
    uintptr_t data = ((uintptr_t)allocation + 127 + stagger) & ~(uintptr_t)63;
#ifdef MADV_HUGEPAGE
    if (capacity >= SMALLEST_HUGE)
        madvise((void *)((data + 4095) & ~(uintptr_t)4095), capacity - 4096, MADV_HUGEPAGE);
#endif
    header *block = (header *)data - 1;
    *block = (header){allocation, capacity};
    return block;
}

static header *pooled_block(size_t capacity) {
    for (int slot = idle_count - 1; slot >= 0; slot--)
        if (idle[slot]->capacity == capacity) return take(slot);
    /* Sizes that no longer occur must not pile up. */
    while (idle_count && idle_bytes + live_bytes > 2 * peak_bytes) drop_oldest();
    header *block = make_block(capacity);
    while (!block && idle_count) {
        drop_oldest();
        block = make_block(capacity);
    }
    return block;
}

/* The size is a double so that a product of lengths cannot wrap around. */
void *pj_allocate(double bytes) {
    if (!(bytes >= 0 && bytes < 0x1p53)) return NULL;
    header *block;
    if (bytes < SMALLEST_POOLED) {
        size_t spare = bytes < SMALLEST_ALIGNED ? 0 : LINE - sizeof *block;
        char *allocation = malloc(sizeof *block + spare + (size_t)bytes);
        if (!allocation) return NULL;
        block = (header *)(allocation + (-(uintptr_t)(allocation + sizeof *block) & spare));
        *block = (header){allocation, bytes};
    } else {
        pthread_mutex_lock(&lock);
        if ((block = pooled_block(size_class(bytes)))) live_bytes += block->capacity;
        if (live_bytes > peak_bytes) peak_bytes = live_bytes;
        if (live_bytes > recent_peak_bytes) recent_peak_bytes = live_bytes;
        pthread_mutex_unlock(&lock);
        if (block) IN_USE(block, (size_t)bytes);
    }
    return block ? block + 1 : NULL;
}

void pj_release(void *data) {
    if (!data) return;
    header *block = (header *)data - 1;
    if (block->capacity < SMALLEST_POOLED) {
        free(block->allocation);
        return;
    }
    IN_USE(block, 0);
    pthread_mutex_lock(&lock);
    if (idle_count == MOST_IDLE_BLOCKS) drop_oldest();
    idle[idle_count++] = block;
    live_bytes -= block->capacity;
    idle_bytes += block->capacity;
    while (idle_bytes > most_idle_bytes) drop_oldest();
    pthread_mutex_unlock(&lock);
}

size_t pj_capacity(void *data) {
    header *block = (header *)data - 1;
    IN_USE(block, block->capacity);
    return block->capacity;
}

static void hold(void) { pthread_mutex_lock(&lock); }
static void let_go(void) { pthread_mutex_unlock(&lock); }

/* As `PoolUse` in loader.py. */
void pj_pool_use(size_t figures[3]) {
    hold();
    figures[0] = live_bytes, figures[1] = recent_peak_bytes, figures[2] = idle_bytes;
    recent_peak_bytes = live_bytes;
    let_go();
}

void pj_set_up_pool(size_t most_idle) {
    most_idle_bytes = most_idle;
    pthread_atfork(hold, let_go, let_go);
}
