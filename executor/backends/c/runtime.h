/* What a generated kernel and the runtime library know of each other. */
#ifndef PIJIT_RUNTIME_H
#define PIJIT_RUNTIME_H

#include <stdint.h>

#include "target.h"

typedef struct {
    void *data;
    const int64_t *shape;
    const int64_t *strides; /* in bytes */
} pj_array;

typedef struct {
    void *data;
    int64_t row_stride, column_stride; /* in elements; one of them is 1 */
} pj_matrix;

/* Gives 0 or the reason why it stopped. */
typedef int pj_task(const void *arguments, int64_t chunk);

typedef struct pj_runtime {
    void *(*allocate)(double bytes);
    void (*release)(void *data);
    /* Adds zeros to a block, which may move. Gives NULL, and keeps it, if there is no memory. */
    void *(*enlarge)(void *data, int64_t had, int64_t bytes);
    int (*parallel)(pj_task *task, const void *arguments, int64_t chunks);
    void (*product)(int itemsize, int64_t rows, int64_t columns, int64_t depth, pj_matrix result,
                    pj_matrix left, pj_matrix right, int adds);
    int (*is_interrupted)(void); /* by a signal handler, whose exception is then set */
    int (*is_time_to_look)(void); /* at the outside values that decide when a loop ends */
    uintptr_t (*stack_limit)(void); /* below which a recursion must not go on */
    /* Takes the operands and then room for the results. Gives nonzero if Python raised. */
    int (*call_python)(const struct pj_runtime *rt, int slot, const pj_array *arrays);
    void *functions; /* those that it calls */
    void (*mark)(const struct pj_runtime *rt, int place); /* null unless a profile is taken */
    struct pj_stream *const *streams; /* of random numbers; each is null until it is taken */
    struct pj_stream *(*take_stream)(int number, const char *variable, int slot);
} pj_runtime;

/* A kernel's two entry points. The first estimates the work, or gives -1 for sizes that the graph
   was not made for. The second gives 0 or the reason why it stopped. */
enum { PJ_SIDE_EXIT = -2, PJ_NO_MEMORY = -3, PJ_RAISED = -4, PJ_LOST_BET = -5 }; /* as in loader.py */
typedef double pj_match_function(const pj_array *in);
typedef int pj_run_function(const pj_runtime *rt, const pj_array *in, void **out, int64_t *shapes);
PJ_EXPORT pj_match_function pj_match;
PJ_EXPORT pj_run_function pj_run;
PJ_EXPORT extern const char pj_places[]; /* JSON, for the profiler */

#endif
