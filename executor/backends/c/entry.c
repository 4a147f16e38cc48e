/* The builtin function through which Python enters a kernel: it checks and unboxes the inputs,
   runs the kernel and boxes its outputs. No headers are needed for this: the few layouts it uses
   are declared here and in `cpython.h`, and `pj_set_up_entry` checks them. */
#include <string.h>

#define PJ_PYTHON_STORAGE
#include "cpython.h"
#include "internal.h"

typedef struct {
    object head;
    void *data;
    int ndim;
    int64_t *shape, *strides;
    object *base, *dtype;
    int flags;
    void *weak_references, *buffer_info;
    object *memory_handler;
} array;

enum { FAST_CALL = 0x80, NANOSECONDS_BETWEEN_LOOKS = 100000000 };
enum { C_ORDER = 0x1, FORTRAN_ORDER = 0x2, OWNS_DATA = 0x4, ALIGNED = 0x100, WRITEABLE = 0x400 };
enum { LAYOUT_C, LAYOUT_FORTRAN, LAYOUT_ROWS, LAYOUT_STRIDED }; /* as in layouts.py */
enum { OTHER_LAYOUT = -1 }; /* as in loader.py */
static const double LEAST_WORK_WITHOUT_GIL = 300000;

/* From NumPy's table of functions. */
static object *array_type, *memory_handler;
static object *(*new_array)(object *type, object *dtype, int ndim, const int64_t *shape,
                            const int64_t *strides, void *data, int flags, object *base);
static object *(*new_scalar)(void *data, object *dtype, object *base);
static int (*copy_into)(object *array, object *source);
static unsigned char (*dtypes_are_equal)(object *, object *);
static object *(*set_handler)(object *);

typedef struct {
    object *type, *dtype;
    int64_t itemsize, ndim, layout;
} slot;

typedef struct {
    pj_match_function *match;
    pj_run_function *run;
    int64_t input_count, output_count, output_axes;
    slot slots[]; /* the inputs, then the outputs */
} signature;

typedef union {
    uint8_t flag;
    int64_t integer;
    double real, parts[2];
} number;

static int layout_of(const array *a, int64_t itemsize) {
    if (!(a->flags & ALIGNED)) return OTHER_LAYOUT;
    if (a->flags & C_ORDER) return LAYOUT_C;
    if (a->flags & FORTRAN_ORDER) return LAYOUT_FORTRAN;
    for (int axis = 0; axis < a->ndim; axis++) /* a complex number is aligned like its parts */
        if (a->strides[axis] % itemsize && a->shape[axis] > 1) return OTHER_LAYOUT;
    return a->strides[a->ndim - 1] == itemsize ? LAYOUT_ROWS : LAYOUT_STRIDED;
}

/* Gives 0 if the argument is not of the slot's type. */
static int unbox(object *argument, const slot *wanted, pj_array *input, number *held) {
    if (argument->type != wanted->type) return 0;
    int overflowed = 0;
    input->data = held;
    if (wanted->type == array_type) {
        array *a = (array *)argument;
        *input = (pj_array){a->data, a->shape, a->strides};
        return a->ndim == wanted->ndim &&
               (a->dtype == wanted->dtype || dtypes_are_equal(a->dtype, wanted->dtype));
    }
    if (wanted->type == PyFloat_Type) held->real = PyFloat_AsDouble(argument);
    else if (wanted->type == PyComplex_Type)
        *held = (number){.parts = {PyComplex_RealAsDouble(argument), PyComplex_ImagAsDouble(argument)}};
    else if (wanted->type == PyBool_Type) held->flag = argument == _Py_TrueStruct;
    else if (wanted->type == PyLong_Type) held->integer = PyLong_AsLongLongAndOverflow(argument, &overflowed);
    else input->data = argument + 1; /* a NumPy scalar's value follows its head */
    return !overflowed;
}

