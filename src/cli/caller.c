#include "cli/caller.h"

#include "cli/inputs.h"
#include "program/program.h"

static exit_code choose_entry(caller *self, const char *name) {
    const rota_program *program = self->program;
    self->entry = !name && program->entry_count == 1
                      ? rota_program_entry(program, 0)
                      : rota_program_find_entry(program, name ? name : "main");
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
    size_t inputs = self->entry->inputs.count;
    self->output_ports = &self->program->main->outputs;
    ROTA_TRY(make_stacked(&self->requests, self->output_ports, &self->outputs, error));
    size_t ports = inputs + self->output_ports->count;
    self->addresses = (void **)rota_arena_alloc(&self->requests.arena, ports + 1, sizeof(void *));
    if (!self->addresses)
        return rota_fail_memory(error);
    for (size_t i = 0; i < ports; i++)
        self->addresses[i] = i < inputs ? self->inputs[i].data : self->outputs[i - inputs].data;
    return rota_mapper_create(self->program, self->pool, &self->mapper, error);
}

static exit_code prepare(caller *self, const options *given, input_rule rule) {
    rota_error error;
    if (rota_program_load(given->operands[0], &self->program, &error))
        return report(EXIT_BAD_PROGRAM, &error);

    if (choose_entry(self, given->entry) != EXIT_DONE)
        return EXIT_USAGE;
    bool is_iterative = self->entry->kind == ROTA_KIND_ITERATIVE;
    bool is_request = self->entry == self->program->main;
    if ((is_request ? rota_program_is_parallel(self->program) : self->entry->is_parallel) &&
        rota_pool_create(given->threads, &self->pool, &error))
        return report(EXIT_FAILED, &error);
    if (rota_instance_create(self->program, self->pool, &self->instance, &error))
        return report(EXIT_FAILED, &error);
    self->inputs = rota_instance_inputs(self->instance, self->entry);
    self->outputs = rota_instance_outputs(self->instance, self->entry);
    self->output_ports = &self->entry->outputs;
    size_t count = given->operand_count - 1;
    if ((count > 0 || rule != ONE_OR_NONE) &&
        read_inputs(self->entry, given->operands + 1, count, &self->inputs,
                    is_request && rule == ONE_OR_A_STACK ? &self->requests : NULL, &error))
        return report(EXIT_BAD_INPUT, &error);
    if ((self->requests.has_axis || (is_request && is_iterative)) && prepare_mapper(self, &error))
        return report(EXIT_FAILED, &error);
    return EXIT_DONE;
}

exit_code with_caller(const options *given, input_rule rule,
                      exit_code (*use)(const caller *self, const options *given)) {
    caller self = {.timeout = given->timeout, .requests.count = 1, .max_steps = given->max_steps};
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

static rota_deadline deadline_from_now(const caller *self) {
    return self->timeout > 0 ? rota_after((uint64_t)(self->timeout * 1e9)) : ROTA_NO_DEADLINE;
}

rota_map map_of(const caller *self, bool *has_ended) {
    return (rota_map){self->requests.count, self->addresses, has_ended, self->max_steps,
                      deadline_from_now(self)};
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
        self->instance, self->entry, self->inputs, self->entry->inputs.count, self->outputs,
        self->entry->outputs.count,
        self->timeout > 0 ? ROTA_CALL_OPTIONS(.deadline = deadline_from_now(self)) : NULL, error);
}
