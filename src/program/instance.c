/* An instance's memory and state. */
#include "program/instance.h"

#include "base/checked.h"
#include "base/tuning.h"

#include <stdlib.h>
#include <string.h>

/* Offsets in the instance's one mapping. */
typedef struct layout {
    size_t scratch, shared_workspace, thread_workspace, saved_state, mailbox, ports, end;
} layout;

static size_t port_size(const rota_entry *entry) {
    return entry->inputs.size + entry->outputs.size;
}

/* The state comes first. Entries never run at once, so they share scratch memory. */
static layout lay_out(const rota_program *program, unsigned threads) {
    size_t scratch = 0;
    size_t shared = 0;
    size_t each_thread = 0;
    size_t ports = 0;
    for (size_t i = 0; i < program->entry_count; i++) {
        const rota_entry *entry = &program->entries[i];
        scratch = rota_max(scratch, entry->scratch.size);
        shared = rota_max(shared, entry->shared_workspace);
        each_thread = rota_max(each_thread, entry->thread_workspace);
        ports = rota_add_capped(ports, 2 * port_size(entry));
    }
    layout at = {.scratch = program->state.size};
    at.shared_workspace = at.scratch + scratch;
    at.thread_workspace = rota_add_capped(at.shared_workspace, shared);
    at.saved_state = rota_add_capped(at.thread_workspace, rota_mul_capped(each_thread, threads));
    at.mailbox = rota_add_capped(at.saved_state, program->in_place ? 0 : program->state.size);
    at.ports = rota_add_capped(at.mailbox, program->uses_mailbox ? sizeof(rota_mailbox) : 0);
    at.end = rota_add_capped(at.ports, ports);
    return at;
}

static bool prepare_frame(rota_instance *instance, const rota_entry *entry, char *scratch,
                          char *ports, rota_entry_frame *frame) {
    size_t count = entry->inputs.count + entry->outputs.count;
    frame->args = rota_arena_alloc(&instance->arena, entry->operand_count, sizeof *frame->args);
    frame->bindings = rota_arena_alloc(&instance->arena, count, sizeof *frame->bindings);
    frame->own = rota_arena_alloc(&instance->arena, count, sizeof *frame->own);
    if (!frame->args || !frame->bindings || !frame->own)
        return false;
    if (entry->outputs.count > ROTA_FEW_OUTPUTS &&
        !(frame->places =
              rota_arena_alloc(&instance->arena, entry->outputs.count, sizeof *frame->places)))
        return false;

    for (size_t i = 0; i < count; i++) {
        bool is_input = i < entry->inputs.count;
        const rota_buffer *buffer =
            is_input ? &entry->inputs.items[i] : &entry->outputs.items[i - entry->inputs.count];
        char *own = ports + (is_input ? 0 : entry->inputs.size) + buffer->offset;
        frame->own[i] = (rota_tensor){buffer->port.type, own};
        frame->bindings[i] = (rota_binding){buffer, .spare = own + port_size(entry)};
    }
    for (size_t i = 0; i < entry->operand_count; i++) {
        const rota_operand *operand = &entry->operands[i];
        const rota_buffer *buffer = operand->buffer;
        frame->args[i].size = operand->size;
        if (buffer->kind == ROTA_CONSTANT)
            frame->args[i].data = (char *)buffer->value + operand->offset;
        else if (buffer->kind == ROTA_STATE)
            frame->args[i].data = instance->state + buffer->offset + operand->offset;
        else if (buffer->kind == ROTA_SCRATCH)
            frame->args[i].data = scratch + buffer->offset + operand->offset;
    }
    return true;
}

void rota_instance_use_mailbox(rota_instance *instance, rota_mailbox *mailbox) {
    const rota_program *program = instance->program;
    for (size_t i = 0; program->uses_mailbox && i < program->entry_count; i++) {
        const rota_entry *entry = &program->entries[i];
        for (size_t j = 0; j < entry->operand_count; j++)
            if (entry->operands[j].buffer->kind == ROTA_MAILBOX)
                instance->frames[i].args[j].data = (char *)mailbox + entry->operands[j].offset;
    }
}

static rota_status prepare(rota_instance *instance, rota_error *error) {
    const rota_program *program = instance->program;
    layout at = lay_out(program, rota_pool_threads(instance->pool));
    ROTA_TRY(rota_pages_map(at.end, &instance->pages, error));
    char *memory = instance->pages.data;
    instance->state = memory;
    instance->saved_state = memory + at.saved_state;
    instance->shared_workspace = memory + at.shared_workspace;
    instance->thread_workspace = memory + at.thread_workspace;

    instance->frames =
        rota_arena_alloc(&instance->arena, program->entry_count, sizeof *instance->frames);
    if (!instance->frames)
        return rota_fail_memory(error);
    char *ports = memory + at.ports;
    for (size_t i = 0; i < program->entry_count; i++) {
        if (!prepare_frame(instance, &program->entries[i], memory + at.scratch, ports,
                           &instance->frames[i]))
            return rota_fail_memory(error);
        ports += 2 * port_size(&program->entries[i]);
    }
    rota_instance_use_mailbox(instance, (rota_mailbox *)(memory + at.mailbox));
    return rota_instance_reset(instance, error);
}

rota_status rota_instance_create(rota_program *program, rota_pool *pool, rota_instance **created,
                                 rota_error *error) {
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
    rota_status status = prepare(instance, error);
    if (status == ROTA_OK)
        *created = instance;
    else
        rota_instance_destroy(instance);
    return status;
}

void rota_instance_destroy(rota_instance *instance) {
    if (!instance || atomic_fetch_sub(&instance->references, 1) > 1)
        return;
    rota_pages_unmap(&instance->pages);
    rota_arena_free(&instance->arena);
    rota_program_release(instance->program);
    free(instance);
}

const rota_tensor *rota_instance_inputs(rota_instance *instance, const rota_entry *entry) {
    if (!entry || entry->program != instance->program)
        return NULL;
    return instance->frames[entry - instance->program->entries].own;
}

const rota_tensor *rota_instance_outputs(rota_instance *instance, const rota_entry *entry) {
    const rota_tensor *inputs = rota_instance_inputs(instance, entry);
    return inputs ? inputs + entry->inputs.count : NULL;
}

static rota_status copy_state(rota_instance *instance, const rota_tensor *tensors, size_t count,
                              bool inwards, rota_error *error) {
    const rota_buffers *state = &instance->program->state;
    ROTA_TRY(rota_check_tensors(state, tensors, count, "state", error));
    ROTA_TRY(rota_instance_enter(instance, error));
    for (size_t i = 0; i < count; i++) {
        char *ours = instance->state + state->items[i].offset;
        if (state->items[i].size > 0)
            memcpy(inwards ? ours : tensors[i].data, inwards ? tensors[i].data : ours,
                   state->items[i].size);
    }
    rota_instance_leave(instance);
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

void rota_write_initial_state(const rota_program *program, char *state) {
    const rota_buffers *all = &program->state;
    for (const rota_buffer *buffer = all->items; buffer < all->items + all->count; buffer++)
        if (buffer->value)
            memcpy(state + buffer->offset, buffer->value, buffer->size);
        else
            memset(state + buffer->offset, 0, buffer->size);
}

rota_status rota_instance_reset(rota_instance *instance, rota_error *error) {
    ROTA_TRY(rota_instance_enter(instance, error));
    rota_write_initial_state(instance->program, instance->state);
    rota_instance_leave(instance);
    return ROTA_OK;
}
