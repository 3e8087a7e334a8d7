/* rota bench */
#include "base/checked.h"
#include "cli/caller.h"
#include "cli/inputs.h"
#include "cli/profile.h"
#include "program/instance.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_SAMPLES = 1 << 24,
    STEPS_SHOWN = 15,
    SUMS_SHOWN = 10,
};

typedef struct results {
    uint64_t *samples;
    size_t calls;
    uint64_t request_steps; /* of an iterative entry */
    rota_step_time *times;  /* of each of the program's steps */
    size_t profiled_calls;
    double clock_cost;
    rota_timed_step *rows;
    size_t row_count;
    rota_source_time *sums[ROTA_GROUPINGS];
    size_t sum_counts[ROTA_GROUPINGS];
} results;

static int shorter_first(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static double percentile(const uint64_t *sorted, size_t count, size_t percent) {
    size_t rank = rota_div_up(count * percent, 100);
    return (double)sorted[rank - 1];
}

static bool is_iterative(const caller *self) {
    return self->entry->kind == ROTA_KIND_ITERATIVE;
}

/* Steps are timed in calls of their own, since reading the clock slows a call. */
static rota_status profile(const caller *self, rota_deadline end, results *found,
                           rota_error *error) {
    const stack *request = &self->requests;
    rota_call_extras extras = {.sizes = request->sizes, .steps = &found->request_steps};
    self->instance->times = found->times;
    do
        ROTA_TRY(rota_call_unchecked(self->instance, self->entry, request->inputs.whole,
                                     request->outputs.whole, &extras, error));
    while (++found->profiled_calls < found->calls && rota_now() < end);
    found->rows = rota_list_times(self->program, found->times, (double)found->profiled_calls,
                                  found->clock_cost, &found->row_count);
    if (!found->rows)
        return rota_fail_memory(error);
    for (rota_grouping by = ROTA_BY_LINE; by < ROTA_GROUPINGS; by++)
        if (!(found->sums[by] =
                  rota_sum_times(found->rows, found->row_count, by, &found->sum_counts[by])))
            return rota_fail_memory(error);
    return ROTA_OK;
}

static rota_status measure(const caller *self, const options *given, size_t most_calls,
                           results *found, rota_error *error) {
    uint64_t span = (uint64_t)((given->seconds > 0 ? given->seconds : 1) * 1e9);
    rota_deadline end = rota_after(span / 10);
    do
        ROTA_TRY(call_once(self, error));
    while (rota_now() < end);

    end = given->calls ? UINT64_MAX : rota_after(span);
    for (uint64_t now = 0; found->calls < most_calls && now < end; found->calls++) {
        uint64_t began = rota_now();
        ROTA_TRY(call_once(self, error));
        now = rota_now();
        found->samples[found->calls] = now - began;
    }
    qsort(found->samples, found->calls, sizeof *found->samples, shorter_first);

    found->clock_cost = rota_measure_clock_cost();
    return profile(self, rota_after(span / 4), found, error);
}

static rota_text in_units(double nanoseconds) {
    static const char *const units[] = {"ns", "us", "ms", "s"};
    size_t unit = 0;
    for (; nanoseconds >= 1000 && unit < 3; unit++)
        nanoseconds /= 1000;
    rota_text words;
    snprintf(words.text, sizeof words.text, "%.*f %s", unit > 0 ? 2 : 0, nanoseconds, units[unit]);
    return words;
}

/* Returns whether it marked an estimate. */
static bool print_sums(const results *found, rota_grouping by, double total) {
    static const char *const headings[ROTA_GROUPINGS] = {"line", "line, and the library's",
                                                         "scope"};
    size_t count = found->sum_counts[by];
    size_t shown = rota_min(count, SUMS_SHOWN);
    if (count == 0 || (by == ROTA_BY_LIBRARY_LINE && count == found->sum_counts[ROTA_BY_LINE]))
        return false;
    printf("%10s %6s   %s\n", "per call", "share", headings[by]);
    bool has_estimate = false;
    for (const rota_source_time *sum = found->sums[by]; sum < found->sums[by] + shown; sum++) {
        printf("%10s %5.1f%% %c ", in_units(sum->nanoseconds).text, 100 * sum->nanoseconds / total,
               sum->is_estimate ? '~' : ' ');
        print_text(stdout,
                   by == ROTA_BY_SCOPE ? sum->source.scope : rota_source_text(sum->source).text);
        putchar('\n');
        has_estimate |= sum->is_estimate;
    }
    if (count > shown)
        printf("and %zu shorter, which --json lists\n", count - shown);
    putchar('\n');
    return has_estimate;
}

static void print_table(const caller *self, const options *given, const results *found) {
    unsigned threads = rota_pool_threads(self->pool);
    bool has_zeros = given->operand_count == 1 && self->entry->inputs.count > 0;
    printf("%zu calls on %u thread%s%s", found->calls, threads, threads == 1 ? "" : "s",
           has_zeros ? ", with inputs of zeros" : "");
    for (size_t i = 0; i < self->entry->size_count; i++) {
        fputs(i ? ", " : ", at ", stdout);
        print_text(stdout, self->entry->size_names[i]);
        printf(" = %d", self->requests.sizes->of[i]);
    }
    putchar('\n');
    if (is_iterative(self))
        printf("Each is a whole request, alone, of %" PRIu64 " step%s.\n", found->request_steps,
               found->request_steps == 1 ? "" : "s");
    printf("median  %s\n", in_units(percentile(found->samples, found->calls, 50)).text);
    printf("p99     %s\n", in_units(percentile(found->samples, found->calls, 99)).text);
    printf("worst   %s\n", in_units(percentile(found->samples, found->calls, 100)).text);
    printf("Each includes %s for reading the clock.\n\n", in_units(found->clock_cost).text);

    double total = 1e-9;
    for (size_t i = 0; i < found->row_count; i++)
        total += found->rows[i].nanoseconds;
    bool has_estimate = false;
    for (rota_grouping by = ROTA_BY_LINE; by < ROTA_GROUPINGS; by++)
        has_estimate |= print_sums(found, by, total);
    printf("%10s %6s %8s  step\n", "per call", "share", "runs");
    for (size_t i = 0; i < rota_min(found->row_count, STEPS_SHOWN); i++) {
        rota_timed_step row = found->rows[i];
        printf("%10s %5.1f%% %8.6g  ", in_units(row.nanoseconds).text,
               100 * row.nanoseconds / total, row.runs);
        print_step(row.variant, row.step, false);
        fputc('\n', stdout);
    }
    if (found->row_count > STEPS_SHOWN)
        printf("and %zu shorter steps, which --json lists\n", found->row_count - STEPS_SHOWN);
    if (has_estimate)
        puts("\n~ is an estimate: it has a share of a step that spans several lines.");
}

static json_t *describe_source(rota_source source) {
    json_t *object =
        *source.file ? json_pack("{ss sI}", "file", source.file, "line", (json_int_t)source.line)
                     : json_object();
    if (*source.scope)
        json_object_set_new(object, "scope", json_string(source.scope));
    if (*source.operation)
        json_object_set_new(object, "operation", json_string(source.operation));
    if (*source.library)
        json_object_set_new(
            object, "library",
            json_pack("{ss sI}", "file", source.library, "line", (json_int_t)source.library_line));
    return object;
}

static json_t *describe_step(const rota_timed_step *row) {
    const rota_step *step = row->step;
    json_t *sources = json_array();
    for (size_t i = 0; i < step->source_count; i++)
        json_array_append_new(sources,
                              describe_source(rota_step_source(row->variant->program, step, i)));
    json_t *types[2] = {json_array(), json_array()};
    for (uint32_t i = 0; i < step->operand_count; i++) {
        const rota_operand *operand = &row->variant->operands[step->first_operand + i];
        json_array_append_new(types[operand->is_written],
                              json_string(rota_type_text(operand->view.type).text));
    }
    return json_pack("{ss ss sf sf so so so}", "op", step->op, "name", step->name, "ns",
                     row->nanoseconds, "runs", row->runs, "inputs", types[0], "outputs", types[1],
                     "sources", sources);
}

static json_t *describe_sums(const results *found, rota_grouping by) {
    json_t *sums = json_array();
    for (size_t i = 0; i < found->sum_counts[by]; i++) {
        const rota_source_time *sum = &found->sums[by][i];
        json_t *object = describe_source(sum->source);
        json_object_set_new(object, "ns", json_real(sum->nanoseconds));
        json_object_set_new(object, "is_estimate", json_boolean(sum->is_estimate));
        json_array_append_new(sums, object);
    }
    return sums;
}

static void print_json(const caller *self, const results *found) {
    json_t *steps = json_array();
    for (size_t i = 0; i < found->row_count; i++)
        json_array_append_new(steps, describe_step(&found->rows[i]));
    json_t *all = json_pack("{sI si sf sf sf so}", "calls", (json_int_t)found->calls, "threads",
                            (int)rota_pool_threads(self->pool), "median_ns",
                            percentile(found->samples, found->calls, 50), "p99_ns",
                            percentile(found->samples, found->calls, 99), "worst_ns",
                            percentile(found->samples, found->calls, 100), "steps", steps);
    json_object_set_new(all, "lines", describe_sums(found, ROTA_BY_LINE));
    json_object_set_new(all, "library_lines", describe_sums(found, ROTA_BY_LIBRARY_LINE));
    json_object_set_new(all, "scopes", describe_sums(found, ROTA_BY_SCOPE));
    if (is_iterative(self))
        json_object_set_new(all, "request_steps", json_integer((json_int_t)found->request_steps));
    if (self->entry->size_count > 0)
        json_object_set_new(all, "sizes", json_object());
    for (size_t i = 0; i < self->entry->size_count; i++)
        json_object_set_new(json_object_get(all, "sizes"), self->entry->size_names[i],
                            json_integer(self->requests.sizes->of[i]));
    json_dumpf(all, stdout, JSON_REAL_PRECISION(8));
    fputc('\n', stdout);
    json_decref(all);
}

static exit_code measure_and_print(const caller *self, const options *given) {
    rota_error error;
    size_t most_calls = given->calls ? given->calls : MOST_SAMPLES;
    size_t steps = self->program->step_count + 1;
    results found = {.samples = calloc(most_calls, sizeof *found.samples),
                     .times = calloc(steps, sizeof *found.times)};
    rota_status status = found.samples && found.times
                             ? measure(self, given, most_calls, &found, &error)
                             : rota_fail_memory(&error);
    if (status == ROTA_OK && given->json)
        print_json(self, &found);
    else if (status == ROTA_OK)
        print_table(self, given, &found);
    free(found.samples);
    free(found.times);
    free(found.rows);
    for (rota_grouping by = ROTA_BY_LINE; by < ROTA_GROUPINGS; by++)
        free(found.sums[by]);
    return status == ROTA_OK ? EXIT_DONE : report(EXIT_FAILED, &error);
}

static exit_code bench(const options *given) {
    return with_caller(given, ONE_OR_NONE, measure_and_print);
}

static const own_option bench_options[] = {
    PARAMS_OPTION,
    STATE_OPTION,
    {"size", "NAME=N", "a size for inputs of zeros (default: its bound)"},
    {0},
};

const command bench_command = {
    .name = "bench",
    .usage = "PROGRAM [INPUT...]",
    .summary = "Time a program's calls, its steps and its source lines",
    .details = "With no INPUT, every input is zeros. State carries over from call to "
               "call.\nA call of an iterative entry is one whole request.\n\n" INPUTS_HELP,
    .option_letters = "etsnj",
    .own_options = bench_options,
    .takes_inputs = true,
    .run = bench,
};
