/* A call: check the caller's tensors, choose a variant, and run it. */
#include "base/checked.h"
#include "base/sized.h"
#include "base/tensor.h"
#include "program/binding.h"
#include "program/cost.h"
#include "program/rows.h"

void rota_cancel_request(rota_cancel *cancel) {
    __atomic_store_n(&cancel->requested, 1, __ATOMIC_RELAXED);
}

static rota_state_use use_of(const rota_instance *instance, char *state,
                             const rota_call_extras *extras) {
    return (rota_state_use){state, !instance->program->in_place && !extras->caller_undoes};
}

__attribute__((always_inline)) static inline rota_status
call_plain(rota_instance *instance, const rota_variant *variant, const rota_tensor *inputs,
           const rota_tensor *outputs, char *state, const rota_call_extras *extras,
           rota_error *error) {
    rota_variant_frame *frame = &instance->frames[variant->index];
    size_t index = 0;
    for (size_t i = 0; i < variant->inputs.count; i++)
        rota_give(frame, index++, inputs[i].data);
    for (size_t i = 0; i < variant->outputs.count; i++)
        rota_give(frame, index++, outputs[i].data);
    for (size_t i = 0; i < variant->carried.count; i++) /* the members, of a stage "step@N" */
        rota_give(frame, index++, state + variant->carried.items[i].offset);
    return rota_run_variant(instance, variant, use_of(instance, state, extras),
                            rota_max(variant->rows, 1), extras, error);
}

/* Outputs that are copied out are not bound, so nothing else would see that they overlap. */
static rota_status check_apart(const rota_arguments *request, rota_error *error) {
    const rota_entry *entry = request->entry;
    const rota_buffer *ports = entry->outputs.items;
    for (size_t i = 1; i < entry->outputs.count; i++)
        for (size_t j = 0; j < i; j++) {
            uintptr_t a = (uintptr_t)request->outputs[j];
            uintptr_t b = (uintptr_t)request->outputs[i];
            if (rota_overlap(a, ports[j].size, b, ports[i].size) &&
                rota_overlap(a, rota_true_size(entry, &ports[j], &request->sizes), b,
                             rota_true_size(entry, &ports[i], &request->sizes)))
                return rota_fail(error, ROTA_INVALID, "outputs \"%s\" and \"%s\" overlap in memory",
                                 ports[j].port.name, ports[i].port.name);
        }
    return ROTA_OK;
}

/* At a variant's own sizes there is no padding, and the caller's memory will do. */
static bool fits_exactly(const rota_variant *variant, const rota_arguments *request) {
    const rota_entry *entry = request->entry;
    bool fits =
        variant->rows <= 1 && memcmp(&variant->most, &request->sizes, sizeof(rota_sizes)) == 0;
    for (size_t i = 0; fits && i < entry->outputs.count; i++)
        fits = variant->outputs.items[i].size ==
               rota_true_size(entry, &entry->outputs.items[i], &request->sizes);
    return fits;
}

static __attribute__((noinline)) rota_status
call_by_choice(rota_instance *instance, const rota_entry *entry, const rota_tensor *inputs,
               const rota_tensor *outputs, char *state, const rota_call_extras *extras,
               rota_error *error) {
    rota_arguments request = {entry, (const void **)instance->addresses,
                              instance->addresses + entry->inputs.count};
    if (entry->size_count > 0)
        request.sizes = *extras->sizes;
    for (size_t i = 0; i < entry->inputs.count; i++)
        request.inputs[i] = inputs[i].data;
    for (size_t i = 0; i < entry->outputs.count; i++)
        request.outputs[i] = outputs[i].data;
    if (!extras->outputs_are_fresh)
        ROTA_TRY(check_apart(&request, error));
    if (entry->kind == ROTA_KIND_ITERATIVE)
        return rota_rows_run(instance->entries[entry->index].rows, &request, state, extras, error);
    const rota_variant *variant = rota_cheapest_variant(entry->variants, &request.sizes);
    if (!fits_exactly(variant, &request))
        return rota_call_padded(instance, variant, (const rota_arguments *[]){&request}, 1, state,
                                extras, error);
    memcpy(instance->sizes, &request.sizes, sizeof request.sizes);
    return call_plain(instance, variant, inputs, outputs, state, extras, error);
}

