#include "cli/caller.h"

#include "cli/caller_values.h"
#include "cli/inputs.h"
#include "program/instance.h"

#include <stdlib.h>

static exit_code choose_entry(caller *self, const char *name) {
    const rota_program *program = self->program;
    self->entry = name ? rota_program_find_entry(program, name) : program->main;
    if (self->entry)
        return EXIT_DONE;
    rota_error error;
    rota_error_set(&error, ROTA_INVALID, "no entry is named \"%s\": give --entry one of",
                   name ? name : "main");
    for (size_t i = 0; i < program->listed_count; i++)
        rota_error_set(&error, ROTA_INVALID, "%s%s %s", error.message, i ? "," : "",
                       rota_entry_name(rota_program_entry(program, i)));
    return report(EXIT_USAGE, &error);
}

static rota_status prepare_mapper(caller *self, rota_error *error) {
    stack *requests = &self->requests;
    size_t inputs = self->entry->inputs.count;
    size_t ports = inputs + self->entry->outputs.count;
    size_t count = (requests->is_ragged ? requests->count : 1) * ports;
    self->addresses = (void **)rota_arena_alloc(&requests->arena, count + 1, sizeof(void *));
    if (!self->addresses)
        return rota_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        size_t port = i % ports;
        self->addresses[i] =
            port < inputs
                ? request_tensor(requests, &requests->inputs, port, i / ports).data
                : request_tensor(requests, &requests->outputs, port - inputs, i / ports).data;
    }
    return rota_mapper_create(self->program, self->pool, &self->mapper, error);
}

static rota_status prepare_instance(caller *self, unsigned threads, rota_error *error) {
    const rota_entry *entry = self->entry;
    if (entry->is_parallel)
        ROTA_TRY(rota_pool_create(threads, &self->pool, error));
    ROTA_TRY(rota_instance_create(self->program, self->pool, &self->instance, error));
    return begin_stack(&self->requests, entry, rota_instance_inputs(self->instance, entry),
                       rota_instance_outputs(self->instance, entry), error);
}

static exit_code prepare_inputs(caller *self, const options *given, input_rule rule) {
    rota_error error;
    size_t count = given->operand_count - 1;
    if (count > 0 && own_value(given, "size"))
        return misuse(given->command, "give inputs or --size, not both");
    rota_sizes sizes;
    TRY_EXIT(read_sizes(given, self->entry, &sizes));
    bool may_be_stack = rule == ONE_OR_A_STACK && !self->entry->is_stage;
    rota_status status =
        count == 0 && rule == ONE_OR_NONE
            ? make_inputs_at(&self->requests, &sizes, &error)
            : read_inputs(&self->requests, may_be_stack, given->operands + 1, count, &error);
    return status || find_stack_sizes(&self->requests, &error) ? report(EXIT_BAD_INPUT, &error)
                                                               : EXIT_DONE;
}

static exit_code prepare(caller *self, const options *given, input_rule rule) {
    rota_error error;
    if (rota_program_load(given->operands[0], &self->program, &error))
        return report(EXIT_BAD_PROGRAM, &error);
    TRY_EXIT(apply_params(given, &self->program));
    TRY_EXIT(choose_entry(self, given->entry));
    if (prepare_instance(self, given->threads, &error))
        return report(EXIT_FAILED, &error);
    TRY_EXIT(apply_state(given, self->program, rota_instance_session(self->instance)));
    TRY_EXIT(prepare_inputs(self, given, rule));
    bool needs_mapper = self->requests.has_axis || self->entry->kind == ROTA_KIND_ITERATIVE;
    if (make_outputs(&self->requests, &error) || (needs_mapper && prepare_mapper(self, &error)))
        return report(EXIT_FAILED, &error);
    return EXIT_DONE;
}

exit_code with_caller(const options *given, input_rule rule,
                      exit_code (*use)(const caller *self, const options *given)) {
    caller self = {.timeout = given->timeout, .max_steps = given->max_steps};
    exit_code code = prepare(&self, given, rule);
    if (code == EXIT_DONE)
        code = use(&self, given);
    rota_mapper_destroy(self.mapper);
    rota_arena_free(&self.requests.arena);
    rota_instance_destroy(self.instance);
    rota_pool_destroy(self.pool);
    rota_program_release(self.program);
    return code;
}

rota_deadline deadline_from_now(const caller *self) {
    return self->timeout > 0 ? rota_after((uint64_t)(self->timeout * 1e9)) : ROTA_NO_DEADLINE;
}

rota_map map_of(const caller *self, bool *has_ended) {
    const stack *requests = &self->requests;
    return (rota_map){
        .count = requests->count,
        .has_ended = has_ended,
        .max_steps = self->max_steps,
        .deadline = deadline_from_now(self),
        .entry = self->entry,
        .session = rota_keeps_state(self->program) ? rota_instance_session(self->instance) : NULL,
        .stacks = requests->is_ragged ? NULL : self->addresses,
        .sizes = *requests->sizes,
        .places = requests->is_ragged ? self->addresses : NULL,
        .each_sizes = requests->is_ragged ? requests->sizes : NULL,
    };
}

static bool keep_failure(void *context, size_t index, rota_status status, const char *message) {
    (void)index;
    rota_error_set(context, status, "%s", message);
    return true;
}

static rota_status map_one(const caller *self, rota_error *error) {
    bool has_ended = false;
    rota_map map = map_of(self, &has_ended);
    map.context = error;
    map.on_failure = keep_failure;
    error->status = ROTA_OK;
    ROTA_TRY(rota_mapper_run(self->mapper, &map, error));
    return error->status;
}

rota_status call_once(const caller *self, rota_error *error) {
    if (self->mapper)
        return map_one(self, error);
    return rota_call(
        self->instance, self->entry, self->requests.inputs.whole, self->entry->inputs.count,
        self->requests.outputs.whole, self->entry->outputs.count,
        self->timeout > 0 ? ROTA_CALL_OPTIONS(.deadline = deadline_from_now(self)) : NULL, error);
}

rota_status call_checked(const caller *self, size_t request, rota_deadline deadline,
                         rota_error *error) {
    const stack *requests = &self->requests;
    size_t inputs = self->entry->inputs.count;
    size_t outputs = self->entry->outputs.count;
    rota_tensor *tensors = calloc(inputs + outputs + 1, sizeof *tensors);
    if (!tensors)
        return rota_fail_memory(error);
    for (size_t i = 0; i < inputs; i++)
        tensors[i] = request_tensor(requests, &requests->inputs, i, request);
    for (size_t i = 0; i < outputs; i++)
        tensors[inputs + i] = request_tensor(requests, &requests->outputs, i, request);
    rota_call_extras extras = {.deadline = deadline,
                               .sizes = &requests->sizes[requests->is_ragged ? request : 0],
                               .checks_finite = true,
                               .max_steps = self->max_steps};
    rota_status status =
        rota_call_unchecked(self->instance, self->entry, tensors, tensors + inputs, &extras, error);
    for (size_t i = 0; status && status != ROTA_LIMIT && i < outputs; i++)
        memset(tensors[inputs + i].data, 0, rota_type_size(tensors[inputs + i].type));
    free(tensors);
    return status;
}
