/* Memory for large results. malloc gives such blocks back to the system, and a call that writes to
 * fresh pages can take eight times as long, so the last few that were released are kept. */
#include "native.h"

#include "base/checked.h"
#include "base/tuning.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    MOST_KEPT = 64,
    MOST_KEPT_BYTES = 128 << 20,
};

typedef struct block_object {
    PyObject base;
    rota_pages memory;
} block_object;

/* The oldest first. The GIL guards them. */
static rota_pages kept[MOST_KEPT];
static size_t kept_count, kept_bytes;

static char *take_kept(size_t index) {
    char *data = kept[index].data;
    kept_bytes -= kept[index].size;
    memmove(kept + index, kept + index + 1, (--kept_count - index) * sizeof *kept);
    return data;
}

static void keep(rota_pages memory) {
    if (!memory.data || memory.size > MOST_KEPT_BYTES) {
        free(memory.data);
        return;
    }
    while (kept_count == MOST_KEPT || kept_bytes + memory.size > MOST_KEPT_BYTES)
        free(take_kept(0));
    kept[kept_count++] = memory;
    kept_bytes += memory.size;
}

/* The newest is the likeliest to be in a cache. */
static char *allocate(size_t size) {
    for (size_t i = kept_count; i-- > 0;)
        if (kept[i].size == size)
            return take_kept(i);
    char *data = aligned_alloc(ROTA_ALIGNMENT, rota_round_up(size, ROTA_ALIGNMENT));
    if (data && size >= (size_t)2 * ROTA_HUGE_PAGE) {
        size_t skipped = -(uintptr_t)data % rota_page_size();
        madvise(data + skipped, size - skipped, MADV_HUGEPAGE);
    }
    return data;
}

static PyObject *block_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "n", &size))
        return NULL;
    if (size < 1)
        return PyErr_Format(PyExc_ValueError, "a block has at least one byte");
    block_object *self = (block_object *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->memory = (rota_pages){allocate((size_t)size), (size_t)size};
    if (self->memory.data)
        return &self->base;
    Py_DECREF(self);
    return PyErr_NoMemory();
}

static void block_dealloc(PyObject *object) {
    keep(((block_object *)object)->memory);
    free_object(object);
}

static int block_view(PyObject *object, Py_buffer *view, int flags) {
    rota_pages memory = ((block_object *)object)->memory;
    return PyBuffer_FillInfo(view, object, memory.data, (Py_ssize_t)memory.size, 0, flags);
}

static PyType_Slot slots[] = {
    {Py_tp_new, block_new}, {Py_tp_dealloc, block_dealloc}, {Py_bf_getbuffer, block_view}, {0}};

PyType_Spec block_spec = {"rota._native.Block", sizeof(block_object), 0, Py_TPFLAGS_DEFAULT, slots};
