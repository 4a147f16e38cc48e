/* Lends random generators to the running kernel.

   A kernel takes a generator at its first draw and keeps it for a turn, since taking it costs as
   much as hundreds of draws. What keeps other threads away meanwhile is NumPy's lock, and for
   Python's own generator the GIL, or without one a critical section. All is given back before any
   Python code runs, so that code sees the true state and may change it. For the same reason nothing
   here may run bytecode. */
#include <string.h>

#include "cpython.h"
#include "internal.h"
#include "streams.h"

enum { MOST_LOANS = 16 };
enum { /* nanoseconds */
    TURN = 50000000,
    TURN_WITH_GIL = 10000000, /* a thread asks for the GIL only after it has waited for 5 ms */
    NAP = 200000,             /* long enough for a waiting thread to wake */
    OTHERS_TURN = 5000000,
    POLITE = 1000000000, /* for this long after another thread has drawn, turns are brief */
};

typedef struct {
    pj_stream stream;
    object *generator, *holder, *lock; /* the holder of its bits; only NumPy's has a lock */
    const char *memory;                /* of those */
    ssize_t size;
    int is_shared;              /* another thread may know it */
    pj_spare spare;             /* stands for the attribute `gauss_next` */
    object *stretches, *before; /* as in generators.py, if the draws must be noted */
} loan;

static _Thread_local struct {
    pj_stream *streams[PJ_MOST_STREAMS];
    int count, has_gil, gil;
    int64_t since, polite_until;
    loan loans[MOST_LOANS];
} lent;

static object *host, *python_class, *legacy_class; /* `host` is the context variable `HOST` */
static ssize_t spare_offset, python_size, bits_start;
static pj_bits twister, pcg;
static pj_numpy numpy;

pj_stream *const *pj_streams(void) { return lent.streams; }

/* Takes over the owner. */
static object *part_of(object *owner, const char *name) {
    object *part = owner ? PyObject_GetAttrString(owner, name) : NULL;
    return Py_DecRef(owner), part;
}

static object *kept(object *thing) { return Py_IncRef(thing), thing; }

static object *state_of(const loan *l) {
    const pj_spare *spare = l->stream.spare;
    object *second = spare && spare->is_there ? PyFloat_FromDouble(spare->value) : kept(_Py_NoneStruct);
    return Py_BuildValue("NN", PyBytes_FromStringAndSize(l->memory, l->size), second);
}

static void note(const loan *l) {
    long long count;
    object *first, *earlier = PyObject_CallMethod(l->stretches, "pop", "(OO)(Oi)", l->generator, l->before, l->before, 0);
    if (earlier && PyArg_ParseTuple(earlier, "OL", &first, &count))
        Py_DecRef(PyObject_CallMethod(l->stretches, "__setitem__", "(ON)(OL)", l->generator, state_of(l),
                                      first, count + l->stream.draws));
    Py_DecRef(earlier);
}

static void let_go(loan *l) {
    object *parts[] = {l->generator, l->holder, l->lock, l->stretches, l->before};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) Py_DecRef(parts[i]);
}

static void give_back(loan *l) {
    if (l->before && l->stream.draws) note(l);
    PyErr_Clear();
    if (l->lock) Py_DecRef(PyObject_CallMethod(l->lock, "release", NULL));
    else {
        object *spare = l->spare.is_there ? PyFloat_FromDouble(l->spare.value) : kept(_Py_NoneStruct);
        PyObject_SetAttrString(l->generator, "gauss_next", spare);
        Py_DecRef(spare);
    }
    let_go(l);
}

static void give_all_back(void);

#ifdef PJ_FREE_THREADED
/* One section covers the two latest of Python's generators, as CPython gives up an outer section
   whenever it waits for an inner one. */
static _Thread_local struct {
    critical_section section;
    object *latest, *other;
} guarded;

static void guard(object *generator) {
    if (generator == guarded.latest || generator == guarded.other) return;
    object *other = kept(guarded.latest ? guarded.latest : generator);
    if (guarded.latest) give_all_back();
    PyCriticalSection2_Begin(&guarded.section, guarded.latest = kept(generator), guarded.other = other);
}

static void end_guard(void) {
    if (!guarded.latest) return;
    PyCriticalSection2_End(&guarded.section);
    Py_DecRef(guarded.latest), Py_DecRef(guarded.other);
    guarded.latest = guarded.other = NULL;
}

/* Here the collector runs only between instructions, and its switch is that of all threads. */
static int pause_collector(void) { return 0; }
#else
static void guard(object *generator) {}
static void end_guard(void) {}
static int pause_collector(void) { return PyGC_Disable(); }
#endif

static void give_all_back(void) {
    while (lent.count) give_back(&lent.loans[--lent.count]);
    memset(lent.streams, 0, sizeof lent.streams);
    end_guard();
}

/* Between these two an interruption stays pending, and no finaliser runs. */
typedef struct {
    object *error[3];
    int collects;
} quiet;

