/* Weights are packed once for each program, however many steps and entries read them.
 *
 * A program with parameters must be able to write its file again. So it gives back only the pages
 * that it can unpack, and keeps a list of where those were. */
#include "program/packing.h"

#include "base/checked.h"
#include "ops/strip.h"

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

static uint64_t hash_text(uint64_t hash, const char *text) {
    for (; *text; text++)
        hash = rota_mix(hash + (unsigned char)*text);
    return hash;
}

rota_status rota_pack_later(rota_loader *loader, const rota_operand *operand, rota_packer packer,
                            const char **packed) {
    loader->variant->operands[operand - loader->variant->operands].is_packed = true;
    if (!rota_places_derived(loader))
        return ROTA_OK;
    rota_bytes constant = bytes_of(operand);
    rota_view view = operand->view;
    char key[256 + 42 * ROTA_MAX_RANK];
    int used = snprintf(key, sizeof key, "%p %.200s %d", (const void *)constant.data, packer.layout,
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
    all->layout = hash_text(all->layout, strchr(key, ' ')); /* addresses differ by process */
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

static void add_loads(rota_readers *readers, const rota_program *program) {
    rota_bytes file = program->file.contents;
    rota_readers_add(readers, (rota_bytes){file.data, file.size - program->file.data.size});
    for (const rota_loaded_span *span = program->spans; span; span = span->next)
        if (span->role == ROTA_SPAN_OF_OTHER)
            rota_readers_add(readers, span->bytes);
}

static void add_gaps(rota_readers *readers, const rota_program *program) {
    rota_bytes file = program->file.contents;
    size_t done = 0;
    for (size_t i = 0; i < program->packed.whole_count; i++) {
        rota_bytes constant = program->packed.whole[i]->constant;
        size_t offset = (uintptr_t)constant.data - (uintptr_t)file.data;
        if (!rota_within(offset, constant.size, file.size))
            continue;
        if (offset > done)
            rota_readers_add(readers, (rota_bytes){file.data + done, offset - done});
        done = rota_max(done, offset + constant.size);
    }
    rota_readers_add(readers, (rota_bytes){file.data + done, file.size - done});
}

bool rota_find_readers(const rota_program *program, rota_bytes memory, rota_readership whose,
                       rota_readers *readers) {
    if (!rota_readers_init(readers, memory))
        return false;
    if (whose & ROTA_READ_BY_LOADS)
        add_loads(readers, program);
    for (size_t i = 0; whose & ROTA_READ_BY_CALLS && i < program->variants.count; i++)
        add_operands(readers, program->variants.items[i]);
    if (whose & ROTA_READ_BY_PREPARE)
        add_operands(readers, program->prepare);
    for (const rota_packing *packing = program->packed.newest; packing; packing = packing->next)
        if (whose & ROTA_READ_BY_PACKING && must_be_packed(packing))
            rota_readers_add(readers, packing->constant);
    if (whose & ROTA_READ_BY_SAVING)
        add_gaps(readers, program);
    rota_readers_sum(readers);
    return true;
}

static int by_address(const void *left, const void *right) {
    const char *a = (*(const rota_packing *const *)left)->constant.data;
    const char *b = (*(const rota_packing *const *)right)->constant.data;
    return (a > b) - (a < b);
}

static void list_whole(rota_packed *all) {
    for (const rota_packing *packing = all->newest; packing; packing = packing->next)
        if (must_be_packed(packing) && packing->is_whole)
            all->whole[all->whole_count++] = packing;
    qsort((void *)all->whole, all->whole_count, sizeof(void *), by_address);
}

static size_t offset_of(const rota_packed *all, const rota_packing *packing) {
    return all->size - packing->same->offset;
}

static void point_into(const rota_packed *all, const char *memory) {
    for (const rota_packing *packing = all->newest; packing; packing = packing->next)
        if (!*packing->packed)
            *packing->packed = memory + offset_of(all, packing);
}

static void pack_all(const rota_packed *all, rota_readers *in_file, rota_readers *prepared) {
    for (const rota_packing *packing = all->newest; packing; packing = packing->next) {
        if (!must_be_packed(packing))
            continue;
        packing->packer.pack(packing->packer.detail, packing->constant.data,
                             all->pages.data + offset_of(all, packing));
        rota_readers_drop(in_file, packing->constant);
        rota_readers_drop(prepared, packing->constant);
    }
    point_into(all, all->pages.data);
    mprotect(all->pages.data, all->pages.size, PROT_READ);
}

rota_status rota_pack_now(rota_program *program, bool keeps_params, rota_error *error) {
    rota_packed *all = &program->packed;
    if (!all->whole)
        return ROTA_OK;
    ROTA_TRY(rota_pages_map(all->size, &all->pages, error));
    list_whole(all);
    rota_readership whose = ROTA_READ_BY_LOADS | ROTA_READ_BY_CALLS | ROTA_READ_BY_PACKING;
    if (keeps_params && program->params.count > 0) /* new ones are prepared from the rest */
        whose |= ROTA_READ_BY_SAVING | ROTA_READ_BY_PREPARE;
    rota_bytes file = program->overlay.origin ? (rota_bytes){0} : program->file.contents;
    rota_bytes own = {program->prepared_pages.data, program->prepared_pages.size};
    rota_readers in_file = {0};
    rota_readers prepared = {0};
    bool has_room = rota_find_readers(program, file, whose, &in_file) &&
                    rota_find_readers(program, own, whose, &prepared);
    if (has_room)
        pack_all(all, &in_file, &prepared);
    free(in_file.counts);
    free(prepared.counts);
    return has_room ? ROTA_OK : rota_fail_memory(error);
}

static rota_status find_in_bundle(rota_packed *all, rota_derived given, rota_error *error) {
    if (given.layout != all->layout || given.packed.size != all->size)
        return rota_fail(error, ROTA_UNSUPPORTED,
                         "the worker would pack weights otherwise than its host has: the two must "
                         "be of one build, and use the same instructions");
    if (all->whole)
        list_whole(all);
    point_into(all, given.packed.data);
    return ROTA_OK;
}

rota_status rota_place_packed(rota_loader *loader) {
    rota_program *program = loader->program;
    rota_packed *all = &program->packed;
    borrow_from_origin(program);
    /* The list is newest first. Filling from the end lays weights out in the order of their use. */
    size_t count = 0;
    for (rota_packing *packing = all->newest; packing; packing = packing->next)
        if (must_be_packed(packing)) {
            size_t room = rota_round_up(packing->packer.size, ROTA_ALIGNMENT);
            packing->offset = all->size = rota_add_capped(all->size, room);
            all->layout = rota_mix(all->layout + all->size);
            count++;
        }
    if (count > 0) {
        ROTA_KEEP(loader, all->whole, count);
        all->layout = hash_text(all->layout, rota_strip_kernels_here(0)->name);
    }
    rota_derived given = program->file.derived;
    if (given.source == ROTA_DERIVED_BUNDLED)
        return find_in_bundle(all, given, loader->error);
    return given.source == ROTA_DERIVED_OWN ? rota_pack_now(program, true, loader->error) : ROTA_OK;
}

void rota_read_unpacked(const rota_program *program, rota_bytes part, char *to) {
    const rota_packed *all = &program->packed;
    size_t done = 0;
    for (size_t i = 0; i < all->whole_count; i++) {
        const rota_packing *packing = all->whole[i];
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
