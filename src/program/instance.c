/* An instance's memory and state. */
#include "program/instance.h"

#include "base/checked.h"
#include "base/sparse.h"
#include "base/tuning.h"
#include "program/caches.h"
#include "program/code/guest.h"
#include "program/rows.h"

#include <stdlib.h>
#include <string.h>

/* Offsets in the instance's one mapping. */
typedef struct layout {
    size_t scratch, shared_workspace, thread_workspace, saved_state, undo, mailbox, sizes, spares;
    size_t entries, end;
    size_t most_rows, undo_rows, guest_size; /* not offsets */
} layout;

static size_t port_size(const rota_entry *entry) {
    return entry->inputs.size + entry->outputs.size;
}

size_t rota_most_ports(const rota_program *program) {
    size_t most = 0;
    for (size_t i = 0; i < program->entry_count; i++)
        most = rota_max(most, program->entries[i].inputs.count + program->entries[i].outputs.count);
    return most;
}

/* What an instance has room for. */
typedef struct instance_room {
    bool own, saved;  /* copies of the state */
    bool one_request; /* of each iterative entry, rather than a batch */
} instance_room;

static size_t rows_for(const rota_entry *entry, instance_room room) {
    return room.one_request ? entry->batch[0] : entry->most_rows;
}

/* Other variants run while it is paused, so it cannot borrow their scratch and spares. */
static bool may_pause(const rota_variant *variant, instance_room room) {
    return variant->is_long && !room.one_request;
}

static size_t spares_size(const rota_variant *variant) {
    return variant->inputs.size + variant->outputs.size + variant->carried.size;
}

static size_t size_in_guest(const rota_buffers *buffers) {
    size_t size = 0;
    for (size_t i = 0; i < buffers->count; i++)
        if (buffers->items[i].is_in_guest)
            size += rota_round_up(buffers->items[i].size, ROTA_ALIGNMENT);
    return size;
}

static size_t pause_size(const rota_entry *entry, instance_room room) {
    size_t most = 0;
    for (size_t i = 0; i < entry->begins.count; i++) {
        const rota_variant *begin = entry->begins.items[i];
        if (may_pause(begin, room))
            most = rota_max(most, begin->scratch.size + spares_size(begin));
    }
    return most;
}

/* Its ports, then what a paused "begin" keeps, and then its rows. */
static size_t entry_size(const rota_entry *entry, instance_room room) {
    size_t rows = entry->kind == ROTA_KIND_ITERATIVE
                      ? rota_rows_size(entry, rows_for(entry, room), room.own)
                      : 0;
    return rota_add_capped(port_size(entry) + pause_size(entry, room), rows);
}

static bool may_run(const rota_variant *variant, instance_room room) {
    return variant->entry->kind != ROTA_KIND_ITERATIVE ||
           variant->rows <= rows_for(variant->entry, room);
}

/* Variants never run at once, so they share all that they borrow. This gives sizes, not offsets. */
static layout most_borrowed(const rota_program *program, unsigned threads, instance_room room) {
    layout most = {.sizes = sizeof(rota_sizes), .undo_rows = 1};
    for (size_t i = 0; i < program->variants.count; i++) {
        const rota_variant *variant = program->variants.items[i];
        if (!may_run(variant, room))
            continue;
        size_t copies = rota_max(rota_min(variant->branches, threads), 1);
        most.shared_workspace =
            rota_max(most.shared_workspace, rota_mul_capped(variant->shared_workspace, copies));
        most.thread_workspace =
            rota_max(most.thread_workspace, rota_mul_capped(variant->thread_workspace, copies));
        most.sizes = rota_max(most.sizes, variant->rows * variant->size_count * sizeof(int32_t));
        most.most_rows = rota_max(most.most_rows, variant->rows);
        if (variant->has_homes && variant->entry->kind == ROTA_KIND_STATEFUL)
            most.undo_rows = rota_max(most.undo_rows, variant->rows);
        if (may_pause(variant, room))
            continue;
        size_t in_guest = size_in_guest(&variant->inputs) + size_in_guest(&variant->outputs) +
                          size_in_guest(&variant->carried);
        if (rota_has_guests(program))
            most.guest_size = rota_max(most.guest_size, variant->scratch.size + in_guest);
        else
            most.scratch = rota_max(most.scratch, variant->scratch.size);
        most.spares = rota_max(most.spares, spares_size(variant) - in_guest);
    }
    return most;
}

