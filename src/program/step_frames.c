#include "program/step_frames.h"

#include <inttypes.h>
#include <string.h>

static void start_step(const rota_loader *loader, rota_step *step, const char *op,
                       rota_step_function *function) {
    step->op = op;
    step->function = function;
    step->detail = loader->variant;
    step->first_operand = (uint32_t)loader->variant->operand_count;
}

static rota_status run_next_frame(const rota_step *step, const rota_kernel_arg *args,
                                  rota_run *run) {
    (void)step;
    (void)run;
    ++*(uint64_t *)args[0].data;
    return ROTA_OK;
}

rota_status rota_make_next_frame_step(rota_loader *loader, rota_step *step) {
    start_step(loader, step, "next_frame", run_next_frame);
    return rota_add_whole_operand(loader, step, loader->program->frames.number, ROTA_WRITES);
}

static rota_status run_check_index(const rota_step *step, const rota_kernel_arg *args,
                                   rota_run *run) {
    const rota_variant *variant = step->detail;
    size_t count = variant->program->frames.part_count;
    int32_t index = *(const int32_t *)args[0].data;
    if (index >= 0 && (size_t)index < count)
        return ROTA_OK;
    return rota_fail(run->error, ROTA_INVALID,
                     "input \"%s\": expected a part from 0 to %zu, got %" PRId32,
                     variant->inputs.items[0].port.name, count - 1, index);
}

rota_status rota_make_check_index_step(rota_loader *loader, rota_step *step, rota_buffer *index) {
    start_step(loader, step, "check_index", run_check_index);
    loader->variant->may_fail = true;
    return rota_add_whole_operand(loader, step, index, ROTA_READS);
}

/* The operands of "parts" are the index, and then one of these for each output. */
typedef struct output_args {
    rota_kernel_arg spare_part, whole;
} output_args;

static output_args args_of(const rota_kernel_arg *args, size_t output) {
    return (output_args){args[1 + 2 * output], args[2 + 2 * output]};
}

static const rota_buffer *part_buffer(const rota_step *step, size_t output) {
    const rota_variant *variant = step->detail;
    return variant->operands[step->first_operand + 1 + 2 * output].buffer;
}

static char *place_in_frame(output_args output, size_t index) {
    return (char *)output.whole.data + index * output.spare_part.size;
}

static rota_status run_part(const rota_step *step, const rota_kernel_arg *args, size_t index,
                            rota_run *run) {
    const rota_variant *variant = step->detail;
    *(int32_t *)args[0].data = (int32_t)index;
    for (size_t i = 0; i < variant->outputs.count; i++) {
        const rota_buffer *buffer = part_buffer(step, i);
        output_args output = args_of(args, i);
        char *place = place_in_frame(output, index);
        char *used = rota_suits(buffer, place) ? place : output.spare_part.data;
        for (uint32_t use = buffer->first_use; use; use = variant->operands[use - 1].next_use)
            run->args[use - 1].data = used + variant->operands[use - 1].offset;
    }
    ROTA_TRY(rota_run_plan(step->plans, run));
    for (size_t i = 0; i < variant->outputs.count; i++) {
        output_args output = args_of(args, i);
        char *place = place_in_frame(output, index);
        if (!rota_suits(part_buffer(step, i), place))
            memcpy(place, output.spare_part.data, output.spare_part.size);
    }
    return ROTA_OK;
}

static rota_status run_parts(const rota_step *step, const rota_kernel_arg *args, rota_run *run) {
    const rota_variant *variant = step->detail;
    for (size_t index = 0; index < variant->program->frames.part_count; index++)
        ROTA_TRY_IN(run_part(step, args, index, run), run->error, "part %zu", index);
    return ROTA_OK;
}

rota_status rota_make_parts_step(rota_loader *loader, rota_step *step, rota_plan plan,
                                 rota_buffer *index, const rota_buffers *parts) {
    start_step(loader, step, "parts", run_parts);
    rota_plan *kept;
    ROTA_KEEP(loader, kept, 1);
    *kept = plan;
    step->plans = kept;
    step->plan_count = 1;
    ROTA_TRY(rota_add_whole_operand(loader, step, index, ROTA_READS));
    for (size_t i = 0; i < parts->count; i++) {
        ROTA_TRY(rota_add_whole_operand(loader, step, &parts->items[i], ROTA_READS));
        ROTA_TRY(
            rota_add_whole_operand(loader, step, &loader->variant->outputs.items[i], ROTA_WRITES));
    }
    return ROTA_OK;
}
