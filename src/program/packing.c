/* Weights are packed once for each program, however many steps and entries read them.
 *
 * A program with parameters must be able to write its file again. So it gives back only the pages
 * that it can unpack, and keeps a list of where those were. */
#include "program/packing.h"

#include "base/checked.h"
#include "program/readers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef struct rota_packing {
    struct rota_packing *next;
    const struct rota_packing *same; /* an earlier request for the same bytes, or itself */
    rota_packer packer;
    rota_bytes constant;
    bool is_whole; /* the packed form has every byte of the constant */
    size_t offset;
    const char **packed;
} rota_packing;

static rota_bytes bytes_of(const rota_operand *constant) {
    return (rota_bytes){constant->buffer->value + constant->offset, constant->size};
}

/* Whether the axes, in some order, step through every element from the first to the last. */
static bool has_no_gaps(const rota_operand *operand) {
    rota_view view = operand->view;
    size_t count = operand->size / rota_dtype_size(view.type.dtype);
    size_t reached = 1;
    for (uint32_t round = 0; round < view.type.rank; round++)
        for (uint32_t axis = 0; axis < view.type.rank; axis++)
            if ((size_t)view.strides[axis] == reached)
                reached *= (size_t)view.type.dims[axis];
    return reached == count;
}

rota_status rota_pack_later(rota_loader *loader, const rota_operand *operand, rota_packer packer,
                            const char **packed) {
    loader->variant->operands[operand - loader->variant->operands].is_packed = true;
    if (loader->purpose != ROTA_TO_RUN)
        return ROTA_OK;
    rota_bytes constant = bytes_of(operand);
    rota_view view = operand->view;
    char key[256 + 42 * ROTA_MAX_RANK];
    int used = snprintf(key, sizeof key, "%.200s %p %d", packer.layout, (const void *)constant.data,
                        view.type.dtype);
    for (uint32_t axis = 0; axis < view.type.rank; axis++)
        used += snprintf(key + used, sizeof key - (size_t)used, " %" PRId64 ":%" PRId64,
                         view.type.dims[axis], view.strides[axis]);

    rota_packed *all = &loader->program->packed;
    rota_packing *packing;
    ROTA_KEEP(loader, packing, 1);
    packer.layout = NULL; /* the caller's text need not last */
    *packing = (rota_packing){all->newest,
                              rota_table_get(loader->packed_keys, key),
                              packer,
                              constant,
                              packer.unpack && packer.size > 0 && has_no_gaps(operand),
                              .packed = packed};
    all->newest = packing;
    if (packing->same && packing->same->packer.size == packer.size)
        return ROTA_OK;
    packing->same = packing;
    return rota_table_set(loader, loader->packed_keys, key, packing);
}

/* The origin has the same manifest, so its list is in the same order. */
static void borrow_from_origin(const rota_program *program) {
    const rota_program *origin = program->overlay.origin;
    const rota_packing *theirs = origin ? origin->packed.newest : NULL;
    for (rota_packing *ours = program->packed.newest; ours && theirs;
         ours = ours->next, theirs = theirs->next)
        if (ours->constant.data == theirs->constant.data)
            *ours->packed = *theirs->packed;
}

static bool must_be_packed(const rota_packing *packing) {
    return packing->same == packing && !*packing->packed;
}

static void add_operands(rota_readers *readers, const rota_variant *variant) {
    for (size_t i = 0; variant && i < variant->operand_count; i++)
        if (variant->operands[i].buffer->kind == ROTA_CONSTANT && !variant->operands[i].is_packed)
            rota_readers_add(readers, bytes_of(&variant->operands[i]));
}