/* The state comes first. */
static layout lay_out(const rota_program *program, unsigned threads, instance_room room) {
    layout most = most_borrowed(program, threads, room);
    layout at = {.scratch = room.own ? rota_state_extent(program->state.size) : 0,
                 .most_rows = most.most_rows,
                 .undo_rows = program->has_sparse_state ? most.undo_rows : 0,
                 .guest_size = most.guest_size};
    at.shared_workspace = at.scratch + most.scratch;
    at.thread_workspace = rota_add_capped(at.shared_workspace, most.shared_workspace);
    at.saved_state =
        rota_add_capped(at.thread_workspace, rota_mul_capped(most.thread_workspace, threads));
    bool saves = rota_keeps_state(program) && room.saved;
    at.undo = rota_add_capped(at.saved_state, saves ? program->state.size : 0);
    at.mailbox = rota_add_capped(
        at.undo, at.undo_rows ? rota_undo_size(program->state.size, at.undo_rows) : 0);
    at.sizes = rota_add_capped(at.mailbox, program->uses_mailbox
                                               ? rota_round_up(sizeof(rota_mailbox), ROTA_ALIGNMENT)
                                               : 0);
    at.spares = rota_add_capped(at.sizes, rota_round_up(most.sizes, ROTA_ALIGNMENT));
    at.end = at.entries = rota_add_capped(at.spares, most.spares);
    for (size_t i = 0; i < program->entry_count; i++)
        at.end = rota_add_capped(at.end, entry_size(&program->entries[i], room));
    return at;
}

static bool make_row_tables(rota_arena *arena, const rota_variant *variant,
                            rota_variant_frame *frame) {
    frame->tables = (char ***)rota_arena_alloc(arena, variant->operand_count, sizeof(char **));
    for (size_t i = 0; frame->tables && i < variant->operand_count; i++)
        if (rota_needs_row_table(variant, &variant->operands[i]) &&
            !(frame->tables[i] = (char **)rota_arena_alloc(arena, variant->rows, sizeof(char *))))
            return false;
    return frame->tables;
}

static bool prepare_variant(rota_instance *instance, const rota_variant *variant, char *scratch,
                            char *spare) {
    rota_variant_frame *frame = &instance->frames[variant->index];
    const rota_buffers *lists[] = {&variant->inputs, &variant->outputs, &variant->carried};
    size_t count = variant->inputs.count + variant->outputs.count + variant->carried.count;
    frame->args = rota_arena_alloc(&instance->arena, variant->operand_count, sizeof *frame->args);
    frame->bindings = rota_arena_alloc(&instance->arena, count, sizeof *frame->bindings);
    if (!frame->args || !frame->bindings ||
        (variant->has_homes && !make_row_tables(&instance->arena, variant, frame)))
        return false;
    if (variant->outputs.count > ROTA_FEW_OUTPUTS &&
        !(frame->places =
              rota_arena_alloc(&instance->arena, variant->outputs.count, sizeof *frame->places)))
        return false;

    char *guest_spare = scratch + variant->scratch.size;
    rota_binding *binding = frame->bindings;
    for (size_t list = 0; list < ROTA_COUNT(lists); list++)
        for (size_t i = 0; i < lists[list]->count; i++) {
            const rota_buffer *buffer = &lists[list]->items[i];
            char **next = buffer->is_in_guest ? &guest_spare : &spare;
            *binding++ = (rota_binding){buffer, .spare = *next};
            *next += rota_round_up(buffer->size, ROTA_ALIGNMENT);
        }
    for (size_t i = 0; i < variant->operand_count; i++) {
        const rota_operand *operand = &variant->operands[i];
        const rota_buffer *buffer = operand->buffer;
        frame->args[i].size = operand->size;
        char *in_guest =
            rota_has_guests(variant->program) ? rota_guest_place(instance->guest, operand) : NULL;
        if (in_guest)
            frame->args[i].data = in_guest;
        else if (buffer->kind == ROTA_CONSTANT)
            frame->args[i].data = (char *)buffer->value + operand->offset;
        else if (buffer->kind == ROTA_SIZES)
            frame->args[i].data = (char *)instance->sizes + operand->offset;
        else if (buffer->kind == ROTA_SCRATCH)
            frame->args[i].data = scratch + buffer->offset + operand->offset;
    }
    return true;
}

