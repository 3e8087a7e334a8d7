/* The "kernel" step: compiled code over a grid. */
#include "base/checked.h"
#include "program/step.h"

#include <string.h>

static rota_status run_kernel(const rota_step *step, const rota_kernel_arg *args, rota_run *run) {
    rota_job job = ((const rota_kernel_detail *)step->detail)->job;
    job.args = args;
    ROTA_TRY_IN(rota_pool_run(run->pool, &job, run->error), run->error, "kernel \"%s\"",
                step->name);
    return ROTA_OK;
}

/* In a batched entry, a size may be the word "rows". */
static rota_status read_grid(rota_loader *loader, json_t *grid, int64_t counts[3]) {
    if (!grid || !loader->rows)
        return rota_read_integers(grid, "grid", 1, 3, counts, loader->error);
    json_t *numbers = json_copy(grid);
    if (!numbers)
        return rota_fail_memory(loader->error);
    rota_status status = ROTA_OK;
    for (size_t i = 0; i < json_array_size(numbers); i++) {
        const char *word = json_string_value(json_array_get(numbers, i));
        if (word && strcmp(word, "rows") == 0 &&
            json_array_set_new(numbers, i, json_integer((json_int_t)loader->rows)) != 0)
            status = rota_fail_memory(loader->error);
    }
    if (status == ROTA_OK)
        status = rota_read_integers(numbers, "grid", 1, 3, counts, loader->error);
    json_decref(numbers);
    return status;
}

rota_status rota_load_kernel_step(rota_loader *loader, json_t *json, rota_step *step) {
    const char *name = NULL;
    json_t *grid = NULL;
    json_t *inputs = NULL;
    json_t *outputs = NULL;
    ROTA_TRY(rota_read_fields(
        json, loader->error, ROTA_STEP_FIELDS, ROTA_NEEDS(TEXT, "kernel", &name),
        ROTA_MAY_HAVE(LIST, "grid", &grid), ROTA_MAY_HAVE(LIST, "inputs", &inputs),
        ROTA_MAY_HAVE(LIST, "outputs", &outputs), ROTA_MAY_HAVE(FLAG, "polls", &step->polls)));
    int64_t counts[3] = {1, 1, 1};
    ROTA_TRY(read_grid(loader, grid, counts));
    rota_dim3 size = {(uint64_t)counts[0], (uint64_t)counts[1], (uint64_t)counts[2]};
    step->workgroups = rota_mul_capped(rota_mul_capped(size.x, size.y), size.z);
    if (step->workgroups > ROTA_MAX_WORKGROUPS)
        return rota_fail(loader->error, ROTA_LIMIT,
                         "the grid is past the limit of 2^48 workgroups");

    if (step->polls && step->workgroups > 1)
        return rota_refuse(loader, "a kernel that \"polls\" must be one workgroup");
    loader->entry->may_not_end |= step->polls;

    rota_symbol symbol;
    ROTA_TRY(rota_load_symbol(loader, name, &symbol));
    ROTA_TRY(rota_load_operands(loader, step, "inputs", inputs, ROTA_READS | ROTA_ALIGNED));
    ROTA_TRY(rota_load_operands(loader, step, "outputs", outputs, ROTA_WRITES | ROTA_ALIGNED));
    step->name = step->name ? step->name : name;
    step->outside = symbol.outside;
    loader->entry->may_fail |= symbol.is_opaque;
    loader->entry->work_varies |= symbol.is_opaque;

    rota_kernel *kernel = (rota_kernel *)symbol.address;
    rota_kernel_detail *detail;
    ROTA_KEEP(loader, detail, 1);
    *detail = (rota_kernel_detail){{kernel, size, step->operand_count, .identity = step}, name};
    step->detail = detail;
    step->lone_kernel = step->workgroups == 1 ? kernel : NULL;
    step->function = run_kernel;
    return rota_keep_text(loader, &detail->symbol);
}
