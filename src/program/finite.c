#include "program/finite.h"

#include "base/checked.h"
#include "base/tensor.h"
#include "program/sizes.h"
#include "program/sources.h"
#include "program/survey.h"
#include "program/tape.h"

#include <stdarg.h>
#include <stdio.h>

/* Where a number that is not finite lies. */
typedef struct sighting {
    const rota_buffer *buffer; /* null if there is none */
    size_t index;
} sighting;

/* What the tape of a step has stored. */
typedef struct replayed {
    unsigned made, passed; /* kinds */
    rota_tape_store first; /* of those that were made; its `maker` is 0 if there is none */
} replayed;

/* One pass over the plan. */
struct rota_finite_check {
    bool is_padded;
    size_t makers;   /* so far */
    size_t replaced; /* how many of the first makers have their results replaced */
    bool stops;      /* at the maker after those */
    unsigned given;  /* the kinds that have come from a port or a constant */
    unsigned made;   /* and those that makers have left */
    unsigned read;   /* by the present step, of either of those */
    replayed tape;   /* of the present step */
    rota_handed_on handed;
    sighting before[2], after[2]; /* by kind: in what the run was given, and in its results */
    uint64_t digest;              /* of the results */
    rota_error words;             /* about the maker after the replaced ones */
};

static ROTA_PRINTF(2) void say(rota_finite_check *self, const char *format, ...) {
    char part[sizeof self->words.message];
    va_list args;
    va_start(args, format);
    vsnprintf(part, sizeof part, format, args);
    va_end(args);
    rota_error_set(&self->words, ROTA_FAILED, "%s%s", self->words.message, part);
}

static const char *kind_words(bool is_nan) {
    return is_nan ? "a NaN" : "an infinity";
}

/* Such as " at [1,0]". */
static void say_index(rota_finite_check *self, rota_type type, size_t index) {
    for (uint32_t axis = 0; axis < type.rank; axis++) {
        size_t inner = rota_type_count((rota_type){0, type.rank - axis - 1, type.dims + axis + 1});
        say(self, "%s%zu%s", axis ? "," : " at [", index / inner, axis + 1 < type.rank ? "" : "]");
        index %= inner;
    }
}

/* The part of a buffer that is not padding. */
typedef struct true_part {
    rota_view view;
    int64_t dims[ROTA_MAX_RANK], strides[ROTA_MAX_RANK];
} true_part;

static void find_true_part(const rota_run *run, const rota_buffer *buffer, true_part *part) {
    rota_type type = buffer->port.type;
    rota_dense_strides(type, part->strides);
    for (uint32_t axis = 0; axis < type.rank; axis++) {
        int64_t length = buffer->axes && buffer->axes[axis]
                             ? rota_evaluate(buffer->axes[axis], run->sizes)
                             : type.dims[axis];
        part->dims[axis] = length < 0 || length > type.dims[axis] ? type.dims[axis] : length;
    }
    if (run->checked->rows && buffer->kind != ROTA_STATE && buffer->kind != ROTA_CONSTANT)
        part->dims[0] = (int64_t)run->live_rows;
    part->view = (rota_view){{type.dtype, type.rank, part->dims}, part->strides};
}

static bool is_param(const rota_program *program, const rota_buffer *buffer) {
    return buffer->index < program->params.count && buffer == &program->params.items[buffer->index];
}

static void say_sighting(const rota_run *run, const sighting *seen, bool is_nan) {
    const rota_buffer *buffer = seen[is_nan].buffer;
    const char *word = buffer->kind == ROTA_INPUT                ? "input"
                       : buffer->kind == ROTA_OUTPUT             ? "output"
                       : buffer->kind != ROTA_CONSTANT           ? "state"
                       : is_param(run->checked->program, buffer) ? "parameter"
                                                                 : "constant";
    true_part part;
    find_true_part(run, buffer, &part);
    say(run->check, "%s \"%s\" has %s", word, buffer->port.name, kind_words(is_nan));
    say_index(run->check, part.view.type, seen[is_nan].index);
}

/* A cache is large and mostly unused, and packed weights are no longer where they were. */
static bool can_be_read(const rota_operand *operand) {
    return !operand->is_packed && !(operand->access & ROTA_BY_ROW) && !operand->buffer->is_sparse &&
           !operand->buffer->stays;
}

static rota_survey survey_operand(const rota_run *run, size_t index, unsigned replaced) {
    const rota_operand *operand = &run->checked->operands[index];
    return can_be_read(operand) ? rota_survey_view(operand->view, run->args[index].data, replaced)
                                : (rota_survey){0};
}