static bool prepare_entry(rota_instance *instance, const rota_entry *entry, instance_room room,
                          char *memory) {
    rota_entry_frame *frame = &instance->entries[entry->index];
    frame->own = rota_arena_alloc(&instance->arena, entry->inputs.count + entry->outputs.count,
                                  sizeof *frame->own);
    if (!frame->own)
        return false;
    rota_describe_buffers(&entry->inputs, memory, frame->own);
    rota_describe_buffers(&entry->outputs, memory + entry->inputs.size,
                          frame->own + entry->inputs.count);
    memory += port_size(entry);
    for (size_t i = 0; i < entry->begins.count; i++) {
        const rota_variant *begin = entry->begins.items[i];
        if (may_pause(begin, room) &&
            !prepare_variant(instance, begin, memory, memory + begin->scratch.size))
            return false;
    }
    return entry->kind != ROTA_KIND_ITERATIVE ||
           (frame->rows = rota_rows_create(instance, entry, rows_for(entry, room),
                                           memory + pause_size(entry, room)));
}

void rota_instance_use_mailbox(rota_instance *instance, rota_mailbox *mailbox) {
    const rota_program *program = instance->program;
    if (rota_has_guests(program))
        rota_guest_use_mailbox(instance->guest, mailbox);
    for (size_t i = 0; program->uses_mailbox && i < program->variants.count; i++) {
        const rota_variant *variant = program->variants.items[i];
        for (size_t j = 0; instance->frames[i].args && j < variant->operand_count; j++)
            if (variant->operands[j].buffer->kind == ROTA_MAILBOX &&
                !(variant->operands[j].access & ROTA_IN_GUEST))
                instance->frames[i].args[j].data = (char *)mailbox + variant->operands[j].offset;
    }
}

static bool prepare_frames(rota_instance *instance, instance_room room, layout at) {
    const rota_program *program = instance->program;
    char *memory = instance->pages.data;
    char *scratch = rota_has_guests(program)
                        ? rota_guest_memory(instance->guest) + program->guest_layout.borrowed
                        : memory + at.scratch;
    rota_arena *arena = &instance->arena;
    instance->frames = rota_arena_alloc(arena, program->variants.count, sizeof *instance->frames);
    instance->entries = rota_arena_alloc(arena, program->entry_count, sizeof *instance->entries);
    instance->homes = (char **)rota_arena_alloc(arena, at.most_rows, sizeof(char *));
    bool has_room = instance->frames && instance->entries && instance->homes;
    for (size_t i = 0; has_room && i < program->variants.count; i++)
        has_room =
            !may_run(program->variants.items[i], room) ||
            may_pause(program->variants.items[i], room) ||
            prepare_variant(instance, program->variants.items[i], scratch, memory + at.spares);
    for (size_t i = 0; has_room && i < program->entry_count; i++) {
        const rota_entry *entry = &program->entries[i];
        has_room = prepare_entry(instance, entry, room, memory + at.entries);
        at.entries += entry_size(entry, room);
    }
    return has_room && (instance->addresses = (void **)rota_arena_alloc(
                            arena, rota_most_ports(program), sizeof(void *)));
}

static rota_status prepare(rota_instance *instance, instance_room room, rota_error *error) {
    const rota_program *program = instance->program;
    layout at = lay_out(program, rota_pool_threads(instance->pool), room);
    if (rota_has_guests(program))
        ROTA_TRY(rota_guest_create(program, &program->guest_layout, at.guest_size, &instance->guest,
                                   error));
    ROTA_TRY((program->has_caches ? rota_pages_reserve : rota_pages_map)(at.end, &instance->pages,
                                                                         error));
    char *memory = instance->pages.data;
    if (room.own) {
        instance->session = rota_session_over(memory, program->state.size, program->state_hash);
        instance->session.is_anonymous = true;
    }
    if (program->has_sparse_state) {
        rota_sparse_advise(memory, at.scratch);
        rota_sparse_advise(memory + at.saved_state, at.mailbox - at.saved_state);
    }
    if (at.undo_rows)
        instance->undo = rota_undo_over(memory + at.undo, program->state.size, at.undo_rows);
    instance->saved_state = memory + at.saved_state;
    instance->shared_workspace = memory + at.shared_workspace;
    instance->thread_workspace = memory + at.thread_workspace;
    instance->sizes = (int32_t *)(memory + at.sizes);
    if (!prepare_frames(instance, room, at))
        return rota_fail_memory(error);
    rota_instance_use_mailbox(instance, (rota_mailbox *)(memory + at.mailbox));
    if (room.own)
        rota_fill_fresh_state(program, memory);
    return ROTA_OK;
}

