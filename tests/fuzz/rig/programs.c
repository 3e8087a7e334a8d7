#include "programs.h"

#include "program/sources.h"
#include "program/walk.h"

enum {
    MOST_ELEMENTS = 1 << 14,
    MOST_BYTES = 1 << 20,
    MOST_OPERANDS = 256,
    LOOP_NS = 2000000
};

static bool is_inside(const char *data, size_t size, rota_bytes whole) {
    return data >= whole.data && rota_within((size_t)(data - whole.data), size, whole.size);
}

static void check_buffers(const rota_buffers *buffers, rota_bytes data) {
    size_t end = 0;
    for (size_t i = 0; i < buffers->count; i++) {
        const rota_buffer *buffer = &buffers->items[i];
        ensure(buffer->size == rota_type_size(buffer->port.type));
        ensure(buffer->offset >= end && rota_within(buffer->offset, buffer->size, buffers->size));
        ensure(!buffer->value || is_inside(buffer->value, buffer->size, data));
        end = buffer->offset + buffer->size;
    }
}

static void check_operand(const rota_operand *operand) {
    rota_view view = operand->view;
    rota_buffer_kind kind = operand->buffer->kind;
    ensure(!operand->is_written || (kind != ROTA_CONSTANT && kind != ROTA_INPUT));
    ensure(operand->offset <= operand->buffer->size);
    if (rota_type_count(view.type) == 0)
        return;
    __int128 last = 0;
    for (uint32_t axis = 0; axis < view.type.rank; axis++) {
        ensure(view.strides[axis] >= 0);
        last += (__int128)(view.type.dims[axis] - 1) * view.strides[axis];
    }
    ensure((last + 1) * rota_dtype_size(view.type.dtype) + operand->offset <=
           operand->buffer->size);
}

typedef struct tally {
    const rota_variant *variant;
    size_t steps;
} tally;

static void check_step(void *context, const rota_step *step, unsigned depth) {
    tally *seen = context;
    ensure(step->number == seen->steps++ && depth <= ROTA_MAX_NESTING);
    ensure(step->function && step->op && step->name);
    ensure(rota_within(step->first_operand, step->operand_count, seen->variant->operand_count));
    const rota_program *program = seen->variant->program;
    for (size_t i = 0; i < step->source_count; i++) {
        ensure(step->sources[i] < program->sources.count);
        ensure(strlen(rota_source_text(rota_step_source(program, step, i)).text) > 0);
    }
}

void check_program(const rota_program *program) {
    rota_bytes data = program->file.data;
    check_buffers(&program->constants, data);
    check_buffers(&program->state, data);
    for (size_t i = 0; i < program->entry_count; i++) {
        const rota_entry *entry = &program->entries[i];
        ensure(rota_program_find_entry(program, entry->name) == entry);
        check_buffers(&entry->inputs, data);
        check_buffers(&entry->outputs, data);
    }
    for (size_t i = 0; i < program->variants.count; i++) {
        const rota_variant *variant = program->variants.items[i];
        check_buffers(&variant->inputs, data);
        check_buffers(&variant->outputs, data);
        for (size_t j = 0; j < variant->operand_count; j++)
            check_operand(&variant->operands[j]);
        tally seen = {variant};
        rota_walk_steps(variant, &(rota_step_visitor){check_step, NULL, &seen});
        ensure(seen.steps == variant->step_count);
    }
}

static bool is_small(const rota_variant *variant) {
    for (size_t i = 0; i < variant->operand_count; i++)
        if (rota_type_count(variant->operands[i].view.type) > MOST_ELEMENTS ||
            variant->operands[i].buffer->size > MOST_BYTES)
            return false;
    return variant->operand_count <= MOST_OPERANDS && variant->shared_workspace <= 8 * MOST_BYTES &&
           variant->thread_workspace <= 8 * MOST_BYTES;
}

