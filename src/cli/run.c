/* rota run */
#include "cli/caller.h"
#include "cli/caller_values.h"
#include "cli/inputs.h"
#include "cli/outputs.h"

#include <stdlib.h>
#include <string.h>

/* What became of each request of a stack. */
typedef struct outcomes {
    bool *has_ended, *has_failed;
    size_t failures;
    bool stops_at_failure;
} outcomes;

/* The state is saved last, so that a run whose outputs were lost can be repeated. */
static exit_code deliver(const caller *self, const options *given, const outcomes *each) {
    rota_error error;
    if (!given->output)
        print_outputs(&self->requests, each->has_failed);
    else if (write_outputs(given->output, &self->requests, &error))
        return report(EXIT_FAILED, &error);
    if (fflush(stdout) != 0 || ferror(stdout))
        return EXIT_FAILED; /* `main` reports it */
    if (each->failures > 0 && self->entry->writes_state && self->program->in_place &&
        own_value(given, "save-state")) {
        rota_error_set(&error, ROTA_FAILED, "the state is not saved, since it may be half changed");
        return report(EXIT_FAILED, &error);
    }
    return write_final_state(given, self->program, rota_instance_session(self->instance));
}

static void report_requests(outcomes *each, size_t first, size_t count, const char *message) {
    memset(each->has_failed + first, true, count);
    each->failures += count;
    rota_error error;
    if (count == 1)
        rota_error_set(&error, ROTA_FAILED, "request %zu: %s", first, message);
    else
        rota_error_set(&error, ROTA_FAILED, "requests %zu to %zu: %s", first, first + count - 1,
                       message);
    report(EXIT_FAILED, &error);
}

static bool report_failure(void *context, size_t index, rota_status status, const char *message) {
    (void)status;
    outcomes *each = context;
    report_requests(each, index, 1, message);
    return !each->stops_at_failure;
}

/* As a mapper would run them, but each alone. */
static rota_status map_checked(const caller *self, const rota_map *map, rota_error *error) {
    for (size_t i = 0; i < map->count; i++) {
        rota_status status = call_checked(self, i, map->deadline, error);
        if (status == ROTA_EXPIRED)
            return status;
        map->has_ended[i] = true;
        if (status && !map->on_failure(map->context, i, status, error->message))
            return ROTA_CANCELLED;
    }
    return ROTA_OK;
}

static exit_code map_and_deliver(const caller *self, const options *given, outcomes *each) {
    rota_map map = map_of(self, each->has_ended);
    map.context = each;
    map.on_failure = report_failure;
    rota_error error;
    rota_status status = own_value(given, "check-finite")
                             ? map_checked(self, &map, &error)
                             : rota_mapper_run(self->mapper, &map, &error);
    if (status == ROTA_CANCELLED)
        rota_error_set(&error, ROTA_CANCELLED, "not run, since the state lacks the one before");
    for (size_t first = 0, end = 0; first < map.count; first = ++end) {
        while (end < map.count && !each->has_ended[end])
            end++;
        if (end > first)
            report_requests(each, first, end - first, error.message);
    }
    return deliver(self, given, each) || each->failures ? EXIT_FAILED : EXIT_DONE;
}

static exit_code call_and_deliver(const caller *self, const options *given) {
    rota_error error;
    if (given->output && make_output_directory(given->output, &error))
        return report(EXIT_FAILED, &error);
    if (!self->requests.has_axis) {
        rota_status status = own_value(given, "check-finite")
                                 ? call_checked(self, 0, deadline_from_now(self), &error)
                                 : call_once(self, &error);
        return status ? report(EXIT_FAILED, &error) : deliver(self, given, &(outcomes){0});
    }
    size_t count = self->requests.count;
    bool *flags = calloc(2 * count + 1, sizeof *flags);
    if (!flags)
        return report(EXIT_FAILED, &(rota_error){ROTA_NO_MEMORY, "out of memory"});
    outcomes each = {flags, flags + count, .stops_at_failure = self->entry->writes_state};
    exit_code code = map_and_deliver(self, given, &each);
    free(flags);
    return code;
}

static exit_code run(const options *given) {
    return with_caller(given, ONE_OR_A_STACK, call_and_deliver);
}

static const own_option run_options[] = {
    PARAMS_OPTION,
    STATE_OPTION,
    {"save-state", "FILE", "write the final state, as .safetensors or .npz"},
    {"check-finite", NULL, "stop at the first step that makes a NaN or an infinity"},
    {0},
};

const command run_command = {
    .name = "run",
    .usage = "PROGRAM [INPUT...] [-o DIR]",
    .summary = "Run one request, or a stack of them",
    .details = "The outputs are printed as JSON, or with -o written as DIR/NAME.npy.\n"
               "If every input has an extra leading axis, it is a stack of requests. They are\n"
               "batched, and the outputs have that axis too.\n\n" INPUTS_HELP,
    .option_letters = "oetTm",
    .own_options = run_options,
    .takes_inputs = true,
    .run = run,
};