/* Takes over `data`, also when it fails. */
static object *box(const slot *wanted, void *data, const int64_t *shape) {
    object *boxed;
    if (wanted->type == array_type) {
        Py_IncRef(wanted->dtype);
        boxed = new_array(array_type, wanted->dtype, wanted->ndim, shape, NULL, data, WRITEABLE, NULL);
        if (boxed) {
            Py_IncRef(((array *)boxed)->memory_handler = memory_handler);
            ((array *)boxed)->flags |= OWNS_DATA;
            return boxed;
        }
    } else if (wanted->type == PyFloat_Type) boxed = PyFloat_FromDouble(*(double *)data);
    else if (wanted->type == PyComplex_Type) boxed = PyComplex_FromDoubles(*(double *)data, ((double *)data)[1]);
    else if (wanted->type == PyBool_Type) boxed = PyBool_FromLong(*(uint8_t *)data);
    else if (wanted->type == PyLong_Type) boxed = PyLong_FromLongLong(*(int64_t *)data);
    else boxed = new_scalar(data, wanted->dtype, NULL);
    pj_release(data);
    return boxed;
}

static object *box_results(const signature *s, void **outputs, const int64_t *shapes) {
    object *results = PyTuple_New(1 + s->output_count);
    if (results) PyTuple_SetItem(results, 0, PyBool_FromLong(1));
    for (int64_t i = 0; i < s->output_count; i++) {
        const slot *wanted = &s->slots[s->input_count + i];
        object *boxed = results ? box(wanted, outputs[i], shapes) : (pj_release(outputs[i]), NULL);
        shapes += wanted->ndim;
        if (boxed) {
            PyTuple_SetItem(results, 1 + i, boxed);
        } else {
            Py_DecRef(results);
            results = NULL;
        }
    }
    return results;
}

/* Hands a rare case to Python: `callback(what happened, inputs, results)`. */
static object *irregular(object *self, int what, object *const *args, ssize_t count, object *results) {
    object *inputs = PyTuple_New(count);
    for (ssize_t i = 0; inputs && i < count; i++) {
        Py_IncRef(args[i]);
        PyTuple_SetItem(inputs, i, args[i]);
    }
    object *answer = inputs ? PyObject_CallFunction(PyTuple_GetItem(self, 1), "iOO", what, inputs, results) : NULL;
    Py_DecRef(inputs);
    return answer;
}

static object *no_match(void) {
    Py_IncRef(_Py_NoneStruct);
    return _Py_NoneStruct;
}

/* In NumPy's order of the bits. */
static int status_flags(void) {
    int set = fetestexcept(PJ_STATUS_FLAGS);
    return !!(set & FE_DIVBYZERO) | !!(set & FE_OVERFLOW) << 1 | !!(set & FE_UNDERFLOW) << 2 |
           !!(set & FE_INVALID) << 3;
}

/* Taking the GIL can mean a wait, so this looks for signals only a few times a second. */
int pj_signal_handler_raised(void) {
    static _Thread_local int64_t next_look;
    if (pj_now() < next_look) return 0;
    int state = pj_enter_python(), raised = PyErr_CheckSignals();
    PyGILState_Release(state);
    next_look = pj_now() + NANOSECONDS_BETWEEN_LOOKS;
    return raised;
}

static int is_time_to_look(void) {
    static _Thread_local int64_t next_look;
    int64_t now = pj_now();
    return now >= next_look && (next_look = now + NANOSECONDS_BETWEEN_LOOKS / 2);
}

/* It is valid only while the kernel waits. */
static object *view_of(const slot *wanted, const pj_array *a, int flags) {
    Py_IncRef(wanted->dtype);
    return new_array(array_type, wanted->dtype, wanted->ndim, a->shape, a->strides, a->data, flags, NULL);
}

static object *operands_of(const signature *s, const pj_array *arrays) {
    object *operands = PyTuple_New(s->input_count);
    for (int64_t i = 0; operands && i < s->input_count; i++) {
        const slot *wanted = &s->slots[i];
        object *operand = wanted->ndim ? view_of(wanted, &arrays[i], 0)
                                       : new_scalar(arrays[i].data, wanted->dtype, NULL);
        if (!operand) return Py_DecRef(operands), NULL;
        PyTuple_SetItem(operands, i, operand);
    }
    return operands;
}