/* As floats of any size, these bytes are finite and of several sizes. */
static char *filled_memory(size_t size) {
    char *memory = exact_memory(size);
    for (size_t at = 0; at < rota_min(size, 4096); at++)
        memory[at] = (char)(at % 2 ? 0x3F : at * 37 % 121);
    return memory;
}

static void run_variant(const rota_variant *variant) {
    char *memory[MOST_OPERANDS] = {0}; /* at each buffer's first operand */
    rota_kernel_arg args[MOST_OPERANDS];
    for (size_t i = 0; i < variant->operand_count; i++) {
        const rota_operand *operand = &variant->operands[i];
        size_t first = 0;
        while (variant->operands[first].buffer != operand->buffer)
            first++;
        if (first == i)
            memory[i] = filled_memory(operand->buffer->size);
        args[i] = (rota_kernel_arg){memory[first] + operand->offset, operand->size};
    }
    int32_t *sizes =
        (int32_t *)exact_memory(rota_max(variant->rows, 1) * variant->size_count * sizeof *sizes);
    for (size_t i = 0; i < rota_max(variant->rows, 1) * variant->size_count; i++)
        sizes[i] = variant->least.of[i % variant->size_count];
    rota_run run = {args,
                    .shared_workspace = exact_memory(variant->shared_workspace),
                    .thread_workspace = exact_memory(variant->thread_workspace),
                    .error = &error,
                    .is_watched = true,
                    .live_rows = rota_max(variant->rows, 1),
                    .sizes = sizes,
                    .deadline = variant->plan.depth > 1 ? rota_after(LOOP_NS) : ROTA_NO_DEADLINE};
    ensure(succeeds(rota_run_plan(&variant->plan, &run)) || error.status == ROTA_EXPIRED ||
           variant->may_fail);
    free(sizes);
    free(run.shared_workspace);
    free(run.thread_workspace);
    for (size_t i = 0; i < variant->operand_count; i++)
        free(memory[i]);
}

void run_entries(const rota_program *program) {
    ensure(program->code.size == 0 && !program->code.library);
    for (size_t i = 0; i < program->variants.count; i++)
        if (is_small(program->variants.items[i]))
            run_variant(program->variants.items[i]);
}

static void call_at(rota_instance *instance, const rota_entry *entry, const rota_sizes *sizes) {
    rota_tensor tensors[MOST_OPERANDS];
    size_t inputs = entry->inputs.count;
    size_t count = inputs + entry->outputs.count;
    if (count > MOST_OPERANDS || !succeeds(rota_check_sizes(entry, sizes, &error)))
        return;
    for (size_t i = 0; i < count; i++) {
        const rota_buffer *port =
            i < inputs ? &entry->inputs.items[i] : &entry->outputs.items[i - inputs];
        tensors[i].data = filled_memory(rota_true_size(entry, port, sizes));
    }
    rota_call_extras extras = {rota_after(LOOP_NS), .sizes = sizes};
    succeeds(rota_call_unchecked(instance, entry, tensors, tensors + inputs, &extras, &error));
    extras = (rota_call_extras){rota_after(LOOP_NS), .sizes = sizes, .checks_finite = true};
    succeeds(rota_call_unchecked(instance, entry, tensors, tensors + inputs, &extras, &error));
    for (size_t i = 0; i < count; i++)
        free(tensors[i].data);
}

void call_entries(rota_program *program) {
    bool is_all_small = program->state.size <= MOST_BYTES;
    for (size_t i = 0; i < program->variants.count; i++) {
        const rota_variant *variant = program->variants.items[i];
        const rota_entry *entry = variant->entry;
        is_all_small &=
            is_small(variant) && entry->most_rows <= MOST_OPERANDS &&
            entry->inputs.size + entry->outputs.size + entry->carried.size <= MOST_BYTES;
    }
    rota_instance *instance;
    if (!is_all_small || !succeeds(rota_instance_create(program, NULL, &instance, &error)))
        return;
    for (size_t i = 0; i < program->variants.count; i++)
        call_at(instance, program->variants.items[i]->entry, &program->variants.items[i]->least);
    rota_instance_destroy(instance);
}