/* Of the whole buffer that an operand is part of. Notes the first of each of the `wanted` kinds. */
static rota_survey survey_buffer(const rota_run *run, size_t index, unsigned wanted,
                                 sighting *seen) {
    const rota_operand *operand = &run->checked->operands[index];
    const rota_buffer *buffer = operand->buffer;
    if (!can_be_read(operand) || (buffer->first_use && buffer->first_use != index + 1))
        return (rota_survey){0};
    true_part part;
    find_true_part(run, buffer, &part);
    char *data = (char *)run->args[index].data - operand->offset;
    rota_survey found = rota_survey_view(part.view, data, 0);
    for (unsigned is_nan = 0; is_nan < 2; is_nan++)
        if (found.kinds & wanted & 1U << is_nan && !seen[is_nan].buffer)
            seen[is_nan] = (sighting){buffer, found.first[is_nan]};
    /* An input that has padding is the instance's own copy, and that may be stale. */
    if (buffer->kind == ROTA_INPUT && !rota_same_shape(part.view.type, buffer->port.type))
        rota_survey_view((rota_view){buffer->port.type, part.strides}, data,
                         ROTA_NOT_FINITE & ~found.kinds);
    return found;
}

/* Clears what earlier calls have left, in case a step writes only a part of it. */
static void look_before(const rota_run *run) {
    rota_finite_check *self = run->check;
    for (size_t i = 0; i < run->checked->operand_count; i++) {
        const rota_operand *operand = &run->checked->operands[i];
        rota_buffer_kind kind = operand->buffer->kind;
        /* A frame's part counts as scratch, and has no address until it runs. */
        bool is_stale =
            kind == ROTA_OUTPUT || (kind == ROTA_SCRATCH && !operand->buffer->first_use);
        if (is_stale && operand->is_written && can_be_read(operand))
            memset(run->args[i].data, 0, operand->size);
        /* A member often starts with an infinite error. */
        if (kind == ROTA_INPUT || kind == ROTA_STATE || kind == ROTA_CARRIED)
            self->given |= survey_buffer(run, i, kind == ROTA_CARRIED ? ROTA_NAN : ROTA_NOT_FINITE,
                                         self->before)
                               .kinds;
    }
}

static unsigned look_after(const rota_run *run) {
    rota_finite_check *self = run->check;
    unsigned kinds = 0;
    for (size_t i = 0; i < run->checked->operand_count; i++) {
        const rota_operand *operand = &run->checked->operands[i];
        bool is_output = operand->buffer->kind == ROTA_OUTPUT;
        bool is_kept = operand->buffer->kind == ROTA_STATE || operand->buffer->kind == ROTA_CARRIED;
        if (!is_output && !(is_kept && self->is_padded))
            continue;
        rota_survey found = survey_buffer(run, i, is_output ? ROTA_NOT_FINITE : 0, self->after);
        kinds |= found.kinds;
        self->digest = 31 * self->digest + found.digest;
    }
    return kinds;
}

static bool is_padding(const rota_step *step, const rota_run *run, const rota_tape_store *store) {
    if (store->operand == step->operand_count)
        return false;
    const rota_operand *operand = &run->checked->operands[step->first_operand + store->operand];
    const rota_buffer *buffer = operand->buffer;
    if (buffer->kind != ROTA_OUTPUT)
        return false;
    true_part part;
    find_true_part(run, buffer, &part);
    size_t index = store->element + operand->offset / rota_dtype_size(buffer->port.type.dtype);
    for (uint32_t axis = 0; axis < part.view.type.rank; axis++)
        if ((int64_t)index / part.strides[axis] % buffer->port.type.dims[axis] >= part.dims[axis])
            return true;
    return false;
}

/* Keeps the earliest maker. But padding comes last in memory, so with that it keeps the first that
 * is stored. */
static void note_store(const rota_step *step, const rota_run *run, const rota_tape_store *store) {
    rota_finite_check *self = run->check;
    rota_tape_store *first = &self->tape.first;
    *(store->maker ? &self->tape.made : &self->tape.passed) |= store->kind;
    bool is_better = !first->maker || (!self->is_padded && store->maker < first->maker);
    if (store->maker && is_better && !is_padding(step, run, store))
        *first = *store;
}

static void replay(const rota_step *step, const rota_run *run, bool is_before) {
    const rota_tape *tape = rota_kernel_of(step) ? rota_kernel_of(step)->tape : NULL;
    if (tape && tape->goes_first == is_before)
        rota_replay_tape(tape, step, run, &run->check->handed, note_store);
}

void rota_check_before_step(const rota_step *step, const rota_run *run) {
    rota_finite_check *self = run->check;
    self->tape = (replayed){0};
    replay(step, run, true);
    unsigned known = self->given | self->made;
    self->read = 0;
    for (size_t i = step->first_operand; known && i < step->first_operand + step->operand_count;
         i++) {
        const rota_operand *operand = &run->checked->operands[i];
        /* A C kernel may read what it writes. */
        if (operand->buffer->kind != ROTA_CONSTANT && (!operand->is_written || step->is_opaque))
            self->read |= survey_operand(run, i, 0).kinds & known;
    }
}

