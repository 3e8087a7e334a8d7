/* A variant's steps, as words of a device's script. */
#include "base/error.h"
#include "base/tensor.h"
#include "device/translator.h"
#include "program/step.h"

#include <string.h>

_Static_assert(ROTA_DEVICE_NESTING > ROTA_MAX_NESTING,
               "each depth has a count of turns, and so have an iterative request's steps");

void emit_words(translator *self, const uint64_t *words, size_t count) {
    if (self->length + count <= ROTA_MAX_SCRIPT_WORDS)
        memcpy(self->words + self->length, words, count * sizeof *words);
    self->length += count;
}

void land(translator *self, size_t end) {
    if (end <= ROTA_MAX_SCRIPT_WORDS)
        self->words[end - 1] = self->length;
}

static uint64_t add_text(translator *self, const char *before, const char *text,
                         const char *after) {
    uint64_t offset = here_in_tables(self);
    if (self->parts)
        fprintf(self->tables, "part %zu: ", self->part);
    fprintf(self->tables, "%s%.400s%s%c", before, text, after, 0);
    return offset;
}

static const rota_operand *operand_of(const translator *self, const rota_step *step, size_t index) {
    return &self->variant->operands[step->first_operand + index];
}

static bool is_param(const rota_program *program, const rota_buffer *buffer) {
    return (uintptr_t)buffer - (uintptr_t)program->params.items <
           program->params.count * sizeof *buffer;
}

/* A part's outputs go straight to their places in the frame. */
static uint64_t address_of_buffer(const translator *self, const rota_buffer *buffer) {
    for (size_t i = 1; self->parts && i < self->parts->operand_count; i += 2)
        if (operand_of(self, self->parts, i)->buffer == buffer)
            return address(ROTA_IN_OUTPUTS, operand_of(self, self->parts, i + 1)->buffer->offset +
                                                self->part * buffer->size);
    switch (buffer->kind) {
    case ROTA_INPUT:
        return address(ROTA_IN_INPUTS, buffer->offset);
    case ROTA_OUTPUT:
        return self->outputs + buffer->offset;
    case ROTA_SCRATCH:
        return address(ROTA_IN_SCRATCH, buffer->offset);
    case ROTA_STATE:
        return address(ROTA_IN_STATE, buffer->offset);
    case ROTA_CARRIED:
        return address(ROTA_IN_MEMBERS, buffer->offset);
    case ROTA_MAILBOX:
        return address(ROTA_IN_BLOCK, offsetof(rota_shared_block, worker.mailbox));
    default:
        return (is_param(self->program, buffer) ? self->result->params : self->result->constants) +
               buffer->offset;
    }
}

static uint64_t address_of(const translator *self, const rota_step *step, size_t index) {
    const rota_operand *operand = operand_of(self, step, index);
    return address_of_buffer(self, operand->buffer) + operand->offset;
}

void emit_copy(translator *self, uint64_t list, size_t size, uint64_t to, size_t to_stride,
               uint64_t from, size_t from_stride) {
    if (size > 0)
        emit(self, ROTA_OP_COPY, list, size, to, to_stride, from, from_stride);
}

static rota_status translate_plan(translator *self, const rota_plan *plan);

static rota_status translate_kernel(translator *self, const rota_step *step) {
    const rota_kernel_detail *detail = step->detail;
    translation *result = self->result;
    size_t number = 0;
    while (number < result->kernel_count && strcmp(result->kernels[number], detail->symbol) != 0)
        number++;
    if (number == ROTA_MAX_DEVICE_KERNELS)
        return rota_fail(self->error, ROTA_LIMIT, "past a device's limit of %d kernels",
                         ROTA_MAX_DEVICE_KERNELS);
    result->kernels[number] = detail->symbol;
    result->kernel_count = rota_max(result->kernel_count, number + 1);
    result->most_workgroups = rota_max(result->most_workgroups, step->workgroups);
    rota_dim3 grid = detail->job.grid;
    emit(self, ROTA_OP_KERNEL, number, add_text(self, "kernel \"", step->name, "\": "), grid.x,
         grid.y, grid.z, step->operand_count);
    for (size_t i = 0; i < step->operand_count; i++)
        emit(self, address_of(self, step, i), operand_of(self, step, i)->size);
    return ROTA_OK;
}

static bool is_dense(const rota_operand *operand) {
    rota_view view = operand->view;
    int64_t dense[ROTA_MAX_RANK];
    rota_dense_strides(view.type, dense);
    for (uint32_t axis = 0; axis < view.type.rank; axis++)
        if (view.type.dims[axis] > 1 && view.strides[axis] != dense[axis])
            return false;
    return true;
}

static rota_status translate_copy(translator *self, const rota_step *step) {
    const rota_operand *from = operand_of(self, step, 0);
    const rota_operand *to = operand_of(self, step, 1);
    if (!is_dense(from) || !is_dense(to) || rota_operands_overlap(from, to))
        return rota_fail(self->error, ROTA_UNSUPPORTED,
                         "only the CPU has a \"copy\" with strides, or one that overlaps itself");
    emit_copy(self, ROTA_LIST_NONE, to->size, address_of(self, step, 1), 0,
              address_of(self, step, 0), 0);
    return ROTA_OK;
}

