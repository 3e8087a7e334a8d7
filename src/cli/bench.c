/* rota bench */
#include "base/checked.h"
#include "cli/caller.h"
#include "cli/inputs.h"
#include "cli/walk.h"
#include "program/instance.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_SAMPLES = 1 << 24,
    STEPS_SHOWN = 25
};

typedef struct step_row {
    const rota_step *step;
    double nanoseconds, runs; /* in one call */
} step_row;

typedef struct results {
    uint64_t *samples;
    size_t calls;
    uint64_t request_steps; /* of an iterative entry */
    rota_step_time *times;  /* of each of the program's steps */
    const rota_step_time *walked;
    size_t profiled_calls;
    double clock_cost;
    step_row *rows;
    size_t row_count;
} results;

static int shorter_first(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static int longer_first(const void *a, const void *b) {
    double difference = ((const step_row *)b)->nanoseconds - ((const step_row *)a)->nanoseconds;
    return (difference > 0) - (difference < 0);
}

static double percentile(const uint64_t *sorted, size_t count, size_t percent) {
    size_t rank = rota_div_up(count * percent, 100);
    return (double)sorted[rank - 1];
}

static double measure_clock_cost(void) {
    uint64_t samples[1001];
    for (size_t i = 0; i < ROTA_COUNT(samples); i++) {
        uint64_t began = rota_now();
        samples[i] = rota_now() - began;
    }
    qsort(samples, ROTA_COUNT(samples), sizeof *samples, shorter_first);
    return percentile(samples, ROTA_COUNT(samples), 50);
}

/* A step that only runs other steps would count their time twice. */
static void add_row(void *context, const rota_step *step, unsigned depth) {
    (void)depth;
    results *found = context;
    rota_step_time time = found->walked[step->number];
    double nanoseconds = (double)time.nanoseconds - (double)time.runs * found->clock_cost;
    double calls = (double)found->profiled_calls;
    if (step->plan_count == 0)
        found->rows[found->row_count++] =
            (step_row){step, nanoseconds > 0 ? nanoseconds / calls : 0, (double)time.runs / calls};
}

static bool is_iterative(const caller *self) {
    return self->entry->kind == ROTA_KIND_ITERATIVE;
}

/* Steps are timed in calls of their own, since reading the clock slows a call. */
static rota_status profile(const caller *self, rota_deadline end, results *found,
                           rota_error *error) {
    const stack *request = &self->requests;
    rota_call_extras extras = {
        .sizes = request->sizes, .times = found->times, .steps = &found->request_steps};
    do
        ROTA_TRY(rota_call_unchecked(self->instance, self->entry, request->inputs.whole,
                                     request->outputs.whole, &extras, error));
    while (++found->profiled_calls < found->calls && rota_now() < end);
    for (size_t i = 0; i < self->program->variants.count; i++) {
        const rota_variant *variant = self->program->variants.items[i];
        found->walked = found->times + variant->first_step;
        if (variant->step_count > 0 && found->walked->runs > 0)
            walk_steps(variant, &(step_visitor){.step = add_row, .context = found});
    }
    qsort(found->rows, found->row_count, sizeof *found->rows, longer_first);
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

    found->clock_cost = measure_clock_cost();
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
    printf("%10s %6s %8s  step\n", "per call", "share", "runs");
    for (size_t i = 0; i < rota_min(found->row_count, STEPS_SHOWN); i++) {
        step_row row = found->rows[i];
        printf("%10s %5.1f%% %8.6g  %s ", in_units(row.nanoseconds).text,
               100 * row.nanoseconds / total, row.runs, row.step->op);
        print_text(stdout, row.step->name);
        fputc('\n', stdout);
    }
    if (found->row_count > STEPS_SHOWN)
        printf("and %zu shorter steps, which --json lists\n", found->row_count - STEPS_SHOWN);
}

static void print_json(const caller *self, const results *found) {
    json_t *steps = json_array();
    for (const step_row *row = found->rows; row < found->rows + found->row_count; row++)
        json_array_append_new(steps, json_pack("{ss ss sf sf}", "op", row->step->op, "name",
                                               row->step->name, "ns", row->nanoseconds, "runs",
                                               row->runs));
    json_t *all = json_pack("{sI si sf sf sf so}", "calls", (json_int_t)found->calls, "threads",
                            (int)rota_pool_threads(self->pool), "median_ns",
                            percentile(found->samples, found->calls, 50), "p99_ns",
                            percentile(found->samples, found->calls, 99), "worst_ns",
                            percentile(found->samples, found->calls, 100), "steps", steps);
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
                     .times = calloc(steps, sizeof *found.times),
                     .rows = calloc(steps, sizeof *found.rows)};
    rota_status status = found.samples && found.times && found.rows
                             ? measure(self, given, most_calls, &found, &error)
                             : rota_fail_memory(&error);
    if (status == ROTA_OK && given->json)
        print_json(self, &found);
    else if (status == ROTA_OK)
        print_table(self, given, &found);
    free(found.samples);
    free(found.times);
    free(found.rows);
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
    .summary = "Time a program's calls and its steps",
    .details = "With no INPUT, every input is zeros. State carries over from call to "
               "call.\nA call of an iterative entry is one whole request.\n\n" INPUTS_HELP,
    .option_letters = "etsnj",
    .own_options = bench_options,
    .takes_inputs = true,
    .run = bench,
};