static quiet hush(void) {
    quiet q = {.collects = pause_collector()};
    PyErr_Fetch(&q.error[0], &q.error[1], &q.error[2]);
    return q;
}

static void end_hush(quiet q) {
    PyErr_Restore(q.error[0], q.error[1], q.error[2]);
    if (q.collects) PyGC_Enable();
}

static int take_gil(void) { return lent.has_gil ? (lent.has_gil = 0, lent.gil) : PyGILState_Ensure(); }

int pj_enter_python(void) {
    int gil = take_gil();
    if (lent.count) {
        quiet q = hush();
        give_all_back();
        end_hush(q);
    }
    return gil;
}

void pj_give_back(void) {
    if (lent.count) PyGILState_Release(pj_enter_python());
}

static void *wait_for(void *lock) { return PyObject_CallMethod(lock, "acquire", NULL); }

/* It waits with nothing in hand, or two kernels could each wait for what the other has. Signals
   are held back, as their handlers must run only where the kernel can be left. */
static int acquire(object *lock) {
    object *has_it = PyObject_CallMethod(lock, "acquire", "i", 0);
    if (has_it && has_it != _Py_TrueStruct) {
        Py_DecRef(has_it);
        give_all_back();
        has_it = pj_without_signals(wait_for, lock);
        lent.polite_until = pj_now() + POLITE;
    }
    return Py_DecRef(has_it), has_it != NULL;
}

static int has_own_method(object *generator, const char *name) {
    object *method = PyObject_GetAttrString(generator, name);
    int is_built_in = method && method->type == PyCFunction_Type;
    return Py_DecRef(method), is_built_in;
}

/* Each of these two gives 0 if it leaves the generator to Python. */
static int borrow_from_python(loan *l) {
    if (!has_own_method(l->generator, "random") || !has_own_method(l->generator, "getrandbits")) return 0;
    object *spare = PyObject_GetAttrString(l->generator, "gauss_next");
    if (spare && spare->type == PyFloat_Type) l->spare = (pj_spare){1, PyFloat_AsDouble(spare)};
    Py_DecRef(spare);
    l->memory = (const char *)(l->generator + 1), l->size = python_size - sizeof(object);
    l->stream.position = (int *)l->memory, l->stream.words = (uint32_t *)l->memory + 1;
    return l->spare.is_there || spare == _Py_NoneStruct;
}

static int borrow_from_numpy(loan *l) {
    object *capsule = PyObject_GetAttrString(l->holder, "capsule");
    pj_bits *bits = capsule ? PyCapsule_GetPointer(capsule, "BitGenerator") : NULL;
    Py_DecRef(capsule);
    if (!bits || !numpy.standard_normal || !(l->lock = PyObject_GetAttrString(l->holder, "lock"))) return 0;
    l->memory = (const char *)l->holder + bits_start, l->size = ((class *)l->holder->type)->size - bits_start;
    l->stream = (pj_stream){
        .kind = bits->next_double == twister.next_double ? PJ_TWISTER
                : bits->next_double == pcg.next_double   ? PJ_PCG
                                                         : PJ_OTHER_BITS,
        .words = bits->state, .position = (int *)bits->state + PJ_TWISTER_WORDS, .pcg = bits->state,
        .bits = bits, .numpy = &numpy,
        .spare = l->generator->type == legacy_class ? (pj_spare *)((char *)l->generator + spare_offset) : NULL};
    return acquire(l->lock);
}

/* Takes over the generator and the stretches, which are null if the generator is not shared. */
static pj_stream *borrow(object *generator, object *stretches) {
    int is_pythons = generator->type == python_class;
    loan new = {.generator = generator, .stretches = stretches, .is_shared = stretches != NULL};
    new.holder = is_pythons ? kept(generator) : PyObject_GetAttrString(generator, "_bit_generator");
    for (loan *l = lent.loans; l < lent.loans + lent.count; l++) {
        if (l->generator == generator) return let_go(&new), &l->stream;
        if (l->holder == new.holder) give_all_back(); /* each of the two has its own stretches */
    }
    if (lent.count == MOST_LOANS) give_all_back();
    if (is_pythons && new.is_shared) guard(generator);
    if (!new.holder || !(is_pythons ? borrow_from_python : borrow_from_numpy)(&new))
        return let_go(&new), give_all_back(), NULL;
    if (!lent.count) lent.since = pj_now();
    loan *l = &lent.loans[lent.count++];
    *l = new;
    if (is_pythons) l->stream.spare = &l->spare;
    if (stretches && stretches != _Py_NoneStruct) l->before = state_of(l);
    return &l->stream;
}

/* The generator is in the guards' `variable`, or else the host call in `slot` has made it. No other
   thread can know such a one. */