ROTA_COLD static rota_status create(rota_program *program, rota_pool *pool, instance_room room,
                                    rota_instance **created, rota_error *error) {
    *created = NULL;
    if (!program)
        return rota_fail(error, ROTA_INVALID, "the program is null");
    if (!program->is_runnable)
        return rota_fail(error, ROTA_INVALID, "the program only describes a resident's: load it");
    rota_instance *instance = calloc(1, sizeof *instance);
    if (!instance)
        return rota_fail_memory(error);
    rota_program_retain(program);
    instance->program = program;
    instance->pool = pool;
    atomic_init(&instance->references, 1);
    rota_status status = prepare(instance, room, error);
    if (status == ROTA_OK)
        *created = instance;
    else
        rota_instance_destroy(instance);
    return status;
}

rota_status rota_instance_create(rota_program *program, rota_pool *pool, rota_instance **instance,
                                 rota_error *error) {
    return create(program, pool, (instance_room){true, true}, instance, error);
}

rota_status rota_instance_create_stateless(rota_program *program, rota_pool *pool,
                                           rota_instance **instance, rota_error *error) {
    return create(program, pool, (instance_room){!rota_keeps_state(program), true}, instance,
                  error);
}

rota_status rota_instance_create_for_tasks(rota_program *program, rota_pool *pool,
                                           rota_instance **instance, rota_error *error) {
    instance_room room = {.saved = program && program->has_sparse_state, .one_request = true};
    return create(program, pool, room, instance, error);
}

void rota_instance_destroy(rota_instance *instance) {
    if (!instance || atomic_fetch_sub(&instance->references, 1) > 1)
        return;
    if (rota_has_guests(instance->program))
        rota_guest_destroy(instance->guest);
    rota_pages_unmap(&instance->pages);
    rota_arena_free(&instance->arena);
    rota_program_release(instance->program);
    free(instance);
}

const rota_tensor *rota_instance_inputs(rota_instance *instance, const rota_entry *entry) {
    if (!entry || entry->program != instance->program)
        return NULL;
    return instance->entries[entry->index].own;
}

const rota_tensor *rota_instance_outputs(rota_instance *instance, const rota_entry *entry) {
    const rota_tensor *inputs = rota_instance_inputs(instance, entry);
    return inputs ? inputs + entry->inputs.count : NULL;
}

rota_session *rota_instance_session(rota_instance *instance) {
    return instance ? &instance->session : NULL;
}

/* A call that does not use the state still has the instance. */
static rota_status enter_state(rota_instance *instance, bool writes, rota_error *error) {
    ROTA_TRY(rota_instance_enter(instance, error));
    rota_status status = rota_session_enter(&instance->session, instance->program, writes, error);
    if (status != ROTA_OK)
        rota_instance_leave(instance);
    return status;
}

static void leave_state(rota_instance *instance, bool writes) {
    rota_session_leave(&instance->session, writes);
    rota_instance_leave(instance);
}

static rota_status copy_state(rota_instance *instance, const rota_tensor *tensors, size_t count,
                              bool inwards, rota_error *error) {
    const rota_buffers *state = &instance->program->state;
    ROTA_TRY(rota_check_tensors(state, tensors, count, "state", error));
    ROTA_TRY(enter_state(instance, inwards, error));
    for (size_t i = 0; i < count; i++)
        rota_copy_piece(state, i, instance->session.state, tensors[i].data, inwards);
    leave_state(instance, inwards);
    return ROTA_OK;
}

rota_status rota_instance_get_state(rota_instance *instance, const rota_tensor *state, size_t count,
                                    rota_error *error) {
    return copy_state(instance, state, count, false, error);
}

rota_status rota_instance_set_state(rota_instance *instance, const rota_tensor *state, size_t count,
                                    rota_error *error) {
    return copy_state(instance, state, count, true, error);
}

rota_status rota_instance_reset(rota_instance *instance, rota_error *error) {
    ROTA_TRY(enter_state(instance, true, error));
    rota_session_start_over(&instance->session, instance->program);
    leave_state(instance, true);
    return ROTA_OK;
}
