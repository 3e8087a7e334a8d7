/* The "counter" step, which gives XLA's stateful random numbers a fresh start each time. */
#include "base/tensor.h"
#include "program/step.h"

#include <string.h>

typedef struct counter {
    _Atomic uint64_t *next; /* the one thing in a program that changes, as in an XLA executable */
    size_t increment;
} counter;

static rota_status run_counter(const rota_step *step, const rota_kernel_arg *args, rota_run *run) {
    (void)run;
    const counter *self = step->detail;
    uint64_t value[2] = {
        atomic_fetch_add_explicit(self->next, self->increment, memory_order_relaxed), 0};
    memcpy(args[0].data, value, sizeof value);
    return ROTA_OK;
}

rota_status rota_load_counter_step(rota_loader *loader, json_t *json, rota_step *step) {
    if (loader->is_in_part)
        return rota_refuse(loader, "a part depends only on the state and its index, so it cannot "
                                   "have a \"counter\"");
    counter *self;
    ROTA_KEEP(loader, self, 1);
    ROTA_KEEP(loader, self->next, 1);
    json_t *given = NULL;
    size_t start = 0;
    ROTA_TRY(rota_read_fields(json, loader->error, ROTA_STEP_FIELDS, ROTA_NEEDS(ANY, "out", &given),
                              ROTA_NEEDS(SIZE, "start", &start),
                              ROTA_NEEDS(SIZE, "increment", &self->increment)));
    rota_operand out;
    ROTA_TRY(rota_load_operand(loader, step, "out", given, ROTA_WRITES, &out));
    if (!rota_same_type(out.view.type, (rota_type){ROTA_U64, 1, (const int64_t[]){2}}))
        return rota_refuse(loader, "\"out\" must be u64[2], not %s",
                           rota_type_text(out.view.type).text);
    atomic_init(self->next, start);
    loader->program->may_not_repeat = true;
    step->workgroups = 1;
    step->detail = self;
    step->function = run_counter;
    return ROTA_OK;
}
