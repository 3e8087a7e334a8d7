/* A submitted call. */
#include "base/wait.h"
#include "program/instance.h"
#include "submit/work.h"

typedef struct call {
    rota_work work;
    rota_instance *instance;
    const rota_entry *entry;
    rota_session *session;
    rota_sizes sizes;
    rota_tensor tensors[]; /* inputs, then outputs */
} call;

static rota_status run(rota_work *work, rota_error *error) {
    const call *self = (call *)work;
    rota_call_extras extras = {work->deadline, work->cancel, self->session, &self->sizes};
    rota_spinner spinner = {0};
    for (;;) {
        rota_status status =
            rota_call_unchecked(self->instance, self->entry, self->tensors,
                                self->tensors + self->entry->inputs.count, &extras, error);
        if (status != ROTA_BUSY)
            return status;
        /* A direct call has the instance. To tell us of its end would slow every direct call. */
        ROTA_TRY(rota_work_check(work, error));
        if (!rota_spin(&spinner))
            rota_poll(NULL, 0, rota_after(ROTA_SPIN_BEFORE_SLEEP_NS));
    }
}

static void release(rota_work *work) {
    rota_instance_destroy(((call *)work)->instance);
}

rota_status rota_submit_call(rota_instance *instance, const rota_entry *entry,
                             const rota_tensor *inputs, size_t input_count,
                             const rota_tensor *outputs, size_t output_count,
                             const rota_submit_options *given, rota_error *error) {
    static const rota_work_kind kind = {sizeof(call), run, release};
    rota_sizes sizes;
    ROTA_TRY(rota_check_call(instance, entry, inputs, input_count, outputs, output_count, &sizes,
                             error));
    rota_submit_options options;
    ROTA_TRY(rota_read_submit_options(given, &options, error));
    rota_work *work;
    ROTA_TRY(rota_work_create(&kind, (entry->inputs.count + entry->outputs.count) * sizeof *inputs,
                              instance->pool, &options, &work, error));
    call *self = (call *)work;
    atomic_fetch_add_explicit(&instance->references, 1, memory_order_relaxed);
    work->turns = &instance->turns;
    self->instance = instance;
    self->entry = entry;
    self->session = options.session;
    self->sizes = sizes;
    /* The types are the entry's, since the caller's shapes may not outlive this function. */
    rota_tensor *tensor = self->tensors;
    for (size_t i = 0; i < entry->inputs.count; i++)
        *tensor++ = (rota_tensor){entry->inputs.items[i].port.type, inputs[i].data};
    for (size_t i = 0; i < entry->outputs.count; i++)
        *tensor++ = (rota_tensor){entry->outputs.items[i].port.type, outputs[i].data};
    rota_work_start(work, &options);
    return ROTA_OK;
}
