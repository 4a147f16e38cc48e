/* A shortcut makes a hot call with no Python frame: it checks the guards, enters the kernel and
   builds the result, by the steps that `shortcuts.py` has made of the same work in Python. */
#include <string.h>

#include "cpython.h"
#include "internal.h"

enum { /* as in shortcuts.py */
    TYPE_IS, IS, IS_NOT, EQUALS, NOT_IN, ATTRIBUTE, ITEM, PART, CODE, GLOBALS, CALL, RUN, TUPLE, COUNT, RETURN
};
enum { FAST_CALL_WITH_KEYWORDS = 0x82, COMPARE_EQUAL = 2 };

/* Registers hold the constants, then the arguments, and then what each step has given in turn. */
typedef struct {
    int32_t arguments, registers, steps[];
} program;

typedef struct {
    object head;
    ssize_t count;
} sized;

static ssize_t items_offset; /* of a tuple */

static object **items_of(object *tuple) { return (object **)((char *)tuple + items_offset); }
static ssize_t count_of(object *tuple) { return ((sized *)tuple)->count; }

static object *kept(object *borrowed) {
    Py_IncRef(borrowed);
    return borrowed;
}

static int are_equal(object *a, object *b) {
    object *answer = PyObject_RichCompare(a, b, COMPARE_EQUAL);
    int is_true = answer == _Py_TrueStruct;
    Py_DecRef(answer);
    return is_true;
}

/* Gives the result, or else null. `has_run` says whether the graph may have been entered. */
static object *follow(const int32_t *step, object **registers, object ***top, int *has_run) {
    for (;; step += 2 + step[1]) {
        int32_t count = step[1];
        object *a = registers[step[2]], *b = registers[step[1 + count]], *made = NULL, *operands[count];
        switch (step[0]) {
        case TYPE_IS: if (a->type == b) continue; break;
        case IS: if (a == b) continue; break;
        case IS_NOT: if (a != b) continue; break;
        case EQUALS: if (are_equal(a, b)) continue; break;
        case NOT_IN: if (!PySequence_Contains(b, a)) continue; break;
        case ATTRIBUTE: made = PyObject_GetAttr(a, b); break;
        case ITEM: made = PyObject_GetItem(a, b); break;
        case PART: made = kept(items_of(a)[PyLong_AsSsize_t(b)]); break;
        case CODE: made = kept(PyFunction_GetCode(a)); break;
        case GLOBALS: made = kept(PyFunction_GetGlobals(a)); break;
        case RUN: *has_run = 1; /* and it falls through */
        case CALL:
            for (int32_t i = 1; i < count; i++) operands[i] = registers[step[2 + i]];
            made = PyObject_Vectorcall(a, operands + 1, count - 1, NULL);
            if (step[0] == RUN && made == _Py_NoneStruct) { /* it was made for other types or sizes */
                Py_DecRef(made);
                made = NULL, *has_run = 0;
            }
            break;
        case TUPLE: /* whose first operand only keeps the count above zero */
            made = PyTuple_New(count - 1);
            for (int32_t i = 1; made && i < count; i++) PyTuple_SetItem(made, i - 1, kept(registers[step[2 + i]]));
            break;
        case COUNT:
            if (a == _Py_TrueStruct) Py_DecRef(PyIter_Next(b));
            continue;
        case RETURN: return kept(a);
        }
        if (!made) return NULL;
        *(*top)++ = made;
    }
}

/* It calls `on_error(error, args)`, so that a side exit goes on as from the entry in Python. */
static object *handed_over(object *on_error, object *const *args, ssize_t count) {
    object *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    PyErr_NormalizeException(&kind, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    object *operands[1 + count];
    operands[0] = error;
    memcpy(operands + 1, args, count * sizeof *args);
    Py_DecRef(kind), Py_DecRef(traceback);
    object *result = PyObject_Vectorcall(on_error, operands, 1 + count, NULL);
    Py_DecRef(error);
    return result;
}

/* `self` is the tuple (program as bytes, constants, what to call otherwise, on_error). */
static object *take(object *self, object *const *args, ssize_t count, object *keywords) {
    object **own = items_of(self);
    const program *code = (const program *)PyBytes_AsString(own[0]);
    if (count == code->arguments && !keywords) {
        object *registers[code->registers];
        ssize_t constants = count_of(own[1]);
        memcpy(registers, items_of(own[1]), constants * sizeof *registers);
        for (ssize_t i = 0; i < count; i++) registers[constants + i] = args[i];
        object **first = registers + constants + count, **top = first;
        int has_run = 0;
        object *result = follow(code->steps, registers, &top, &has_run);
        while (top > first) Py_DecRef(*--top);
        if (result) return result;
        if (has_run) return handed_over(own[3], args, count);
        if (PyErr_Occurred()) { /* the guards in Python will meet an ordinary error again */
            if (!PyErr_ExceptionMatches(*(object **)PyExc_Exception)) return NULL;
            PyErr_Clear();
        }
    }
    return PyObject_Vectorcall(own[2], args, count, keywords);
}

PJ_EXPORT object *pj_make_shortcut(object *self, object *module) {
    static method definition = {"shortcut", (void *)take, FAST_CALL_WITH_KEYWORDS, NULL};
    items_offset = ((class *)self->type)->size;
    return PyCFunction_NewEx(&definition, self, module);
}
