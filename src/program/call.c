/* A call: check the caller's tensors, point the steps at them, and run the plan. */
#include "base/checked.h"
#include "base/float_mode.h"
#include "base/sized.h"
#include "base/tensor.h"
#include "program/instance.h"

#include <string.h>

void rota_cancel_request(rota_cancel *cancel) {
    __atomic_store_n(&cancel->requested, 1, __ATOMIC_RELAXED);
}

static inline rota_status check_tensors(const rota_buffers *buffers, const rota_tensor *tensors,
                                        size_t count, const char *what, rota_error *error) {
    if (!tensors)
        count = 0;
    if (count < buffers->count)
        return rota_fail(error, ROTA_INVALID, "%s \"%s\" is missing: expected %zu in all, got %zu",
                         what, buffers->items[count].port.name, buffers->count, count);
    if (count > buffers->count)
        return rota_fail(error, ROTA_INVALID, "too many %s tensors: expected %zu, got %zu", what,
                         buffers->count, count);
    for (size_t i = 0; i < count; i++) {
        const rota_buffer *buffer = &buffers->items[i];
        rota_type given = tensors[i].type;
        if ((given.rank > 0 && !given.dims) || !rota_same_type(buffer->port.type, given))
            return rota_fail(error, ROTA_INVALID, "%s \"%s\": expected %s, got %s", what,
                             buffer->port.name, rota_type_text(buffer->port.type).text,
                             rota_type_text(given).text);
        if (!tensors[i].data && buffer->size > 0)
            return rota_fail(error, ROTA_INVALID, "%s \"%s\": the data is null", what,
                             buffer->port.name);
    }
    return ROTA_OK;
}

rota_status rota_check_tensors(const rota_buffers *buffers, const rota_tensor *tensors,
                               size_t count, const char *what, rota_error *error) {
    return check_tensors(buffers, tensors, count, what, error);
}

static inline bool do_overlap(const rota_binding *a, const rota_binding *b) {
    return rota_overlap((uintptr_t)a->given, a->buffer->size, (uintptr_t)b->given, b->buffer->size);
}

/* The first of the bindings from `other` to `end` that shares memory with `binding`. */
static const rota_binding *find_overlap(const rota_binding *binding, const rota_binding *other,
                                        const rota_binding *end) {
    for (; other < end; other++)
        if (do_overlap(binding, other))
            return other;
    return NULL;
}

/* Outputs that share no memory, by address. Whatever overlaps one overlaps a neighbour. */
typedef struct output_map {
    const rota_binding *outputs;
    rota_tree_node *places;
    rota_tree tree;
} output_map;

/* Puts `binding` in the map, and returns an output that shares memory with it, or null. */
static const rota_binding *insert(output_map *map, const rota_binding *binding,
                                  rota_tree_node *place) {
    rota_tree_insert(&map->tree, place, (uintptr_t)binding->given);
    const rota_tree_node *neighbours[] = {rota_tree_previous(place), rota_tree_next(place)};
    for (size_t i = 0; i < ROTA_COUNT(neighbours); i++)
        if (neighbours[i] && do_overlap(binding, &map->outputs[neighbours[i] - map->places]))
            return &map->outputs[neighbours[i] - map->places];
    return NULL;
}

static const rota_binding *find_in_map(output_map *map, const rota_binding *input) {
    rota_tree_node place;
    const rota_binding *other = insert(map, input, &place);
    rota_tree_remove(&map->tree, &place);
    return other;
}

static rota_status fail_overlap(const rota_binding *a, const rota_binding *b, rota_error *error) {
    return rota_fail(error, ROTA_INVALID, "outputs \"%s\" and \"%s\" overlap in memory",
                     a->buffer->port.name, b->buffer->port.name);
}

static rota_status map_outputs(output_map *map, size_t count, rota_error *error) {
    for (size_t i = 0; i < count; i++) {
        const rota_binding *output = &map->outputs[i];
        const rota_binding *other =
            output->buffer->size > 0 ? insert(map, output, &map->places[i]) : NULL;
        if (other)
            return fail_overlap(other, output, error);
    }
    return ROTA_OK;
}

/* Decides which of the caller's buffers can be used in place, and tells the steps. */
static rota_status bind(const rota_entry *entry, rota_entry_frame *frame, bool may_overlap,
                        rota_error *error) {
    rota_binding *outputs = frame->bindings + entry->inputs.count;
    rota_binding *end = outputs + entry->outputs.count;
    output_map map = {outputs, may_overlap ? frame->places : NULL};
    if (map.places)
        ROTA_TRY(map_outputs(&map, entry->outputs.count, error));
    frame->has_copies = false;
    for (rota_binding *binding = frame->bindings; binding < end; binding++) {
        const rota_buffer *buffer = binding->buffer;
        const rota_binding *other = NULL;
        if (may_overlap && !map.places)
            other = find_overlap(binding, binding < outputs ? outputs : binding + 1, end);
        else if (may_overlap && binding < outputs)
            other = find_in_map(&map, binding);
        if (other && binding >= outputs)
            return fail_overlap(binding, other, error);
        bool is_usable =
            !other && binding->given && ((uintptr_t)binding->given & (buffer->alignment - 1)) == 0;
        char *used = is_usable ? binding->given : binding->spare;
        frame->has_copies |= !is_usable;
        if (used == binding->used)
            continue;
        binding->used = used;
        for (uint32_t use = buffer->first_use; use; use = entry->operands[use - 1].next_use)
            frame->args[use - 1].data = used + entry->operands[use - 1].offset;
    }
    frame->is_bound = true;
    return ROTA_OK;
}

