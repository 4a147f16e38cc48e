/* What executor/backends/c/product.c needs of the runtime library, with memory that a test can refuse. */
#include <stdlib.h>

#include "internal.h"

PJ_EXPORT int has_memory = 1;

void *pj_allocate(double bytes) { return has_memory ? malloc(bytes) : NULL; }
void pj_release(void *data) { free(data); }
int pj_signal_handler_raised(void) { return 0; }

void pj_give_back(void) {}
void pj_take_turns(void) {}

/* Stands in for Accelerate on an M4. */
static void raise_every_flag(void) { feraiseexcept(FE_ALL_EXCEPT); }

/* Gives whether a wide product leaves just the flag that was set before it. */
PJ_EXPORT int keeps_the_flags(void) {
    pj_set_up_accelerate(raise_every_flag, raise_every_flag);
    feclearexcept(FE_ALL_EXCEPT);
    feraiseexcept(FE_DIVBYZERO);
    int has_run = pj_accelerate(&(pj_factors){8, 64, 64, 64});
    pj_set_up_accelerate(NULL, NULL);
    return has_run && fetestexcept(PJ_STATUS_FLAGS) == FE_DIVBYZERO;
}
