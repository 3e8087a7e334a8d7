/* The "kernel" step: compiled code over a grid. */
#include "base/checked.h"
#include "program/code/guest.h"
#include "program/survey.h"
#include "program/tape.h"

#include <string.h>

static rota_status run_kernel(const rota_step *step, const rota_kernel_arg *args, rota_run *run) {
    rota_job job = ((const rota_kernel_detail *)step->detail)->job;
    job.args = args;
    ROTA_TRY_IN(rota_pool_run(run->pool, &job, run->error), run->error, "kernel \"%s\"",
                step->name);
    return ROTA_OK;
}

/* A size may be the word "rows" in a batched entry, or a formula in one with sizes. */
static rota_status read_count(rota_loader *loader, json_t *item, int64_t *count) {
    const char *word = json_string_value(item);
    *count = json_integer_value(item);
    if (word && loader->rows && strcmp(word, "rows") == 0) {
        *count = (int64_t)loader->rows;
    } else if (word && loader->variant->size_count > 0) {
        const rota_expression *formula;
        ROTA_TRY_IN(rota_load_expression(loader, word, &formula), loader->error, "\"grid\"");
        *count = rota_evaluate(formula, loader->variant->most.of);
    }
    if (*count < 1 || *count > (int64_t)1 << 48)
        return rota_refuse(loader, "\"grid\" must hold whole numbers from 1 to 2^48");
    return ROTA_OK;
}

static rota_status read_grid(rota_loader *loader, json_t *grid, int64_t counts[3]) {
    if (json_array_size(grid) > 3)
        return rota_refuse(loader, "\"grid\" has more than 3 numbers");
    for (size_t i = 0; i < json_array_size(grid); i++)
        ROTA_TRY(read_count(loader, json_array_get(grid, i), &counts[i]));
    return ROTA_OK;
}

static rota_status load_shares(rota_loader *loader, json_t *list, const rota_step *step,
                               rota_kernel_detail *detail) {
    if (json_array_size(list) != step->source_count)
        return rota_refuse(loader, "\"shares\" must have a number for each \"source\"");
    int64_t *counts;
    ROTA_KEEP(loader, counts, step->source_count);
    detail->shares = counts;
    return rota_read_integers(list, "shares", 1, step->source_count, counts, loader->error);
}

rota_status rota_load_kernel_step(rota_loader *loader, json_t *json, rota_step *step) {
    const char *name = NULL;
    json_t *grid = NULL;
    json_t *inputs = NULL;
    json_t *outputs = NULL;
    json_t *shares = NULL;
    json_t *tape = NULL;
    int64_t turns = 0;
    bool ends = false;
    bool has_nan = false;
    bool has_infinity = false;
    ROTA_TRY(rota_read_fields(
        json, loader->error, ROTA_STEP_FIELDS, ROTA_NEEDS(TEXT, "kernel", &name),
        ROTA_MAY_HAVE(LIST, "grid", &grid), ROTA_MAY_HAVE(LIST, "inputs", &inputs),
        ROTA_MAY_HAVE(LIST, "outputs", &outputs), ROTA_MAY_HAVE(FLAG, "polls", &step->polls),
        ROTA_MAY_HAVE(FLAG, "ends", &ends), ROTA_MAY_HAVE(INTEGER, "turns", &turns),
        ROTA_MAY_HAVE(FLAG, "nan_constant", &has_nan),
        ROTA_MAY_HAVE(FLAG, "inf_constant", &has_infinity), ROTA_MAY_HAVE(LIST, "shares", &shares),
        ROTA_MAY_HAVE(OBJECT, "tape", &tape)));
    if (turns < 0)
        return rota_refuse(loader, "\"turns\" must be a whole number, 0 or more");
    int64_t counts[3] = {1, 1, 1};
    ROTA_TRY(read_grid(loader, grid, counts));
    rota_dim3 size = {(uint64_t)counts[0], (uint64_t)counts[1], (uint64_t)counts[2]};
    step->workgroups = size.x * size.y * size.z;
    if ((double)size.x * (double)size.y * (double)size.z > (double)ROTA_MAX_WORKGROUPS)
        return rota_fail(loader->error, ROTA_LIMIT,
                         "the grid is past the limit of 2^48 workgroups");

    if (step->polls && step->workgroups > 1)
        return rota_refuse(loader, "a kernel that \"polls\" must be one workgroup");
    loader->variant->may_not_end |= step->polls && !ends;

    rota_symbol symbol;
    ROTA_TRY(rota_load_symbol(loader, name, ROTA_AS_KERNEL, &symbol));
    unsigned access = ROTA_ALIGNED | (symbol.takes_unaligned ? ROTA_RELAXED : 0) |
                      (rota_has_guests(loader->program) ? ROTA_IN_GUEST : 0);
    ROTA_TRY(rota_load_operands(loader, step, "inputs", inputs, ROTA_READS | access));
    ROTA_TRY(rota_load_operands(loader, step, "outputs", outputs, ROTA_WRITES | access));
    step->name = step->name ? step->name : name;
    step->outside = symbol.outside;
    step->is_opaque = symbol.is_opaque || step->polls;
    loader->variant->may_fail |= symbol.is_opaque;
    loader->variant->work_varies |= symbol.is_opaque;
    rota_note_module_call(loader, step);

    rota_kernel *kernel = (rota_kernel *)symbol.address;
    rota_kernel_detail *detail;
    ROTA_KEEP(loader, detail, 1);
    *detail = (rota_kernel_detail){{kernel, size, step->operand_count, .identity = step},
                                   name,
                                   rota_size_capped((uint64_t)turns),
                                   symbol.export_index};
    detail->constants = (has_nan ? ROTA_NAN : 0) | (has_infinity ? ROTA_INFINITY : 0);
    for (size_t i = 0; i < step->operand_count; i++)
        detail->uses_mailbox |= rota_step_operand(loader, step, i)->buffer->kind == ROTA_MAILBOX;
    if (shares)
        ROTA_TRY(load_shares(loader, shares, step, detail));
    if (tape)
        ROTA_TRY_IN(rota_load_tape(loader, tape, step, &detail->tape), loader->error, "\"tape\"");
    step->detail = detail;
    step->lone_kernel = step->workgroups == 1 ? kernel : NULL;
    step->function = rota_has_guests(loader->program) ? rota_guest_run_kernel : run_kernel;
    return rota_keep_text(loader, &detail->symbol);
}