static bool goes_through_spare(const rota_binding *binding) {
    return binding->used != binding->given && binding->given && binding->buffer->first_use;
}

static rota_status run_entry(rota_instance *instance, const rota_entry *entry,
                             const rota_entry_frame *frame, const rota_call_extras *extras,
                             rota_error *error) {
    rota_run run = {frame->args,
                    instance->pool,
                    instance->shared_workspace,
                    instance->thread_workspace,
                    error,
                    extras->deadline != ROTA_NO_DEADLINE || extras->cancel || extras->times ||
                        instance->stop_test,
                    extras->deadline,
                    extras->cancel,
                    instance->stop_test,
                    extras->times};
    /* Steps change the state where it lies. Only a call that can fail needs a way back. */
    const rota_program *program = instance->program;
    bool saves = entry->writes_state && !program->in_place && !extras->caller_undoes &&
                 (entry->may_fail || run.is_watched);
    if (saves)
        memcpy(instance->saved_state, instance->state, program->state.size);
    rota_float_mode mode = rota_float_mode_enter();
    rota_status status = rota_run_plan(&entry->plan, &run);
    rota_float_mode_set(mode);
    if (status != ROTA_OK && saves)
        memcpy(instance->state, instance->saved_state, program->state.size);
    return status;
}

static rota_status call_entered(rota_instance *instance, const rota_entry *entry,
                                const rota_tensor *inputs, const rota_tensor *outputs,
                                const rota_call_extras *extras, rota_error *error) {
    rota_entry_frame *frame = &instance->frames[entry - instance->program->entries];
    rota_binding *bindings = frame->bindings;
    size_t input_count = entry->inputs.count;
    size_t count = input_count + entry->outputs.count;
    for (size_t i = 0; i < count; i++) {
        char *given = i < input_count ? inputs[i].data : outputs[i - input_count].data;
        if (given != bindings[i].given) {
            bindings[i].given = given;
            frame->is_bound = false;
        }
    }
    if (!frame->is_bound)
        ROTA_TRY(bind(entry, frame, !extras->outputs_are_fresh, error));

    for (size_t i = 0; frame->has_copies && i < input_count; i++)
        if (goes_through_spare(&bindings[i]))
            memcpy(bindings[i].spare, bindings[i].given, bindings[i].buffer->size);
    ROTA_TRY(run_entry(instance, entry, frame, extras, error));
    for (size_t i = input_count; frame->has_copies && i < count; i++)
        if (goes_through_spare(&bindings[i]))
            memcpy(bindings[i].given, bindings[i].spare, bindings[i].buffer->size);
    return ROTA_OK;
}

rota_status rota_call_unchecked(rota_instance *instance, const rota_entry *entry,
                                const rota_tensor *inputs, const rota_tensor *outputs,
                                const rota_call_extras *extras, rota_error *error) {
    ROTA_TRY(rota_instance_enter(instance, error));
    rota_status status = call_entered(instance, entry, inputs, outputs, extras, error);
    rota_instance_leave(instance);
    return status;
}

__attribute__((always_inline)) static inline rota_status
check_call(const rota_instance *instance, const rota_entry *entry, const rota_tensor *inputs,
           size_t input_count, const rota_tensor *outputs, size_t output_count, rota_error *error) {
    if (!instance || !entry)
        return rota_fail(error, ROTA_INVALID, "the %s is null", instance ? "entry" : "instance");
    if (entry->program != instance->program)
        return rota_fail(error, ROTA_INVALID, "entry \"%s\" is another program's", entry->name);
    ROTA_TRY(check_tensors(&entry->inputs, inputs, input_count, "input", error));
    return check_tensors(&entry->outputs, outputs, output_count, "output", error);
}

rota_status rota_check_call(const rota_instance *instance, const rota_entry *entry,
                            const rota_tensor *inputs, size_t input_count,
                            const rota_tensor *outputs, size_t output_count, rota_error *error) {
    return check_call(instance, entry, inputs, input_count, outputs, output_count, error);
}

rota_status rota_call(rota_instance *instance, const rota_entry *entry, const rota_tensor *inputs,
                      size_t input_count, const rota_tensor *outputs, size_t output_count,
                      const rota_call_options *options, rota_error *error) {
    ROTA_TRY(check_call(instance, entry, inputs, input_count, outputs, output_count, error));
    rota_call_extras extras = {0};
    if (options) {
        ROTA_TRY(rota_check_options(rota_call_options, options, error));
        extras = (rota_call_extras){options->deadline, options->cancel};
    }
    return rota_call_unchecked(instance, entry, inputs, outputs, &extras, error);
}
