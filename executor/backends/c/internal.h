/* Shared by the parts of the runtime library. */
#include <fenv.h>

#include "platform.h"
#include "runtime.h"

#define PJ_STATUS_FLAGS (FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID)

void *pj_allocate(double bytes);
void pj_release(void *data);
void *pj_enlarge(void *data, int64_t had, int64_t bytes);
size_t pj_capacity(void *data);

int pj_parallel(pj_task *task, const void *arguments, int64_t chunks);
int pj_thread_count(void);
int pj_is_in_task(void);
uintptr_t pj_stack_limit(void);
int pj_is_interrupted(void);
int pj_signal_handler_raised(void);

struct pj_stream *const *pj_streams(void);
struct pj_stream *pj_take_stream(int number, const char *variable, int slot);
void pj_take_turns(void);
void pj_give_back(void);
int pj_enter_python(void); /* it is `PyGILState_Ensure`, and gives back the streams */

PJ_EXPORT void pj_product(int itemsize, int64_t rows, int64_t columns, int64_t depth, pj_matrix result,
                          pj_matrix left, pj_matrix right, int adds);

/* The arguments of `pj_product`. */
typedef struct {
    int itemsize;
    int64_t rows, columns, depth;
    pj_matrix result, left, right;
    int adds;
} pj_factors;

int pj_accelerate(const pj_factors *product); /* gives 0 to decline */
PJ_EXPORT void pj_set_up_accelerate(void *sgemm, void *dgemm);
