/* The thread pool. The caller works too, and never waits for a helper that has not joined in. */
#include <stdatomic.h>

#include "internal.h"

enum { MOST_THREADS = 64, SPIN_NANOSECONDS = 300000 };

/* Each thread starts on its own run of chunks, which keeps data in its cache from one loop to the
   next, and then takes what the others have left. */
typedef struct {
    _Alignas(128) atomic_llong next;
    int64_t end;
} share;

typedef struct {
    pj_task *task;
    const void *arguments;
    atomic_int failure, status_flags;
} job;

static int thread_count = 1, started = 1;
static share shares[MOST_THREADS];
static _Atomic(job *) current;
static atomic_int in_use, generation, inside, asleep;
static pj_mutex lock = PJ_NEW_MUTEX;
static pj_condition wake = PJ_NEW_CONDITION;

static _Thread_local int task_depth, is_helper, has_raised;
static _Thread_local job *joined;

static int run(pj_task *task, const void *arguments, int64_t chunk) {
    task_depth++;
    int failure = task(arguments, chunk);
    task_depth--;
    return failure;
}

static void work_on(job *work, int thread) {
    joined = work;
    for (int step = 0; step < thread_count; step++) {
        share *from = &shares[(thread + step) % thread_count];
        for (int64_t chunk; !work->failure && (chunk = from->next++) < from->end;) {
            int failure = run(work->task, work->arguments, chunk), none = 0;
            if (failure) atomic_compare_exchange_strong(&work->failure, &none, failure);
        }
    }
    joined = NULL;
}

/* Only Python's own threads can look for signals. A chunk also stops once another has failed. */
int pj_is_interrupted(void) {
    if (joined && joined->failure) return 1;
    pj_take_turns();
    return !is_helper && (has_raised = pj_signal_handler_raised());
}

/* Loops come in bursts, and waking from sleep takes longer than many of them. */
static void await_job_after(int seen) {
    for (int64_t deadline = pj_now() + SPIN_NANOSECONDS; pj_now() < deadline; pj_yield())
        if (generation != seen) return;
    pj_lock(&lock);
    asleep++;
    while (generation == seen) pj_await(&wake, &lock);
    asleep--;
    pj_unlock(&lock);
}

static void *helper(void *thread) {
    for (is_helper = 1;;) {
        int seen = generation;
        inside++;
        job *work = current;
        if (work) {
            if (fetestexcept(PJ_STATUS_FLAGS)) feclearexcept(PJ_STATUS_FLAGS);
            work_on(work, (intptr_t)thread);
            work->status_flags |= fetestexcept(PJ_STATUS_FLAGS);
        }
        inside--;
        await_job_after(seen);
    }
    return NULL;
}

/* If none can start, the caller does their shares. */
static void *start_helpers(void *unused) {
    for (; started < thread_count; started++) pj_start_thread(helper, (void *)(intptr_t)started);
    return NULL;
}

int pj_thread_count(void) { return thread_count; }
int pj_is_in_task(void) { return task_depth > 0; }

/* A nested or concurrent loop runs in its caller. */
int pj_parallel(pj_task *task, const void *arguments, int64_t chunks) {
    if (chunks == 1) return task(arguments, 0);
    pj_give_back(); /* this may take long, with no poll */
    if (chunks == 0 || thread_count == 1 || atomic_exchange(&in_use, 1)) {
        int failure = 0;
        for (int64_t chunk = 0; chunk < chunks && !failure; chunk++) failure = run(task, arguments, chunk);
        return failure;
    }
    if (started < thread_count) pj_without_signals(start_helpers, NULL); /* those are for Python's threads */
    for (int thread = 0; thread < thread_count; thread++) {
        shares[thread].next = chunks * thread / thread_count;
        shares[thread].end = chunks * (thread + 1) / thread_count;
    }
    job work = {task, arguments, 0, 0};
    has_raised = 0;
    current = &work;
    generation++;
    if (asleep) {
        pj_lock(&lock);
        pj_wake_all(&wake);
        pj_unlock(&lock);
    }
    work_on(&work, 0);
    current = NULL;
    for (int64_t spins = 0; inside; spins++)
        if (spins > 20000) {
            pj_yield();
            if (!work.failure && pj_is_interrupted()) work.failure = PJ_RAISED;
        }
    in_use = 0;
    if (work.status_flags) feraiseexcept(work.status_flags);
    return has_raised ? PJ_RAISED : work.failure;
}

static void forget_helpers(void) {
    started = 1;
    current = NULL;
    in_use = inside = asleep = 0;
    lock = (pj_mutex)PJ_NEW_MUTEX;
    wake = (pj_condition)PJ_NEW_CONDITION;
}

PJ_EXPORT void pj_set_up_threads(int count) {
    thread_count = count < MOST_THREADS ? count : MOST_THREADS;
    pj_around_forks(NULL, NULL, forget_helpers);
}

enum { SPARE_STACK = 512 << 10 }; /* bytes, or half of a small stack, for what a recursion calls */

/* On a stack that is not the thread's own, as a coroutine's may be, there is no room at all. */
uintptr_t pj_stack_limit(void) {
    static _Thread_local uintptr_t low;
    static _Thread_local size_t size;
    if (!low) pj_find_stack(&low, &size);
    size_t spare = size / 2 < SPARE_STACK ? size / 2 : SPARE_STACK;
    return (uintptr_t)__builtin_frame_address(0) - low < size ? low + spare : UINTPTR_MAX;
}
