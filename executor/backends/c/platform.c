/* Threads, clocks, signals, pages and libraries: first on Windows, and then everywhere else. */
#define _GNU_SOURCE
#include "platform.h"

enum { STACK_BYTES = 8 << 20 }; /* by default a thread has 512 kB on macOS, and 128 kB with musl */
enum { SECOND = 1000000000 };

#ifdef _WIN32

#undef _WIN32_WINNT
#define _WIN32_WINNT 0x0A00 /* Windows 10 */
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

void pj_lock(pj_mutex *mutex) { AcquireSRWLockExclusive((SRWLOCK *)mutex); }
void pj_unlock(pj_mutex *mutex) { ReleaseSRWLockExclusive((SRWLOCK *)mutex); }
void pj_wake_all(pj_condition *condition) { WakeAllConditionVariable((CONDITION_VARIABLE *)condition); }

void pj_await(pj_condition *condition, pj_mutex *held) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)held, INFINITE, 0);
}

void pj_start_thread(void *(*body)(void *), void *argument) {
    HANDLE thread = CreateThread(NULL, STACK_BYTES, (LPTHREAD_START_ROUTINE)body, argument,
                                 STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (thread) CloseHandle(thread);
}

void pj_yield(void) { SwitchToThread(); }

/* The shortest sleep may last 16 ms. */
void pj_nap(int nanoseconds) {
    for (int64_t end = pj_now() + nanoseconds; pj_now() < end;) pj_yield();
}

int64_t pj_now(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return ticks.QuadPart / rate.QuadPart * SECOND + ticks.QuadPart % rate.QuadPart * SECOND / rate.QuadPart;
}

void pj_find_stack(uintptr_t *low, size_t *size) {
    ULONG_PTR start, end;
    GetCurrentThreadStackLimits(&start, &end);
    *low = start, *size = end - start;
}

/* Ctrl-C has a thread of its own and interrupts no other. There are no forks, and large pages need a privilege. */
void *pj_without_signals(void *(*action)(void *), void *argument) { return action(argument); }
void pj_around_forks(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {}
void pj_prefer_huge_pages(char *start, size_t bytes) {}

void *pj_find_symbol(void *library, const char *name) { return (void *)GetProcAddress(library, name); }
void pj_unload(void *library) { FreeLibrary(library); }

#else

#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/auxv.h>
#endif

void pj_lock(pj_mutex *mutex) { pthread_mutex_lock(mutex); }
void pj_unlock(pj_mutex *mutex) { pthread_mutex_unlock(mutex); }
void pj_wake_all(pj_condition *condition) { pthread_cond_broadcast(condition); }
void pj_await(pj_condition *condition, pj_mutex *held) { pthread_cond_wait(condition, held); }

void pj_start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes)) return;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    if (!pthread_create(&thread, &attributes, body, argument)) pthread_detach(thread);
    pthread_attr_destroy(&attributes);
}

void pj_yield(void) { sched_yield(); }
void pj_nap(int nanoseconds) { nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL); }

int64_t pj_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * (int64_t)SECOND + time.tv_nsec;
}

#ifdef __APPLE__
void pj_find_stack(uintptr_t *low, size_t *size) {
    *size = pthread_get_stacksize_np(pthread_self());
    *low = (uintptr_t)pthread_get_stackaddr_np(pthread_self()) - *size;
}
#else
void pj_find_stack(uintptr_t *low, size_t *size) {
    pthread_attr_t attributes;
    void *start;
    if (pthread_getattr_np(pthread_self(), &attributes)) return;
    if (!pthread_attr_getstack(&attributes, &start, size)) *low = (uintptr_t)start;
    pthread_attr_destroy(&attributes);
#if defined(__linux__) && !defined(__GLIBC__)
    /* Of the first stack, which ends near this datum of the kernel's, musl tells only how far it has
       grown. The program's arguments may fill a quarter of its limit. */
    struct rlimit limit;
    uintptr_t high = *low + *size, page = getpagesize();
    if (getauxval(AT_RANDOM) + page - high > 2 * page || getrlimit(RLIMIT_STACK, &limit)) return;
    *size = (limit.rlim_cur < STACK_BYTES ? limit.rlim_cur : STACK_BYTES) / 4 * 3;
    *low = high - *size;
#endif
}
#endif

void *pj_without_signals(void *(*action)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    void *result = action(argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return result;
}

void pj_around_forks(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    pthread_atfork(before, in_parent, in_child);
}

void pj_prefer_huge_pages(char *start, size_t bytes) {
#ifdef MADV_HUGEPAGE
    size_t before = (uintptr_t)start % getpagesize(); /* a mapping that is advised in part cannot move */
    madvise(start - before, before + bytes, MADV_HUGEPAGE);
#endif
}

void *pj_find_symbol(void *library, const char *name) { return dlsym(library, name); }
void pj_unload(void *library) { dlclose(library); }

#endif
