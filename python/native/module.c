/* The module, and its plain functions. */
#include "native.h"

#include "base/cpu.h"

PyObject *dtype_name, *program_type;
unsigned fork_count;
unsigned long main_thread;

PyObject *raise_error(const rota_error *error) {
    PyObject *errors = PyImport_ImportModule("rota._errors");
    PyObject *exception = errors
                              ? PyObject_CallMethod(errors, "from_native", "sy",
                                                    rota_status_name(error->status), error->message)
                              : NULL;
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_XDECREF(errors);
    return NULL;
}

static void destroy_pool(PyObject *capsule) {
    rota_pool_destroy(PyCapsule_GetPointer(capsule, POOL_CAPSULE));
}

static PyObject *make_pool(PyObject *module, PyObject *args) {
    (void)module;
    int threads;
    if (!PyArg_ParseTuple(args, "i", &threads))
        return NULL;
    rota_pool *pool;
    rota_error error;
    if (rota_pool_create((unsigned)threads, &pool, &error))
        return raise_error(&error);
    PyObject *capsule = PyCapsule_New(pool, POOL_CAPSULE, destroy_pool);
    if (!capsule)
        rota_pool_destroy(pool);
    return capsule;
}

static PyObject *assemble_pieces(rota_bytes manifest, PyObject *list, rota_bytes *pieces) {
    size_t count = (size_t)PyList_Size(list);
    for (size_t i = 0; i < count; i++) {
        char *data;
        Py_ssize_t size;
        if (PyBytes_AsStringAndSize(PyList_GetItem(list, (Py_ssize_t)i), &data, &size) != 0)
            return NULL;
        pieces[i] = (rota_bytes){data, (size_t)size};
    }
    rota_pages pages;
    size_t size;
    rota_error error;
    if (rota_file_assemble(manifest, pieces, count, &pages, &size, &error))
        return raise_error(&error);
    PyObject *file = PyBytes_FromStringAndSize(pages.data, (Py_ssize_t)size);
    rota_pages_unmap(&pages);
    return file;
}

static PyObject *assemble(PyObject *module, PyObject *args) {
    (void)module;
    const char *manifest;
    Py_ssize_t size;
    PyObject *list;
    if (!PyArg_ParseTuple(args, "y#O!", &manifest, &size, &PyList_Type, &list))
        return NULL;
    rota_bytes *pieces = PyMem_Calloc((size_t)PyList_Size(list) + 1, sizeof *pieces);
    PyObject *file = pieces ? assemble_pieces((rota_bytes){manifest, (size_t)size}, list, pieces)
                            : PyErr_NoMemory();
    PyMem_Free(pieces);
    return file;
}

static PyObject *replace_file(PyObject *module, PyObject *args) {
    (void)module;
    const char *path;
    const char *data;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "yy#", &path, &data, &size))
        return NULL;
    rota_error error;
    PyThreadState *thread = PyEval_SaveThread();
    rota_status status = rota_file_replace(path, (rota_bytes){data, (size_t)size}, &error);
    PyEval_RestoreThread(thread);
    return status == ROTA_OK ? Py_NewRef(Py_None) : raise_error(&error);
}

static PyObject *cpu_has(PyObject *module, PyObject *name) {
    (void)module;
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    return text ? PyBool_FromLong(rota_cpu_has(text)) : NULL;
}

static void after_fork(void) {
    fork_count++;
    main_thread = (unsigned long)pthread_self();
}

static bool find_main_thread(void) {
    PyObject *threading = PyImport_ImportModule("threading");
    PyObject *thread = threading ? PyObject_CallMethod(threading, "main_thread", NULL) : NULL;
    PyObject *ident = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    if (ident)
        main_thread = PyLong_AsUnsignedLong(ident);
    Py_XDECREF(ident);
    Py_XDECREF(thread);
    Py_XDECREF(threading);
    return !PyErr_Occurred();
}

PyMODINIT_FUNC PyInit__native(void) {
    static PyMethodDef functions[] = {
        {"make_pool", make_pool, METH_VARARGS, NULL},
        {"assemble", assemble, METH_VARARGS, NULL},
        {"replace_file", replace_file, METH_VARARGS, NULL},
        {"cpu_has", cpu_has, METH_O, NULL},
        {0},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "rota._native", NULL, -1, functions};
    dtype_name = PyUnicode_InternFromString("dtype");
    if (!dtype_name || !find_main_thread())
        return NULL;
    pthread_atfork(NULL, NULL, after_fork);

    PyObject *module = PyModule_Create(&definition);
    program_type = module ? PyType_FromSpec(&program_spec) : NULL;
    PyObject *type = program_type ? PyType_FromSpec(&resident_spec) : NULL;
    PyObject *show_type = type ? PyType_FromSpec(&show_spec) : NULL;
    if (!show_type || PyModule_AddObjectRef(module, "Program", program_type) != 0 ||
        PyModule_AddObjectRef(module, "Resident", type) != 0 ||
        PyModule_AddObjectRef(module, "Show", show_type) != 0 ||
        PyModule_AddStringConstant(module, "version", ROTA_VERSION) != 0)
        Py_CLEAR(module);
    Py_XDECREF(type);
    Py_XDECREF(show_type);
    return module;
}
