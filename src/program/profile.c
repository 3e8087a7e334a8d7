#include "program/profile.h"

#include "base/checked.h"
#include "base/clock.h"
#include "program/walk.h"

#include <stdlib.h>

static int shorter_first(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

double rota_measure_clock_cost(void) {
    uint64_t samples[1001];
    for (size_t i = 0; i < ROTA_COUNT(samples); i++) {
        uint64_t began = rota_now();
        samples[i] = rota_now() - began;
    }
    qsort(samples, ROTA_COUNT(samples), sizeof *samples, shorter_first);
    const uint64_t median = samples[ROTA_COUNT(samples) / 2];
    return (double)median;
}

typedef struct listing {
    const rota_variant *variant;
    const rota_step_time *times; /* the variant's */
    double calls, clock_cost;
    rota_timed_step *steps;
    size_t count;
} listing;

/* A step that only runs other steps would count their time twice. */
static void add_step(void *context, const rota_step *step, unsigned depth) {
    (void)depth;
    listing *self = context;
    rota_step_time time = self->times[step->number];
    double nanoseconds = (double)time.nanoseconds - (double)time.runs * self->clock_cost;
    if (step->plan_count == 0)
        self->steps[self->count++] =
            (rota_timed_step){self->variant, step, nanoseconds > 0 ? nanoseconds / self->calls : 0,
                              (double)time.runs / self->calls};
}

static int longer_step_first(const void *a, const void *b) {
    double difference =
        ((const rota_timed_step *)b)->nanoseconds - ((const rota_timed_step *)a)->nanoseconds;
    return (difference > 0) - (difference < 0);
}

void rota_sort_times(rota_timed_step *steps, size_t count) {
    qsort(steps, count, sizeof *steps, longer_step_first);
}

static bool has_run(const rota_step_time *times, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (times[i].runs > 0)
            return true;
    return false;
}

rota_timed_step *rota_list_times(const rota_program *program, const rota_step_time *times,
                                 double calls, double clock_cost, size_t *count) {
    listing self = {.calls = calls, .clock_cost = clock_cost};
    if (!(self.steps = calloc(program->step_count + 1, sizeof *self.steps)))
        return NULL;
    for (size_t i = 0; i < program->variants.count; i++) {
        self.variant = program->variants.items[i];
        self.times = times + self.variant->first_step;
        if (has_run(self.times, self.variant->step_count))
            rota_walk_steps(self.variant, &(rota_step_visitor){.step = add_step, .context = &self});
    }
    rota_sort_times(self.steps, self.count);
    *count = self.count;
    return self.steps;
}

static int line_order(rota_source a, rota_source b) {
    int order = strcmp(a.file, b.file);
    return order ? order : (a.line > b.line) - (a.line < b.line);
}

static rota_source library_of(rota_source source) {
    return (rota_source){source.library, .line = source.library_line};
}

static int by_source(const void *left, const void *right) {
    rota_source a = ((const rota_source_time *)left)->source;
    rota_source b = ((const rota_source_time *)right)->source;
    int order = line_order(a, b);
    order = order ? order : line_order(library_of(a), library_of(b));
    return order ? order : strcmp(a.scope, b.scope);
}

static int longer_first(const void *left, const void *right) {
    double a = ((const rota_source_time *)left)->nanoseconds;
    double b = ((const rota_source_time *)right)->nanoseconds;
    return a != b ? (b > a) - (b < a) : by_source(left, right);
}

/* What a grouping tells apart. */
static rota_source key_of(rota_source source, rota_grouping by) {
    if (by == ROTA_BY_SCOPE)
        return (rota_source){"", source.scope, "", ""};
    bool has_library = by == ROTA_BY_LIBRARY_LINE;
    return (rota_source){source.file, "",
                         "",          has_library ? source.library : "",
                         source.line, has_library ? source.library_line : 0};
}

/* Straight-line code is shared out by the cost of its terms. Any other step goes to its first line.
 */
static size_t share_out(rota_timed_step time, rota_grouping by, rota_source_time *parts) {
    const rota_step *step = time.step;
    const rota_kernel_detail *kernel = rota_kernel_of(step);
    const int64_t *shares = kernel ? kernel->shares : NULL;
    size_t count = shares ? step->source_count : rota_min(step->source_count, 1);
    double total = 0;
    for (size_t i = 0; shares && i < count; i++)
        total += (double)shares[i];
    for (size_t i = 0; i < count; i++)
        parts[i] = (rota_source_time){key_of(rota_step_source(time.variant->program, step, i), by),
                                      time.nanoseconds * (shares ? (double)shares[i] / total : 1),
                                      step->source_count > 1};
    return count;
}

rota_source_time *rota_sum_times(const rota_timed_step *steps, size_t step_count, rota_grouping by,
                                 size_t *count) {
    size_t part_count = 0;
    for (size_t i = 0; i < step_count; i++)
        part_count += steps[i].step->source_count;
    rota_source_time *parts = calloc(part_count + 1, sizeof *parts);
    if (!parts)
        return NULL;
    part_count = 0;
    for (size_t i = 0; i < step_count; i++)
        part_count += steps[i].runs > 0 ? share_out(steps[i], by, parts + part_count) : 0;
    qsort(parts, part_count, sizeof *parts, by_source);
    *count = 0;
    for (size_t i = 0; i < part_count; i++) {
        rota_source_time *last = *count ? &parts[*count - 1] : NULL;
        if (last && by_source(last, &parts[i]) == 0) {
            last->nanoseconds += parts[i].nanoseconds;
            last->is_estimate |= parts[i].is_estimate;
        } else if (by != ROTA_BY_SCOPE || *parts[i].source.scope) {
            parts[(*count)++] = parts[i];
        }
    }
    qsort(parts, *count, sizeof *parts, longer_first);
    return parts;
}