static void say_step(const rota_step *step, const rota_run *run) {
    const rota_program *program = run->checked->program;
    rota_finite_check *self = run->check;
    if (step->source_count == 0) {
        say(self, "%s \"%s\"", step->op, step->name);
        return;
    }
    rota_source first = rota_source_at(program, self->tape.first.maker ? self->tape.first.source
                                                                       : step->sources[0]);
    say(self, "%s: %s", rota_source_text(first).text, first.operation);
    size_t count = self->tape.first.maker ? 1 : rota_step_line_count(program, step);
    for (size_t i = 1; i < rota_min(count, ROTA_LINES_NAMED); i++) {
        rota_source other = rota_step_source(program, step, i);
        say(self, "%s%s:%u", i == 1 ? ", or another line of the same step (" : ", ", other.file,
            other.line);
    }
    if (count > 1)
        say(self, count > ROTA_LINES_NAMED ? ", ...)," : "),");
}

static void say_maker(const rota_step *step, const rota_run *run, size_t result, unsigned made) {
    rota_finite_check *self = run->check;
    const rota_operand *operands = run->checked->operands;
    rota_tape_store store = self->tape.first;
    bool is_stored = store.maker && store.operand < step->operand_count;
    result = is_stored ? step->first_operand + store.operand : result;
    rota_type type = operands[result].view.type;
    size_t element =
        is_stored ? store.element : survey_operand(run, result, 0).first[made >= ROTA_NAN];
    bool is_nan = (store.maker ? store.made_kind : made) & ROTA_NAN;
    say_step(step, run);
    say(self, " made %s%s", kind_words(is_nan), store.maker ? ", which shows" : "");
    if (!self->is_padded)
        say_index(self, type, element);
    say(self, " in the step's %s", rota_type_text(type).text);
    if (self->read & ROTA_INFINITY && is_nan)
        say(self, ", perhaps from an infinity");
    if (self->read & ROTA_INFINITY && is_nan && self->before[0].buffer) {
        say(self, ": ");
        say_sighting(run, self->before, false);
    }
    for (size_t i = step->first_operand; i < step->first_operand + step->operand_count; i++)
        if (operands[i].is_packed) {
            say(self, ", unless \"%s\" holds one", operands[i].buffer->port.name);
            break;
        }
}

static bool only_moves(const rota_step *step) {
    static const char ops[][7] = {"copy", "sort", "top_k", "update", "zeros"};
    for (size_t i = 0; i < ROTA_COUNT(ops); i++)
        if (strcmp(step->op, ops[i]) == 0)
            return true;
    return false;
}

static unsigned survey_constants(const rota_step *step, const rota_run *run) {
    unsigned kinds = rota_kernel_of(step) ? rota_kernel_of(step)->constants : 0;
    for (size_t i = step->first_operand; i < step->first_operand + step->operand_count; i++)
        if (run->checked->operands[i].buffer->kind == ROTA_CONSTANT)
            kinds |= survey_operand(run, i, 0).kinds;
    return kinds;
}

/* The kinds in the step's results. `*first` is the first operand that has one of `wanted`. */
static unsigned survey_results(const rota_step *step, const rota_run *run, unsigned replaced,
                               unsigned wanted, size_t *first) {
    unsigned kinds = 0;
    for (size_t i = step->first_operand + step->operand_count; i-- > step->first_operand;)
        if (run->checked->operands[i].is_written) {
            unsigned found = survey_operand(run, i, replaced).kinds;
            *first = found & wanted ? i : *first;
            kinds |= found;
        }
    return kinds;
}

rota_status rota_check_after_step(const rota_step *step, const rota_run *run) {
    rota_finite_check *self = run->check;
    if (only_moves(step)) {
        self->given |= survey_constants(step, run);
        return ROTA_OK;
    }
    size_t result = 0;
    unsigned found = survey_results(step, run, 0, 0, &result);
    if (!found)
        return ROTA_OK;
    replay(step, run, false);
    unsigned made = found & ~self->read;
    unsigned constants = made ? self->tape.passed | survey_constants(step, run) : 0;
    self->given |= made & constants;
    made = (made & ~constants) | (found & self->tape.made);
    if (!made)
        return ROTA_OK;

    size_t number = self->makers++;
    made = number == self->replaced && self->stops && made & ROTA_NAN ? ROTA_NAN : made;
    survey_results(step, run, number < self->replaced ? made : 0, made, &result);
    if (number < self->replaced)
        return ROTA_OK;
    self->made |= made;
    if (number > self->replaced)
        return ROTA_OK;
    say_maker(step, run, result, made & survey_operand(run, result, 0).kinds);
    return self->stops ? rota_fail(run->error, ROTA_FAILED, "%s", self->words.message) : ROTA_OK;
}