pj_stream *pj_take_stream(int number, const char *variable, int slot) {
    if (!host) return NULL;
    int gil = take_gil();
    quiet q = hush();
    object *invocation = PyObject_CallMethod(host, "get", NULL);
    object *stretches = variable ? part_of(kept(invocation), "stretches") : NULL;
    object *table = part_of(invocation, variable ? "found" : "made");
    object *key = variable ? Py_BuildValue("s", variable) : PyLong_FromLongLong(slot);
    object *generator = table && key ? PyObject_GetItem(table, key) : NULL;
    Py_DecRef(table), Py_DecRef(key);
    pj_stream *stream = generator ? borrow(generator, stretches) : (Py_DecRef(stretches), NULL);
    end_hush(q);
    lent.streams[number] = stream;
    for (loan *l = lent.loans; l < lent.loans + lent.count; l++)
        if (l->is_shared && !l->lock) lent.has_gil = 1, l->stream.ready = 0; /* a wait may have let another draw */
    if (lent.has_gil) lent.gil = gil;
    else PyGILState_Release(gil);
    return stream;
}

typedef struct {
    const volatile char *memory;
    ssize_t size;
} span;

static uint64_t checksum(const span *spans, int count) {
    uint64_t sum = 0;
    for (; count--; spans++)
        for (ssize_t at = 0; at < spans->size; at++) sum = 31 * sum + spans->memory[at];
    return sum;
}

/* A lock is not fair: a thread that waits for one gets it only if this one stays away for a while.
   So it naps, and goes on napping while the states show that another thread draws. */
void pj_take_turns(void) {
    if (!lent.count) return;
    int64_t now = pj_now();
    if (now - lent.since < (lent.has_gil ? TURN_WITH_GIL : now < lent.polite_until ? 0 : TURN)) return;
    span spans[MOST_LOANS];
    int count = 0;
    for (loan *l = lent.loans; l < lent.loans + lent.count; l++)
        if (l->lock && l->is_shared) spans[count++] = (span){l->memory, l->size};
    uint64_t seen = checksum(spans, count), latest;
    pj_give_back();
    for (now = pj_now(); count && pj_now() < now + OTHERS_TURN; seen = latest) {
        pj_nap(NAP);
        if ((latest = checksum(spans, count)) == seen) break;
        lent.polite_until = now + POLITE;
    }
}

/* A bit generator that gives one chosen word, and notes whether more is wanted. */
typedef struct { uint64_t word, asked; } script;
static uint64_t scripted_word(void *state) { return ((script *)state)->asked++ ? 0 : ((script *)state)->word; }
static double scripted_unit(void *state) { return ((script *)state)->asked++, 0.5; }

static int is_enough(double (*routine)(pj_bits *), uint64_t word, double *number) {
    script own = {word};
    *number = routine(&(pj_bits){&own, scripted_word, NULL, scripted_unit});
    return own.asked == 1;
}

/* NumPy does not export a ziggurat's tables, so they are found by asking its routine. They are
   emptied if any sample then disagrees with that. */
static void learn_layers(pj_layer *layers, pj_split split, double (*routine)(pj_bits *)) {
    double expected, found;
    for (uint64_t i = 0; i < PJ_LAYERS; i++) {
        uint64_t layer = i << split.layer_at, longest = 0;
        if (!is_enough(routine, layer | (uint64_t)1 << split.length_at, &layers[i].width)) continue;
        for (int bit = split.length_bits; bit-- > split.length_bits - 12;)
            if (is_enough(routine, layer | (longest | (uint64_t)1 << bit) << split.length_at, &found)) longest |= (uint64_t)1 << bit;
        layers[i].limit = longest;
    }
    for (uint64_t i = 0, word = 0; i < 8 * PJ_LAYERS; i++, word += 0x9e3779b97f4a7c15)
        if (pj_is_in_layer(layers, split, word, &found) && !(is_enough(routine, word, &expected) && expected == found))
            memset(layers, 0, PJ_LAYERS * sizeof *layers);
}

/* `library` is NumPy's module of `Generator`. Without all its routines, NumPy's draws stay in Python. */
PJ_EXPORT void pj_set_up_streams(object *context, object *python, object *legacy, ssize_t spare, ssize_t start,
                                 ssize_t size, const pj_bits *twisters, const pj_bits *pcgs, void *library) {
    host = context, python_class = python, legacy_class = legacy, spare_offset = spare, bits_start = start;
    python_size = size, twister = *twisters, pcg = *pcgs;
    int has_all = 1;
#define FIND(type, name, ...) has_all &= (numpy.name = pj_find_symbol(library, "random_" #name)) != NULL;
    PJ_NUMPY_ROUTINES(FIND)
    if (!has_all) return (void)(numpy.standard_normal = NULL);
    learn_layers(numpy.normal_layers, PJ_NORMAL_SPLIT, numpy.standard_normal);
    learn_layers(numpy.exponential_layers, PJ_EXPONENTIAL_SPLIT, numpy.standard_exponential);
}
