/* Runs a kernel's blocks in a random order, and each block's threads in a random order between
   barriers. Threads that meet at barriers are fibers. */
#include <stdlib.h>
#include <ucontext.h>

enum { WARP = 32, MOST_THREADS = 1024, STACK = 1 << 18 };
enum State { READY, WAITING, ENDED };
typedef void Kernel(const long long *words);

struct { unsigned x; } threadIdx, blockIdx, gridDim;

static struct {
    void *resume[5];
    enum State state;
    unsigned mask;
    unsigned long long offered;
} fibers[MOST_THREADS];
static void *scheduler[5];
static unsigned fibers_made, seed = 1;
static Kernel *kernel;
static const long long *arguments;
static int is_misused;

/* Unlike swapcontext, these make no system call. */
static __attribute__((noinline)) void jump(void **to) { __builtin_longjmp(to, 1); }
static __attribute__((noinline)) void pass(void **from, void **to) {
    if (!__builtin_setjmp(from)) jump(to);
}

static void live(void) {
    for (;;) {
        fibers[threadIdx.x].state = ENDED;
        pass(fibers[threadIdx.x].resume, scheduler);
        kernel(arguments);
    }
}

static __attribute__((noinline)) void make_fiber(void) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = malloc(STACK), .ss_size = STACK};
    makecontext(&context, live, 0);
    threadIdx.x = fibers_made++;
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void emulator_barrier(unsigned mask) {
    is_misused |= mask && !(mask >> threadIdx.x % WARP & 1);
    fibers[threadIdx.x].state = WAITING, fibers[threadIdx.x].mask = mask;
    pass(fibers[threadIdx.x].resume, scheduler);
}

unsigned long long emulator_exchange(unsigned mask, unsigned long long bits, int gap) {
    is_misused |= !(mask >> (threadIdx.x ^ gap) % WARP & 1);
    fibers[threadIdx.x].offered = bits;
    emulator_barrier(mask);
    bits = fibers[threadIdx.x ^ gap].offered;
    emulator_barrier(mask);
    return bits;
}

static unsigned *shuffled(unsigned *order, unsigned count) {
    for (unsigned n = 0; n < count; n++) {
        unsigned other = rand_r(&seed) % (n + 1);
        order[n] = other < n ? order[other] : n, order[other] = n;
    }
    return order;
}

/* Lets a thread's barrier open, if all that it names are there. */
static int release(unsigned thread, unsigned threads) {
    unsigned mask = fibers[thread].mask, first = mask ? thread / WARP * WARP : 0;
    unsigned end = mask ? first + WARP : threads;
    for (int opens = 0; opens < 2; opens++)
        for (unsigned t = first; t < end; t++) {
            if (mask && !(mask >> (t - first) & 1)) continue;
            if (opens) fibers[t].state = READY;
            else if (t >= threads || fibers[t].state != WAITING || fibers[t].mask != mask) return 0;
        }
    return 1;
}

static int run_as_fibers(unsigned threads) {
    unsigned order[MOST_THREADS];
    while (fibers_made < threads) make_fiber();
    for (unsigned t = 0; t < threads; t++) fibers[t].state = READY;
    for (;;) {
        shuffled(order, threads);
        for (unsigned n = 0; n < threads; n++)
            if (fibers[threadIdx.x = order[n]].state == READY) pass(scheduler, fibers[order[n]].resume);
        int waits = 0, goes_on = 0;
        for (unsigned t = 0; t < threads; t++)
            if (fibers[t].state == WAITING) waits = 1, goes_on |= release(t, threads);
        if (!goes_on) return !waits;
    }
}

/* Gives 0 if a barrier can never open, or a mask leaves out a lane that takes part. */
int emulator_launch(Kernel *entry, const long long *words, unsigned blocks, unsigned threads,
                    int has_barriers) {
    unsigned *of_blocks = shuffled(malloc(blocks * sizeof(unsigned)), blocks), order[MOST_THREADS];
    kernel = entry, arguments = words, gridDim.x = blocks, is_misused = 0;
    for (unsigned b = 0; b < blocks && !is_misused; b++) {
        blockIdx.x = of_blocks[b];
        if (has_barriers) {
            if (!run_as_fibers(threads)) is_misused = 1, fibers_made = 0;
            continue;
        }
        shuffled(order, threads);
        for (unsigned n = 0; n < threads; n++) threadIdx.x = order[n], kernel(words);
    }
    free(of_blocks);
    return !is_misused;
}
