#include "service/profile.h"

#include "base/checked.h"
#include "base/clock.h"
#include "formats/contents.h"
#include "program/profile.h"
#include "resident/hosting.h"
#include "service/service.h"

#include <stdlib.h>

enum {
    PROFILE_SECONDS = 30,
    MOST_PROFILE_ROWS = 100
};

/* A large program has too many steps to sum on the loop. */
typedef struct profile_job {
    work_item item;
    profile_handler *on_end;
    void *context;
    rota_profile_source source;
    uint64_t version;
    bool is_placed;
    json_t *reply; /* null if memory ran out */
} profile_job;

/* Null if any part is. */
static json_t *append(json_t *list, json_t *item) {
    if (json_array_append_new(list, item) == 0)
        return list;
    json_decref(list);
    return NULL;
}

static json_t *describe_lines(const rota_timed_step *steps, size_t step_count) {
    size_t count;
    rota_source_time *sums = rota_sum_times(steps, step_count, ROTA_BY_LINE, &count);
    json_t *list = sums ? json_array() : NULL;
    for (size_t i = 0; list && i < rota_min(count, MOST_PROFILE_ROWS); i++)
        list =
            append(list, json_pack("{so sI sf sb}", "file", json_text(sums[i].source.file), "line",
                                   (json_int_t)sums[i].source.line, "seconds",
                                   sums[i].nanoseconds / 1e9, "is_estimate", sums[i].is_estimate));
    free(sums);
    return list;
}

static int by_name(const void *left, const void *right) {
    const rota_step *a = ((const rota_timed_step *)left)->step;
    const rota_step *b = ((const rota_timed_step *)right)->step;
    int order = strcmp(a->op, b->op);
    return order ? order : strcmp(a->name, b->name);
}

/* Those that have no line, such as C kernels. Variants repeat a step, so equal names are summed.
 * It writes over `steps`. */
static json_t *describe_other_steps(rota_timed_step *steps, size_t step_count) {
    size_t count = 0;
    for (size_t i = 0; i < step_count; i++)
        if (steps[i].runs > 0 && steps[i].step->source_count == 0)
            steps[count++] = steps[i];
    qsort(steps, count, sizeof *steps, by_name);
    size_t names = 0;
    for (size_t i = 0; i < count; i++)
        if (names > 0 && by_name(&steps[names - 1], &steps[i]) == 0)
            steps[names - 1].nanoseconds += steps[i].nanoseconds;
        else
            steps[names++] = steps[i];
    rota_sort_times(steps, names);
    json_t *list = json_array();
    for (size_t i = 0; list && i < rota_min(names, MOST_PROFILE_ROWS); i++)
        list = append(list, json_pack("{ss so sf}", "op", steps[i].step->op, "name",
                                      json_text(steps[i].step->name), "seconds",
                                      steps[i].nanoseconds / 1e9));
    return list;
}

static const char *note_for(const profile_job *self, bool has_times) {
    if (!has_times && self->is_placed)
        return "no call has been timed here yet: each machine times only what it runs itself, "
               "while somebody is looking";
    if (!has_times)
        return "no call has been timed yet: calls are timed only while somebody is looking, so "
               "make one now";
    return self->source.program->sources.count == 0
               ? "the program has no source lines, as one of C kernels "
                 "does not, so its time is by step"
               : "";
}

/* It takes over the lists. */
static json_t *describe_profile(uint64_t version, uint64_t tasks, double nanoseconds, json_t *lines,
                                json_t *steps, const char *note) {
    return json_pack("{sI sI sf so so ss}", "version", (json_int_t)version, "tasks",
                     (json_int_t)rota_min(tasks, INT64_MAX), "seconds", nanoseconds / 1e9, "lines",
                     lines, "steps", steps, "note", note);
}

static void sum_profile(work_item *item) {
    profile_job *self = ROTA_CONTAINER(item, profile_job, item);
    const rota_program *program = self->source.program;
    rota_step_time *times = calloc(program->step_count + 1, sizeof *times);
    uint64_t tasks = times ? rota_profile_read(self->source, times) : 0;
    size_t count;
    rota_timed_step *steps =
        times ? rota_list_times(program, times, 1, rota_measure_clock_cost(), &count) : NULL;
    if (steps) {
        double total = 0;
        for (size_t i = 0; i < count; i++)
            total += steps[i].nanoseconds;
        json_t *lines = describe_lines(steps, count);
        self->reply =
            describe_profile(self->version, tasks, total, lines, describe_other_steps(steps, count),
                             note_for(self, count > 0));
    }
    free(steps);
    free(times);
    rota_profile_close(self->source);
}

static void finish(work_item *item) {
    profile_job *self = ROTA_CONTAINER(item, profile_job, item);
    self->on_end(self->context, self->reply);
    free(self);
}

static const char *why_no_profile(const model *of) {
    if (!of->deployment)
        return "the program has not started";
    model_status now;
    get_model_status(of, &now);
    rota_backend_list backend = {0};
    if (rota_backends_parse(now.worker.backend, &backend, NULL) == ROTA_OK &&
        rota_is_device(backend.items->kind))
        return "the program runs on a device, whose steps are not timed: serve it on the back end "
               "\"process\" to see its lines";
    return NULL;
}

void get_profile(const model *of, profile_handler *on_end, void *context) {
    uint64_t version = version_in(of->record);
    const char *hindrance = why_no_profile(of);
    if (hindrance) {
        on_end(context, describe_profile(version, 0, 0, json_array(), json_array(), hindrance));
        return;
    }
    profile_job *self = malloc(sizeof *self);
    if (!self) {
        on_end(context, NULL);
        return;
    }
    const executor *running = of->deployment->executor;
    rota_deadline until = rota_after(PROFILE_SECONDS * (uint64_t)1000000000);
    *self = (profile_job){.on_end = on_end,
                          .context = context,
                          .source = rota_profile_open(of->deployment->resident, until),
                          .version = version,
                          .is_placed = running && running->is_placed};
    work_queue_post(of->service->work, &self->item,
                    self->source.program->step_count * sizeof(rota_timed_step), sum_profile,
                    finish);
}
