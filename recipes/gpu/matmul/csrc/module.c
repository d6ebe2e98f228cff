#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "backend.h"

static PyObject *name(PyObject *self, PyObject *unused) {
    return PyUnicode_FromString(backend_name());
}

static int holds(Py_ssize_t bytes, int rows, int columns) {
    return rows > 0 && columns > 0 && bytes / (Py_ssize_t)sizeof(double) == (Py_ssize_t)rows * columns;
}

static PyObject *matmul(PyObject *self, PyObject *arguments) {
    const char *a, *b;
    Py_ssize_t a_size, b_size;
    int rows, inner, columns;
    if (!PyArg_ParseTuple(arguments, "y#y#iii", &a, &a_size, &b, &b_size, &rows, &inner, &columns))
        return NULL;
    if (!holds(a_size, rows, inner) || !holds(b_size, inner, columns))
        return PyErr_Format(PyExc_ValueError, "the shapes of the matrices do not match");
    PyObject *c = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)sizeof(double) * rows * columns);
    if (!c) return NULL;
    const char *error = backend_matmul((const double *)a, (const double *)b,
                                       (double *)PyBytes_AS_STRING(c), rows, inner, columns);
    if (!error) return c;
    Py_DECREF(c);
    return PyErr_Format(PyExc_RuntimeError, "%s: %s", backend_name(), error);
}

static PyMethodDef methods[] = {
    {"backend", name, METH_NOARGS, "What this build computes on: cpu, cuda or rocm."},
    {"matmul", matmul, METH_VARARGS, NULL},
    {NULL},
};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native", NULL, 0, methods};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&module); }