rota_status rota_call_unchecked(rota_instance *instance, const rota_entry *entry,
                                const rota_tensor *inputs, const rota_tensor *outputs,
                                const rota_call_extras *extras, rota_error *error) {
    ROTA_TRY(rota_instance_enter(instance, error));
    rota_session *session = extras->session ? extras->session : &instance->session;
    rota_status status =
        entry->reads_state ? rota_session_enter(session, entry->program, entry->writes_state, error)
                           : ROTA_OK;
    if (status == ROTA_OK) {
        status =
            entry->plain
                ? call_plain(instance, entry->plain, inputs, outputs, session->state, extras, error)
                : call_by_choice(instance, entry, inputs, outputs, session->state, extras, error);
        if (entry->reads_state)
            rota_session_leave(session, entry->writes_state);
    }
    rota_instance_leave(instance);
    return status;
}

rota_status rota_call_variant(rota_instance *instance, const rota_variant *variant,
                              void *const *ports, const int32_t *sizes, size_t live_rows,
                              const rota_call_extras *extras, rota_error *error) {
    ROTA_TRY(rota_instance_enter(instance, error));
    rota_session *session = extras->session ? extras->session : &instance->session;
    rota_status status = rota_session_enter(session, variant->program, true, error);
    if (status == ROTA_OK) {
        size_t count = variant->inputs.count + variant->outputs.count + variant->carried.count;
        for (size_t i = 0; i < count; i++)
            rota_give(&instance->frames[variant->index], i, ports[i]);
        for (size_t i = 0; i < rota_max(variant->rows, 1) * variant->size_count; i++)
            instance->sizes[i] = sizes[i];
        status = rota_run_variant(instance, variant, use_of(instance, session->state, extras),
                                  live_rows, extras, error);
        rota_session_leave(session, true);
    }
    rota_instance_leave(instance);
    return status;
}

rota_status rota_check_call(const rota_instance *instance, const rota_entry *entry,
                            const rota_tensor *inputs, size_t input_count,
                            const rota_tensor *outputs, size_t output_count, rota_sizes *sizes,
                            rota_error *error) {
    if (!instance || !entry)
        return rota_fail(error, ROTA_INVALID, "the %s is null", instance ? "entry" : "instance");
    if (entry->program != instance->program)
        return rota_fail(error, ROTA_INVALID, "entry \"%s\" is another program's", entry->name);
    return rota_check_ports(entry, inputs, input_count, outputs, output_count, sizes, error);
}

static __attribute__((noinline)) rota_status
call_in_full(rota_instance *instance, const rota_entry *entry, const rota_tensor *inputs,
             size_t input_count, const rota_tensor *outputs, size_t output_count,
             const rota_call_options *options, rota_error *error) {
    rota_sizes sizes;
    ROTA_TRY(rota_check_call(instance, entry, inputs, input_count, outputs, output_count, &sizes,
                             error));
    rota_call_options given;
    ROTA_TRY(rota_read_options(rota_call_options, session, options, &given, error));
    rota_call_extras extras = {given.deadline, given.cancel, given.session, &sizes,
                               .checks_finite = given.check_finite};
    return rota_call_unchecked(instance, entry, inputs, outputs, &extras, error);
}

static inline bool are_bound(const rota_binding *bindings, const rota_buffers *ports,
                             const rota_tensor *tensors, size_t count) {
    if (count != ports->count || (count > 0 && !tensors))
        return false;
    for (size_t i = 0; i < count; i++)
        if (tensors[i].data != bindings[i].given ||
            !rota_has_type(&tensors[i], ports->items[i].port.type))
            return false;
    return true;
}

/* A controller calls one kernel of a few tens of nanoseconds on the same memory again and again.
 * Such a call has nothing to choose, bind or undo. */
rota_status rota_call(rota_instance *instance, const rota_entry *entry, const rota_tensor *inputs,
                      size_t input_count, const rota_tensor *outputs, size_t output_count,
                      const rota_call_options *options, rota_error *error) {
    const rota_step *step = entry ? entry->only_step : NULL;
    if (!step || options || !instance || entry->program != instance->program)
        return call_in_full(instance, entry, inputs, input_count, outputs, output_count, options,
                            error);
    ROTA_TRY(rota_instance_enter(instance, error));
    const rota_variant_frame *frame = &instance->frames[entry->plain->index];
    if (!frame->is_bound || frame->has_copies || instance->stop_test ||
        !are_bound(frame->bindings, &entry->inputs, inputs, input_count) ||
        !are_bound(frame->bindings + input_count, &entry->outputs, outputs, output_count)) {
        rota_instance_leave(instance);
        return call_in_full(instance, entry, inputs, input_count, outputs, output_count, options,
                            error);
    }
    rota_float_mode mode = rota_float_mode_enter_again(&instance->float_modes);
    rota_status status = rota_run_lone_kernel(step, frame->args + step->first_operand, error);
    rota_float_mode_set(mode);
    rota_instance_leave(instance);
    return status;
}