/* Gives nonzero if Python raised. */
static int take_result(const slot *wanted, const pj_array *room, object *result) {
    if (result->type == wanted->type && wanted->type != array_type) {
        pj_array given;
        number held;
        if (unbox(result, wanted, &given, &held)) return memcpy(room->data, given.data, wanted->itemsize), 0;
    }
    object *view = view_of(wanted, room, WRITEABLE);
    int failed = !view || copy_into(view, result);
    Py_DecRef(view);
    return failed;
}

/* Each of the functions comes after its signature. An interruption stays pending across the call. */
static int call_python(const pj_runtime *rt, int number, const pj_array *arrays) {
    int flags = fetestexcept(PJ_STATUS_FLAGS), state = pj_enter_python();
    const signature *s = (const signature *)PyBytes_AsString(PyTuple_GetItem(rt->functions, 2 * number));
    object *pending[3];
    PyErr_Fetch(&pending[0], &pending[1], &pending[2]);
    object *operands = operands_of(s, arrays);
    object *results = operands ? PyObject_CallObject(PyTuple_GetItem(rt->functions, 2 * number + 1), operands) : NULL;
    int failed = !results;
    for (int64_t i = 0, at = s->input_count; !failed && i < s->output_count; i++, at++) {
        object *result = s->output_count > 1 ? PyTuple_GetItem(results, i) : results;
        failed = !result || take_result(&s->slots[at], &arrays[at], result);
    }
    Py_DecRef(operands);
    Py_DecRef(results);
    if (pending[0]) PyErr_Restore(pending[0], pending[1], pending[2]), failed = 1;
    PyGILState_Release(state);
    if (fetestexcept(PJ_STATUS_FLAGS) != flags) feclearexcept(PJ_STATUS_FLAGS), feraiseexcept(flags);
    return failed;
}

typedef struct {
    pj_runtime runtime;
    int64_t *spent, since; /* nanoseconds, by place */
    int place;
} stopwatch;

static void mark(const pj_runtime *rt, int place) {
    stopwatch *watch = (stopwatch *)rt;
    int64_t now = pj_now();
    watch->spent[watch->place] += now - watch->since;
    watch->place = place, watch->since = now;
}

/* `self` is the tuple (signature as bytes, callback, functions for `call_python`, library). */
static object *run_kernel(object *self, object *const *args, ssize_t count, int64_t *spent) {
    stopwatch watch = {{pj_allocate, pj_release, pj_enlarge, pj_parallel, pj_product,
                        pj_is_interrupted, is_time_to_look, pj_stack_limit, call_python,
                        PyTuple_GetItem(self, 2), spent ? mark : NULL, pj_streams(), pj_take_stream},
                       spent};
    const signature *s = (const signature *)PyBytes_AsString(PyTuple_GetItem(self, 0));
    if (count != s->input_count) return no_match();
    pj_array inputs[count + 1];
    number held[count + 1];
    int laid_out_as_expected = 1;
    for (ssize_t i = 0; i < count; i++) {
        const slot *wanted = &s->slots[i];
        if (!unbox(args[i], wanted, &inputs[i], &held[i])) return no_match();
        if (wanted->type == array_type && layout_of((array *)args[i], wanted->itemsize) != wanted->layout)
            laid_out_as_expected = 0;
    }
    double work = s->match(inputs);
    if (work < 0) return no_match();
    if (!laid_out_as_expected) return irregular(self, OTHER_LAYOUT, args, count, _Py_NoneStruct);

    void *outputs[s->output_count + 1];
    int64_t shapes[s->output_axes + 1];
    void *thread = work >= LEAST_WORK_WITHOUT_GIL ? PyEval_SaveThread() : NULL;
    if (status_flags()) feclearexcept(PJ_STATUS_FLAGS);
    if (spent) watch.since = pj_now();
    int exited = s->run(&watch.runtime, inputs, outputs, shapes);
    if (spent) mark(&watch.runtime, 0);
    int flags = status_flags();
    pj_give_back();
    if (thread) PyEval_RestoreThread(thread);
    if (exited == PJ_RAISED || (exited && PyErr_Occurred())) return NULL;
    if (exited) return irregular(self, exited, args, count, _Py_NoneStruct);

