/* Weights are packed once for each program, however many steps and entries read them. */
#include "base/checked.h"
#include "program/loader.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef struct rota_packing {
    struct rota_packing *next;
    const struct rota_packing *same; /* an earlier request for the same bytes, or itself */
    rota_packer *pack;
    const void *detail;
    rota_bytes constant;
    size_t size, offset;
    const char **packed;
} rota_packing;

static rota_bytes bytes_of(const rota_operand *constant) {
    return (rota_bytes){constant->buffer->value + constant->offset, constant->size};
}

rota_status rota_pack_later(rota_loader *loader, const rota_operand *operand, const char *layout,
                            size_t size, rota_packer *pack, const void *detail,
                            const char **packed) {
    rota_bytes constant = bytes_of(operand);
    loader->variant->operands[operand - loader->variant->operands].is_packed = true;
    rota_view view = operand->view;
    char key[256 + 42 * ROTA_MAX_RANK];
    int used = snprintf(key, sizeof key, "%.200s %p %d", layout, (const void *)constant.data,
                        view.type.dtype);
    for (uint32_t axis = 0; axis < view.type.rank; axis++)
        used += snprintf(key + used, sizeof key - (size_t)used, " %" PRId64 ":%" PRId64,
                         view.type.dims[axis], view.strides[axis]);

    rota_packing *packing;
    ROTA_KEEP(loader, packing, 1);
    *packing = (rota_packing){
        loader->packings, rota_table_get(loader->packed_keys, key), pack, detail, constant, size,
        .packed = packed};
    loader->packings = packing;
    if (packing->same && packing->same->size == size)
        return ROTA_OK;
    packing->same = packing;
    return rota_table_set(loader, loader->packed_keys, key, packing);
}

/* How many readers each page of the data has, so that it can go as soon as it has been packed. */
typedef struct readers {
    rota_bytes data;
    size_t page_size;
    size_t *counts;
} readers;

static size_t page_of(const readers *self, const char *address) {
    return (uintptr_t)address / self->page_size - (uintptr_t)self->data.data / self->page_size;
}

/* Until they are summed, the counts are differences from one page to the next. */
static void add_reader(readers *self, rota_bytes part) {
    if (!part.data || part.size == 0)
        return;
    self->counts[page_of(self, part.data)]++;
    self->counts[page_of(self, part.data + part.size - 1) + 1]--;
}

static void count_readers(readers *self, const rota_loader *loader, size_t pages) {
    const rota_program *program = loader->program;
    add_reader(self, program->code.object);
    add_reader(self, program->code.source);
    for (size_t i = 0; i < program->state.count; i++)
        add_reader(self, (rota_bytes){program->state.items[i].value, program->state.items[i].size});
    for (size_t i = 0; i < program->params.count; i++)
        add_reader(self,
                   (rota_bytes){program->params.items[i].value, program->params.items[i].size});
    for (size_t i = 0; i < program->variants.count; i++)
        for (size_t j = 0; j < program->variants.items[i]->operand_count; j++) {
            const rota_operand *operand = &program->variants.items[i]->operands[j];
            if (operand->buffer->kind == ROTA_CONSTANT && !operand->is_packed)
                add_reader(self, bytes_of(operand));
        }
    for (const rota_packing *packing = loader->packings; packing; packing = packing->next)
        if (packing->same == packing)
            add_reader(self, packing->constant);
    for (size_t page = 1; page < pages; page++)
        self->counts[page] += self->counts[page - 1];
}

/* Where the page begins within the data, whose first and last pages hold other things too. */
static size_t start_of(const readers *self, size_t page) {
    size_t skipped = (uintptr_t)self->data.data % self->page_size;
    return page ? rota_min(page * self->page_size - skipped, self->data.size) : 0;
}

static void drop_reader(readers *self, rota_bytes part) {
    if (part.size == 0)
        return;
    size_t end = page_of(self, part.data + part.size - 1) + 1;
    for (size_t first = page_of(self, part.data), page = first; page <= end; page++) {
        if (page < end && --self->counts[page] == 0)
            continue;
        size_t from = start_of(self, first);
        rota_file_evict((rota_bytes){self->data.data + from, start_of(self, page) - from});
        first = page + 1;
    }
}

rota_status rota_pack_now(rota_loader *loader) {
    rota_program *program = loader->program;
    if (!loader->packings)
        return ROTA_OK;
    /* The list is newest first. Filling from the end lays weights out in the order of their use. */
    size_t total = 0;
    for (rota_packing *packing = loader->packings; packing; packing = packing->next)
        if (packing->same == packing) {
            total = rota_add_capped(total, rota_round_up(packing->size, ROTA_ALIGNMENT));
            packing->offset = total;
        }
    ROTA_TRY(rota_pages_map(total, &program->packed, loader->error));
    readers waiting = {program->file.data, rota_page_size()};
    size_t pages = page_of(&waiting, waiting.data.data + waiting.data.size) + 2;
    if (!(waiting.counts = calloc(pages, sizeof *waiting.counts)))
        return rota_fail_memory(loader->error);
    count_readers(&waiting, loader, pages);
    for (const rota_packing *packing = loader->packings; packing; packing = packing->next) {
        char *packed = program->packed.data + total - packing->same->offset;
        *packing->packed = packed;
        if (packing->same == packing) {
            packing->pack(packing->detail, packing->constant.data, packed);
            drop_reader(&waiting, packing->constant);
        }
    }
    free(waiting.counts);
    mprotect(program->packed.data, program->packed.size, PROT_READ);
    return ROTA_OK;
}
