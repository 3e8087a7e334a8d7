#include "state/blob.h"

#include "base/checked.h"

#include <stdlib.h>
#include <string.h>

static void free_blob(blob *self) {
    free(self);
}

blob *new_blob(size_t size) {
    blob *self = malloc(rota_add_capped(sizeof *self, size));
    if (self)
        *self = (blob){1, (char *)(self + 1), size, free_blob};
    return self;
}

blob *new_blob_for(const rota_buffers *ports) {
    blob *made = new_blob(ports->size);
    for (size_t i = 0; made && i < ports->count; i++) {
        size_t end = ports->items[i].offset + ports->items[i].size;
        size_t next = i + 1 < ports->count ? ports->items[i + 1].offset : ports->size;
        memset(made->data + end, 0, next - end);
    }
    return made;
}

blob *new_packed(const rota_entry *entry, const rota_buffers *ports, const rota_sizes *sizes) {
    blob *made = new_blob(rota_packed_size(entry, ports, sizes));
    if (made)
        rota_pad_packed(entry, ports, sizes, made->data);
    return made;
}

blob *pack_window(const rota_entry *entry, const rota_buffers *ports, const rota_sizes *sizes,
                  const char *window) {
    blob *made = new_blob(rota_packed_size(entry, ports, sizes));
    if (made)
        rota_pack(entry, ports, sizes, window, made->data);
    return made;
}

blob *copy_to_blob(const void *data, size_t size) {
    blob *self = new_blob(size);
    if (self && size > 0)
        memcpy(self->data, data, size);
    return self;
}

blob *retain_blob(blob *self) {
    if (self)
        atomic_fetch_add_explicit(&self->references, 1, memory_order_relaxed);
    return self;
}

void release_blob(blob *self) {
    if (self && atomic_fetch_sub_explicit(&self->references, 1, memory_order_acq_rel) == 1)
        self->dispose(self);
}

void replace_blob(blob **place, blob *next) {
    blob *former = *place;
    *place = retain_blob(next);
    release_blob(former);
}
