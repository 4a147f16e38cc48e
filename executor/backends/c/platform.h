/* All that the runtime library asks of the operating system. `platform.c` answers for each. */
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
typedef struct { void *state; } pj_mutex, pj_condition;
#define PJ_NEW_MUTEX {0}
#define PJ_NEW_CONDITION {0}
#else
#include <pthread.h>
typedef pthread_mutex_t pj_mutex;
typedef pthread_cond_t pj_condition;
#define PJ_NEW_MUTEX PTHREAD_MUTEX_INITIALIZER
#define PJ_NEW_CONDITION PTHREAD_COND_INITIALIZER
#endif

void pj_lock(pj_mutex *mutex);
void pj_unlock(pj_mutex *mutex);
void pj_await(pj_condition *condition, pj_mutex *held);
void pj_wake_all(pj_condition *condition);

/* The thread has a stack as large as a main thread's, and is never joined. This may fail quietly. */
void pj_start_thread(void *(*body)(void *), void *argument);
void pj_yield(void);
void pj_nap(int nanoseconds);
int64_t pj_now(void); /* in nanoseconds */
/* Finds the calling thread's stack, or changes nothing. */
void pj_find_stack(uintptr_t *low, size_t *size);

/* No signal reaches the calling thread, or one that it starts, until `action` has returned. */
void *pj_without_signals(void *(*action)(void *), void *argument);
void pj_around_forks(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

void pj_prefer_huge_pages(char *start, size_t bytes);

/* A library is known by the handle that `ctypes` has for it. */
void *pj_find_symbol(void *library, const char *name);
void pj_unload(void *library);
