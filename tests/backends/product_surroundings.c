/* What executor/backends/c/product.c needs of the runtime library, with memory that a test can refuse. */
#include <stdlib.h>

int has_memory = 1;

void *pj_allocate(double bytes) { return has_memory ? malloc(bytes) : NULL; }
void pj_release(void *data) { free(data); }
int pj_signal_handler_raised(void) { return 0; }

void pj_give_back(void) {}
void pj_take_turns(void) {}
