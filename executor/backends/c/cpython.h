/* The few functions and layouts of CPython that the runtime library uses, so that it needs no headers. */
#include <sys/types.h>

typedef struct object {
    ssize_t references;
    struct object *type;
} object;

typedef struct {
    object head;
    ssize_t items;
    const char *name;
    ssize_t size; /* of an instance */
} class;

typedef struct {
    const char *name;
    object *(*call)(object *self, object *const *args, ssize_t count);
    int flags;
    const char *doc;
} method;

extern object _Py_NoneStruct, _Py_TrueStruct, PyBool_Type, PyLong_Type, PyFloat_Type, PyComplex_Type;
void Py_IncRef(object *), Py_DecRef(object *), PyEval_RestoreThread(void *);
void *PyEval_SaveThread(void);
int PyGILState_Ensure(void), PyErr_CheckSignals(void);
void PyGILState_Release(int);
void PyErr_Fetch(object **, object **, object **), PyErr_Restore(object *, object *, object *);
object *PyErr_Occurred(void), *PyTuple_New(ssize_t), *PyTuple_GetItem(object *, ssize_t);
int PyTuple_SetItem(object *, ssize_t, object *);
char *PyBytes_AsString(object *);
object *PyBool_FromLong(long), *PyLong_FromLongLong(long long), *PyFloat_FromDouble(double);
long long PyLong_AsLongLongAndOverflow(object *, int *);
double PyFloat_AsDouble(object *), PyComplex_RealAsDouble(object *), PyComplex_ImagAsDouble(object *);
object *PyComplex_FromDoubles(double, double);
object *PyObject_CallFunction(object *, const char *, ...), *PyObject_CallObject(object *, object *);
object *PyCFunction_NewEx(method *, object *, object *), *PyCapsule_New(void *, const char *, void *);
void *PyCapsule_GetPointer(object *, const char *);
extern object PyCFunction_Type;
object *PyObject_GetAttrString(object *, const char *), *PyObject_GetItem(object *, object *);
object *PyObject_CallMethod(object *, const char *, const char *, ...), *Py_BuildValue(const char *, ...);
object *PyBytes_FromStringAndSize(const char *, ssize_t);
int PyObject_SetAttrString(object *, const char *, object *), PyArg_ParseTuple(object *, const char *, ...);
int PyGC_Disable(void), PyGC_Enable(void);
void PyErr_Clear(void);