static void count_readers(rota_readers *readers, const rota_loader *loader) {
    const rota_program *program = loader->program;
    for (const rota_loaded_span *span = loader->spans; span; span = span->next)
        if (span->role == ROTA_SPAN_OF_OTHER)
            rota_readers_add(readers, span->bytes);
    for (size_t i = 0; i < program->variants.count; i++)
        add_operands(readers, program->variants.items[i]);
    /* New parameters are prepared from the rest. */
    add_operands(readers, program->params.count > 0 ? program->prepare : NULL);
    for (const rota_packing *packing = program->packed.newest; packing; packing = packing->next)
        if (must_be_packed(packing))
            rota_readers_add(readers, packing->constant);
    rota_readers_sum(readers);
}

static void give_back(rota_program *program, const rota_packing *packing, rota_readers *in_file,
                      rota_readers *prepared) {
    rota_bytes constant = packing->constant;
    rota_readers_drop(prepared, constant, prepared->memory);
    if (program->params.count == 0)
        rota_readers_drop(in_file, constant, in_file->memory);
    else if (packing->is_whole && rota_readers_drop(in_file, constant, constant))
        program->packed.evicted[program->packed.evicted_count++] = packing;
}

static int by_address(const void *left, const void *right) {
    const char *a = (*(const rota_packing *const *)left)->constant.data;
    const char *b = (*(const rota_packing *const *)right)->constant.data;
    return (a > b) - (a < b);
}

static void pack_all(const rota_loader *loader, size_t total, rota_readers *in_file,
                     rota_readers *prepared) {
    rota_packed *all = &loader->program->packed;
    count_readers(in_file, loader);
    count_readers(prepared, loader);
    for (const rota_packing *packing = all->newest; packing; packing = packing->next) {
        if (*packing->packed)
            continue;
        char *packed = all->pages.data + total - packing->same->offset;
        *packing->packed = packed;
        if (packing->same == packing) {
            packing->packer.pack(packing->packer.detail, packing->constant.data, packed);
            give_back(loader->program, packing, in_file, prepared);
        }
    }
    mprotect(all->pages.data, all->pages.size, PROT_READ);
    qsort((void *)all->evicted, all->evicted_count, sizeof(void *), by_address);
}

rota_status rota_pack_now(rota_loader *loader) {
    rota_program *program = loader->program;
    rota_packed *all = &program->packed;
    borrow_from_origin(program);
    /* The list is newest first. Filling from the end lays weights out in the order of their use. */
    size_t total = 0;
    size_t count = 0;
    for (rota_packing *packing = all->newest; packing; packing = packing->next)
        if (must_be_packed(packing)) {
            total = rota_add_capped(total, rota_round_up(packing->packer.size, ROTA_ALIGNMENT));
            packing->offset = total;
            count++;
        }
    if (count == 0)
        return ROTA_OK;
    ROTA_KEEP(loader, all->evicted, count);
    ROTA_TRY(rota_pages_map(total, &all->pages, loader->error));
    rota_readers in_file = {0};
    rota_readers prepared = {0};
    rota_pages own = program->prepared_pages;
    bool has_room = rota_readers_init(&in_file, program->overlay.origin ? (rota_bytes){0}
                                                                        : program->file.data) &&
                    rota_readers_init(&prepared, (rota_bytes){own.data, own.size});
    if (has_room)
        pack_all(loader, total, &in_file, &prepared);
    free(in_file.counts);
    free(prepared.counts);
    return has_room ? ROTA_OK : rota_fail_memory(loader->error);
}

void rota_read_unpacked(const rota_program *program, rota_bytes part, char *to) {
    const rota_packed *all = &program->packed;
    size_t done = 0;
    for (size_t i = 0; i < all->evicted_count; i++) {
        const rota_packing *packing = all->evicted[i];
        size_t offset = (uintptr_t)packing->constant.data - (uintptr_t)part.data;
        if (!rota_within(offset, packing->constant.size, part.size))
            continue;
        if (offset > done)
            memcpy(to + done, part.data + done, offset - done);
        packing->packer.unpack(packing->packer.detail, *packing->packed, to + offset);
        done = rota_max(done, offset + packing->constant.size);
    }
    if (part.size > done)
        memcpy(to + done, part.data + done, part.size - done);
}
