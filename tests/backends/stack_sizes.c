/* Prints how far a recursion may go in the first thread and in a helper, once each has gone so far. */
#include <stdatomic.h>
#include <stdio.h>

#include "internal.h"

static uintptr_t descend(uintptr_t limit) {
    volatile char frame[1000] = {0};
    return (uintptr_t)frame < limit ? 0 : descend(limit) + sizeof frame + frame[0];
}

static atomic_ulong in_helper;
static void *helper(void *unused) { return in_helper = 1 + descend(pj_stack_limit()), NULL; }

int main(void) {
    for (pj_start_thread(helper, NULL); !in_helper;) pj_yield();
    printf("%lu %lu\n", descend(pj_stack_limit()), in_helper);
}
