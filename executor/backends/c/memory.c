/* One pool for scratch, tapes, results and batches. A steady call reuses its blocks and pays no
   page faults. Small blocks are left to malloc, and are not counted. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"

enum { SMALLEST_POOLED = 32 << 10, SMALLEST_HUGE = 4 << 20, MOST_IDLE_BLOCKS = 256 };
enum { SMALLEST_STRETCHED = 512 << 10 };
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

static pj_mutex lock = PJ_NEW_MUTEX;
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

/* An `old` block is stretched, and keeps its first `kept` bytes. The system can do that by moving
   pages, which needs no second copy. */
static header *make_block(size_t capacity, header *old, size_t kept) {
    /* Large allocations start at the same place in a page and would compete for cache sets. */
    size_t offset = old ? (char *)(old + 1) - (char *)old->allocation : 64 * (made++ * 7 % 64 + 1);
    size_t size = offset + LINE + capacity;
    char *allocation = realloc(old ? old->allocation : NULL, size);
    if (!allocation) return NULL;
    char *data = allocation + offset + (-(uintptr_t)(allocation + offset) & (LINE - 1));
    if (data != allocation + offset) memmove(data, allocation + offset, kept);
    if (capacity >= SMALLEST_HUGE) pj_prefer_huge_pages(allocation, size);
    header *block = (header *)data - 1;
    *block = (header){allocation, capacity};
    return block;
}

static header *pooled_block(size_t capacity) {
    for (int slot = idle_count - 1; slot >= 0; slot--)
        if (idle[slot]->capacity == capacity) return take(slot);
    /* Sizes that no longer occur must not pile up. */
    while (idle_count && idle_bytes + live_bytes > 2 * peak_bytes) drop_oldest();
    header *block = make_block(capacity, NULL, 0);
    while (!block && idle_count) {
        drop_oldest();
        block = make_block(capacity, NULL, 0);
    }
    return block;
}

static void count_as_live(size_t bytes) {
    live_bytes += bytes;
    if (live_bytes > peak_bytes) peak_bytes = live_bytes;
    if (live_bytes > recent_peak_bytes) recent_peak_bytes = live_bytes;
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
        pj_lock(&lock);
        if ((block = pooled_block(size_class(bytes)))) count_as_live(block->capacity);
        pj_unlock(&lock);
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
    pj_lock(&lock);
    if (idle_count == MOST_IDLE_BLOCKS) drop_oldest();
    idle[idle_count++] = block;
    live_bytes -= block->capacity;
    idle_bytes += block->capacity;
    while (idle_bytes > most_idle_bytes) drop_oldest();
    pj_unlock(&lock);
}

/* Returns a block with the first `had` bytes of a full one, which is given up. An idle block comes
   first, as its pages are there already. */
static void *moved(void *data, size_t had, size_t bytes) {
    header *old = data ? (header *)data - 1 : NULL, *block = NULL;
    if (old && old->capacity >= SMALLEST_STRETCHED) {
        pj_lock(&lock);
        int best = -1;
        for (int slot = 0; slot < idle_count; slot++)
            if (idle[slot]->capacity >= bytes && (best < 0 || idle[slot]->capacity < idle[best]->capacity))
                best = slot;
        size_t given_up = best < 0 ? old->capacity : 0;
        block = best < 0 ? make_block(size_class(2 * bytes), old, had) : take(best);
        if (block) count_as_live(block->capacity - given_up);
        pj_unlock(&lock);
        if (best < 0) return block ? block + 1 : NULL;
    }
    void *fresh = block ? block + 1 : pj_allocate(2.0 * bytes);
    if (!fresh) return NULL;
    if (block) IN_USE(block, bytes);
    if (data) memcpy(fresh, data, had);
    pj_release(data);
    return fresh;
}

void *pj_enlarge(void *data, int64_t had, int64_t bytes) {
    if (!(bytes >= 0 && bytes < 0x1p52)) return NULL;
    if (!data || pj_capacity(data) < (size_t)bytes) data = moved(data, had, bytes);
    if (!data) return NULL;
    header *block = (header *)data - 1;
    IN_USE(block, bytes);
    memset((char *)data + had, 0, bytes - had);
    return data;
}

size_t pj_capacity(void *data) {
    header *block = (header *)data - 1;
    IN_USE(block, block->capacity);
    return block->capacity;
}

static void hold(void) { pj_lock(&lock); }
static void let_go(void) { pj_unlock(&lock); }

/* As `PoolUse` in loader.py. */
PJ_EXPORT void pj_pool_use(size_t figures[3]) {
    hold();
    figures[0] = live_bytes, figures[1] = recent_peak_bytes, figures[2] = idle_bytes;
    recent_peak_bytes = live_bytes;
    let_go();
}

PJ_EXPORT void pj_set_up_pool(size_t most_idle) {
    most_idle_bytes = most_idle;
    pj_around_forks(hold, let_go, let_go);
}
