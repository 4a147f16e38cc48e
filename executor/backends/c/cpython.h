/* The few functions and layouts of CPython that the runtime library uses, so that it needs no headers. */
#include <sys/types.h>

typedef struct object {
#ifdef PJ_FREE_THREADED
    size_t owner, lock_and_own_references;
#endif
    ssize_t references;
    struct object *type;
} object;

typedef struct {
    object head;
    ssize_t items;
    const char *name;
    ssize_t size; /* of an instance */
} class;

#ifdef PJ_FREE_THREADED
typedef struct { void *outer, *locks[2]; } critical_section;
#define PJ_WITHOUT_GIL(X) \
    X(void, PyCriticalSection2_Begin, critical_section *, object *, object *) \
    X(void, PyCriticalSection2_End, critical_section *)
#else
#define PJ_WITHOUT_GIL(X)
#endif

typedef struct {
    const char *name;
    object *(*call)(object *self, object *const *args, ssize_t count);
    int flags;
    const char *doc;
} method;

/* Each name is a pointer, which `pj_set_up_python` fills in. So nothing is linked with Python: on
   Windows that would take a library which not every installation has. */
#define PJ_PYTHON_OBJECTS(X) \
    X(_Py_NoneStruct) X(_Py_TrueStruct) X(PyBool_Type) X(PyLong_Type) X(PyFloat_Type) X(PyComplex_Type) \
    X(PyCFunction_Type) X(PyExc_Exception)
#define PJ_PYTHON_FUNCTIONS(X) \
    PJ_WITHOUT_GIL(X) \
    X(void, Py_IncRef, object *) X(void, Py_DecRef, object *) \
    X(void *, PyEval_SaveThread, void) X(void, PyEval_RestoreThread, void *) \
    X(int, PyGILState_Ensure, void) X(void, PyGILState_Release, int) \
    X(int, PyGC_Disable, void) X(int, PyGC_Enable, void) \
    X(int, PyErr_CheckSignals, void) X(object *, PyErr_Occurred, void) X(void, PyErr_Clear, void) \
    X(void, PyErr_Fetch, object **, object **, object **) X(void, PyErr_Restore, object *, object *, object *) \
    X(object *, PyTuple_New, ssize_t) X(object *, PyTuple_GetItem, object *, ssize_t) \
    X(int, PyTuple_SetItem, object *, ssize_t, object *) \
    X(char *, PyBytes_AsString, object *) X(object *, PyBytes_FromStringAndSize, const char *, ssize_t) \
    X(object *, PyBool_FromLong, long) X(object *, PyLong_FromLongLong, long long) \
    X(long long, PyLong_AsLongLongAndOverflow, object *, int *) \
    X(object *, PyFloat_FromDouble, double) X(double, PyFloat_AsDouble, object *) \
    X(object *, PyComplex_FromDoubles, double, double) \
    X(double, PyComplex_RealAsDouble, object *) X(double, PyComplex_ImagAsDouble, object *) \
    X(object *, PyObject_CallFunction, object *, const char *, ...) \
    X(object *, PyObject_CallObject, object *, object *) \
    X(object *, PyObject_CallMethod, object *, const char *, const char *, ...) \
    X(object *, PyObject_GetAttrString, object *, const char *) X(object *, PyObject_GetItem, object *, object *) \
    X(int, PyObject_SetAttrString, object *, const char *, object *) \
    X(object *, PyObject_GetAttr, object *, object *) X(object *, PyObject_RichCompare, object *, object *, int) \
    X(object *, PyObject_Vectorcall, object *, object *const *, size_t, object *) X(object *, PyIter_Next, object *) \
    X(object *, PyFunction_GetCode, object *) X(object *, PyFunction_GetGlobals, object *) \
    X(ssize_t, PyLong_AsSsize_t, object *) X(int, PyErr_ExceptionMatches, object *) \
    X(void, PyErr_NormalizeException, object **, object **, object **) \
    X(int, PyException_SetTraceback, object *, object *) X(int, PySequence_Contains, object *, object *) \
    X(object *, PyCFunction_NewEx, method *, object *, object *) \
    X(object *, PyCapsule_New, void *, const char *, void *) X(void *, PyCapsule_GetPointer, object *, const char *) \
    X(object *, Py_BuildValue, const char *, ...) X(int, PyArg_ParseTuple, object *, const char *, ...)

#define PJ_PYTHON_OBJECT(name) PJ_PYTHON_STORAGE object *name;
#define PJ_PYTHON_FUNCTION(type, name, ...) PJ_PYTHON_STORAGE type (*name)(__VA_ARGS__);
#ifndef PJ_PYTHON_STORAGE /* `entry.c` defines the pointers */
#define PJ_PYTHON_STORAGE extern
#endif
#pragma GCC visibility push(hidden) /* or they would be taken for CPython's own symbols */
PJ_PYTHON_OBJECTS(PJ_PYTHON_OBJECT)
PJ_PYTHON_FUNCTIONS(PJ_PYTHON_FUNCTION)
#pragma GCC visibility pop
