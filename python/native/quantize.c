/* Export's way to the runtime's quantizer. */
#include "native.h"

#include "base/tensor.h"
#include "ops/quantize.h"

#include <string.h>

static PyObject *quantize_view(const rota_quantization *quantization, rota_type type,
                               const Py_buffer *weights) {
    if ((size_t)weights->len != rota_type_size(type))
        return PyErr_Format(PyExc_ValueError, "the array has the wrong size");
    PyObject *result = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)quantization->size);
    if (!result)
        return NULL;
    char *stored = memset(PyBytes_AsString(result), 0, quantization->size);
    rota_error error;
    PyThreadState *thread = PyEval_SaveThread();
    rota_status status = rota_quantize(quantization, weights->buf, stored, &error);
    PyEval_RestoreThread(thread);
    if (status == ROTA_OK)
        return result;
    Py_DECREF(result);
    return raise_error(&error);
}

PyObject *quantize_weights(PyObject *module, PyObject *args) {
    (void)module;
    Py_buffer weights;
    const char *type_text;
    const char *format;
    Py_ssize_t axis;
    Py_ssize_t block;
    if (!PyArg_ParseTuple(args, "y*ssnn", &weights, &type_text, &format, &axis, &block))
        return NULL;
    rota_type type;
    int64_t dims[ROTA_MAX_RANK];
    rota_quantization quantization;
    rota_error error;
    bool is_refused =
        rota_type_parse(type_text, &type, dims, &error) ||
        rota_quantization_init(&quantization, format, type, (size_t)axis, (size_t)block, &error);
    PyObject *result =
        is_refused ? raise_error(&error) : quantize_view(&quantization, type, &weights);
    PyBuffer_Release(&weights);
    return result;
}