/* For a run in which no step made what the outputs hold. A constant's is as the user wrote it, but
 * a NaN among weights is never meant. */
static rota_status explain_outputs(const rota_run *run) {
    rota_finite_check *self = run->check;
    const rota_variant *variant = run->checked;
    for (size_t i = 0;
         (self->after[0].buffer || self->after[1].buffer) && i < variant->operand_count; i++) {
        const rota_buffer *buffer = variant->operands[i].buffer;
        /* The rest of one that is read in part may have been packed. */
        if (buffer->kind == ROTA_CONSTANT && variant->operands[i].size == buffer->size)
            survey_buffer(run, i, is_param(variant->program, buffer) ? ROTA_NOT_FINITE : ROTA_NAN,
                          self->before);
    }
    self->words.message[0] = 0;
    for (unsigned is_nan = 2; is_nan-- > 0;) {
        bool is_meant = !self->before[is_nan].buffer && self->given & 1U << is_nan;
        if (!self->after[is_nan].buffer || is_meant)
            continue;
        say_sighting(run, self->before[is_nan].buffer ? self->before : self->after, is_nan);
        if (self->before[is_nan].buffer)
            say(self, ", and output \"%s\" has one too", self->after[is_nan].buffer->port.name);
        else
            say(self, ", from a step whose operands have no types. Export the program again");
        return rota_fail(run->error, ROTA_FAILED, "%s", self->words.message);
    }
    return ROTA_OK;
}

static rota_status run_pass(rota_run *run, size_t replaced, bool stops, unsigned *results) {
    rota_finite_check *self = run->check;
    *self = (rota_finite_check){self->is_padded, .replaced = replaced, .stops = stops};
    look_before(run);
    if (self->before[1].buffer && self->before[1].buffer->kind == ROTA_INPUT) {
        say_sighting(run, self->before, true);
        return rota_fail(run->error, ROTA_FAILED, "%s", self->words.message);
    }
    ROTA_TRY(rota_run_plan(&run->checked->plan, run));
    *results = look_after(run);
    return ROTA_OK;
}

/* Sets `*matters` if the results, whose digest is given, depend on the first `count` makers. */
static rota_status try_without(rota_run *run, size_t count, uint64_t digest, bool *matters) {
    rota_error *error = run->error;
    rota_error own;
    unsigned results;
    run->error = &own;
    rota_status status = run_pass(run, count, false, &results);
    run->error = error;
    *matters = status == ROTA_FAILED || run->check->digest != digest;
    return status && status != ROTA_FAILED ? rota_fail(error, status, "%s", own.message) : ROTA_OK;
}

/* Ends with a pass that stops at the maker, or else with one that gives the true results. */
static rota_status find_maker(rota_run *run) {
    uint64_t digest = run->check->digest;
    bool matters;
    ROTA_TRY(try_without(run, SIZE_MAX, digest, &matters));
    bool is_found = matters;
    size_t harmless = 0;
    for (size_t end = is_found ? run->check->makers : 0; harmless + 1 < end;) {
        size_t middle = harmless + (end - harmless) / 2;
        ROTA_TRY(try_without(run, middle, digest, &matters));
        *(matters ? &end : &harmless) = middle;
    }
    unsigned results;
    return run_pass(run, harmless, is_found, &results);
}

static bool has_padding(const rota_run *run) {
    const rota_variant *variant = run->checked;
    return run->live_rows < variant->rows ||
           memcmp(run->sizes, variant->most.of, variant->size_count * sizeof *run->sizes) != 0;
}

/* Whether a second run would start from other values. */
static bool changes_what_it_reads(const rota_variant *variant) {
    bool changes = variant->writes_state;
    for (size_t i = 0; i < variant->carried.count; i++)
        changes |= variant->carried.items[i].is_written;
    return changes;
}

static rota_status check(rota_run *run) {
    rota_finite_check *self = run->check;
    unsigned results;
    ROTA_TRY(run_pass(run, 0, !self->is_padded, &results));
    if (results && self->made && !changes_what_it_reads(run->checked))
        ROTA_TRY(find_maker(run));
    else if (results & ~self->given && self->made)
        return rota_fail(run->error, ROTA_FAILED, "%s. That may have been in the padding",
                         self->words.message);
    return explain_outputs(run);
}

rota_status rota_run_checked(rota_run *run) {
    rota_finite_check self = {has_padding(run)};
    run->check = &self;
    rota_status status = check(run);
    run->check = NULL;
    return status;
}