    object *results = box_results(s, outputs, shapes);
    if (!results || !flags) return results;
    object *answer = irregular(self, flags, args, count, results);
    Py_DecRef(results);
    return answer;
}

static object *enter(object *self, object *const *args, ssize_t count) {
    return run_kernel(self, args, count, NULL);
}

static object *enter_timed(object *self, object *const *args, ssize_t count) {
    return run_kernel(self, args + 1, count - 1, ((array *)args[0])->data);
}

PJ_EXPORT object *pj_make_entry(object *self, int is_timed) {
    static method definitions[] = {{"native_graph", enter, FAST_CALL, NULL},
                                   {"timed_native_graph", enter_timed, FAST_CALL, NULL}};
    return PyCFunction_NewEx(&definitions[is_timed], self, NULL);
}

static void unload(object *keeper) { pj_unload(PyCapsule_GetPointer(keeper, NULL)); }

/* A Python finaliser would run too early: a `__del__` in the same cycle may still call the kernel. */
PJ_EXPORT object *pj_keep_library(void *handle) { return PyCapsule_New(handle, NULL, unload); }

/* Results own their memory as any array does, and give it back to the pool through these. */
static void *handler_malloc(void *context, size_t bytes) { return pj_allocate(bytes); }
static void handler_free(void *context, void *data, size_t bytes) { pj_release(data); }

static void *handler_calloc(void *context, size_t count, size_t size) {
    void *data = pj_allocate((double)count * size);
    return data ? memset(data, 0, count * size) : NULL;
}

static void *handler_realloc(void *context, void *old, size_t bytes) {
    void *data = pj_allocate(bytes);
    if (data && old) {
        memcpy(data, old, bytes < pj_capacity(old) ? bytes : pj_capacity(old));
        pj_release(old);
    }
    return data;
}

/* Makes NumPy allocate with this handler, or else from the pool. Gives the handler it had. */
PJ_EXPORT object *pj_swap_allocator(object *handler) { return set_handler(handler ? handler : memory_handler); }

/* Gives the name of one that this Python lacks, or null. */
PJ_EXPORT const char *pj_set_up_python(void *library) {
#define FIND_OBJECT(name) if (!(name = pj_find_symbol(library, #name))) return #name;
#define FIND_FUNCTION(type, name, ...) FIND_OBJECT(name)
    PJ_PYTHON_OBJECTS(FIND_OBJECT)
    PJ_PYTHON_FUNCTIONS(FIND_FUNCTION)
    return NULL;
}

/* `sample` is a new array of shape (2, 3) and `scalar` is np.int16(7). Gives 0 if they, or the
   platform, are not as declared above. */
PJ_EXPORT int pj_set_up_entry(void **numpy_api, array *sample, object *dtype, object *scalar) {
    static struct {
        char name[127];
        uint8_t version;
        void *context, *malloc, *calloc, *realloc, *free;
    } handler = {"pijit", 1, NULL, handler_malloc, handler_calloc, handler_realloc, handler_free};
    array_type = numpy_api[2];
    new_scalar = numpy_api[60];
    copy_into = numpy_api[84];
    new_array = numpy_api[94];
    dtypes_are_equal = numpy_api[182];
    set_handler = numpy_api[304];
    if (sizeof(ssize_t) != 8 || sample->head.type != array_type) return 0;
    if (sample->ndim != 2 || sample->dtype != dtype || sample->shape[1] != 3) return 0;
    if (sample->flags != (C_ORDER | OWNS_DATA | ALIGNED | WRITEABLE)) return 0;
    object *(*current_handler)(void) = numpy_api[305];
    object *usual = current_handler();
    Py_DecRef(usual);
    if (sample->memory_handler != usual || *(int16_t *)(scalar + 1) != 7) return 0;
    return (memory_handler = PyCapsule_New(&handler, "mem_handler", NULL)) != NULL;
}
