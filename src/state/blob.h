/* Bytes that never change once shared: state, input, a part of a frame, a piece of a message. */
#ifndef ROTA_STATE_BLOB_H
#define ROTA_STATE_BLOB_H

#include "program/packed.h"

#include <stdatomic.h>
#include <stddef.h>

typedef struct blob {
    _Atomic size_t references;
    char *data; /* with any alignment */
    size_t size;
    void (*dispose)(struct blob *self);
} blob;

/* The caller owns one reference, and fills it. Null if memory has run out. */
blob *new_blob(size_t size);
blob *copy_to_blob(const void *data, size_t size);

/* For these tensors, each at its offset. Only the gaps between them are set, to zeros. */
blob *new_blob_for(const rota_buffers *ports);

/* A request's inputs or outputs, packed. The first leaves the tensors to be written. */
blob *new_packed(const rota_entry *entry, const rota_buffers *ports, const rota_sizes *sizes);
blob *pack_window(const rota_entry *entry, const rota_buffers *ports, const rota_sizes *sizes,
                  const char *window);

/* Null gives none. */
static inline rota_bytes bytes_of(const blob *of) {
    return of ? (rota_bytes){of->data, of->size} : (rota_bytes){0};
}

/* Any thread. Null is ignored. */
blob *retain_blob(blob *self);
void release_blob(blob *self);

/* Makes `*place` hold a reference to `next`, rather than to what it held. */
void replace_blob(blob **place, blob *next);

#endif