static rota_status translate_while(translator *self, const rota_step *step) {
    bool is_counted = step->plan_count == 1;
    if (is_counted)
        emit(self, ROTA_OP_SET_TURNS, self->depth - 1, *(const size_t *)step->detail);
    size_t top = self->length;
    if (is_counted) {
        emit(self, ROTA_OP_UNLESS_TURN, self->depth - 1, 0);
    } else {
        ROTA_TRY(translate_plan(self, &step->plans[0]));
        emit(self, ROTA_OP_UNLESS_TRUE, address_of(self, step, 0), 0);
    }
    size_t test = self->length;
    ROTA_TRY(translate_plan(self, &step->plans[step->plan_count - 1]));
    emit(self, ROTA_OP_JUMP, top);
    land(self, test);
    return ROTA_OK;
}

/* Each branch ends in a jump to the next one's, which saves keeping a list of them. */
static rota_status translate_conditional(translator *self, const rota_step *step) {
    uint64_t condition = address_of(self, step, 0);
    size_t way_out = 0;
    for (uint32_t branch = 0; branch < step->plan_count; branch++) {
        bool is_last = branch + 1 == step->plan_count;
        if (!is_last && operand_of(self, step, 0)->view.type.dtype == ROTA_BOOL)
            emit(self, ROTA_OP_UNLESS_TRUE, condition, 0);
        else if (!is_last)
            emit(self, ROTA_OP_UNLESS_EQUAL, condition, branch, 0);
        size_t test = self->length;
        ROTA_TRY(translate_plan(self, &step->plans[branch]));
        if (way_out)
            land(self, way_out);
        if (!is_last) {
            emit(self, ROTA_OP_JUMP, 0);
            way_out = self->length;
            land(self, test);
        }
    }
    return ROTA_OK;
}

static rota_status translate_call(translator *self, const rota_step *step) {
    return translate_plan(self, step->plans);
}

void emit_failure(translator *self, rota_status status, const char *text) {
    emit(self, ROTA_OP_FAIL, status, add_text(self, "", text, ""));
}

static rota_status translate_fail(translator *self, const rota_step *step) {
    emit_failure(self, ROTA_FAILED, step->detail);
    return ROTA_OK;
}

static rota_status translate_next_frame(translator *self, const rota_step *step) {
    emit(self, ROTA_OP_RAISE, address_of(self, step, 0));
    return ROTA_OK;
}

static rota_status translate_check_index(translator *self, const rota_step *step) {
    size_t count = self->program->frames.part_count;
    char after[64];
    snprintf(after, sizeof after, "\": expected a part from 0 to %zu", count - 1);
    emit(self, ROTA_OP_IF_BELOW, address_of(self, step, 0), count, 0);
    size_t test = self->length;
    emit(self, ROTA_OP_FAIL, ROTA_INVALID,
         add_text(self, "input \"", self->variant->inputs.items->port.name, after));
    land(self, test);
    return ROTA_OK;
}

static rota_status translate_parts(translator *self, const rota_step *step) {
    self->parts = step;
    for (self->part = 0; self->part < self->program->frames.part_count; self->part++) {
        emit(self, ROTA_OP_SET, address_of(self, step, 0), self->part);
        ROTA_TRY(translate_plan(self, step->plans));
    }
    self->parts = NULL;
    return ROTA_OK;
}

static rota_status translate_step(translator *self, const rota_step *step) {
    static const struct {
        const char *op;
        rota_status (*translate)(translator *, const rota_step *);
    } ops[] = {{"kernel", translate_kernel},
               {"copy", translate_copy},
               {"while", translate_while},
               {"conditional", translate_conditional},
               {"call", translate_call},
               {"fail", translate_fail},
               {"next_frame", translate_next_frame},
               {"check_index", translate_check_index},
               {"parts", translate_parts}};
    for (size_t i = 0; i < ROTA_COUNT(ops); i++)
        if (strcmp(ops[i].op, step->op) == 0)
            return ops[i].translate(self, step);
    return rota_fail(self->error, ROTA_UNSUPPORTED, "only the CPU has the step \"%s\"", step->op);
}

/* A plan is written out wherever it is called, so even what does nothing must count to the limit.
 */
static void pad_if_empty(translator *self, size_t start) {
    if (self->length == start)
        emit(self, ROTA_OP_JUMP, self->length + 2);
}

static rota_status translate_plan(translator *self, const rota_plan *plan) {
    if (plan->count == 0)
        pad_if_empty(self, self->length);
    self->depth++;
    for (size_t i = 0; i < plan->count && self->length <= ROTA_MAX_SCRIPT_WORDS; i++) {
        size_t start = self->length;
        ROTA_TRY(translate_step(self, &plan->steps[i]));
        pad_if_empty(self, start);
    }
    self->depth--;
    return ROTA_OK;
}

rota_status translate_body(translator *self, const rota_variant *variant, uint64_t outputs) {
    self->outputs = outputs;
    self->variant = variant;
    ROTA_TRY_IN(translate_plan(self, &variant->plan), self->error, "entry \"%s\"",
                variant->entry->name);
    return ROTA_OK;
}
