/* Usage: drive_rows PROGRAM COUNT < inputs > outputs
 *
 * Takes COUNT requests through a roster, as many at once as fit. The input is each
 * request's inputs in turn, as raw bytes, and the output is likewise their last outputs. The Python
 * tests run this on exported programs. */
#include "base/error.h"
#include "batch/roster.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_PORTS = 32
};

typedef struct request {
    rota_member_order order;
    void *ports[MOST_PORTS];
} request;

typedef struct driver {
    rota_program *program;
    rota_roster *roster;
    size_t count;
    char *inputs, *outputs;
    request *requests;
    rota_member *members;
} driver;

/* Returns the bytes of all of one request's ports. */
static size_t place(const rota_buffers *ports, char *memory, void **addresses) {
    size_t size = 0;
    for (size_t i = 0; i < ports->count; size += ports->items[i++].size)
        if (memory)
            addresses[i] = memory + size;
    return size;
}

static rota_member begin(const driver *self, size_t index) {
    const rota_entry *entry = self->program->main;
    request *its = &self->requests[index];
    void **outputs = its->ports + entry->inputs.count;
    place(&entry->inputs, self->inputs + index * place(&entry->inputs, NULL, NULL), its->ports);
    place(&entry->outputs, self->outputs + index * place(&entry->outputs, NULL, NULL), outputs);
    its->order.arguments = (rota_arguments){entry, (const void **)its->ports, outputs};
    return (rota_member){&its->order, index + 1};
}

static rota_status serve(const driver *self, rota_error *error) {
    for (size_t next = 0, live = 0; next < self->count || live > 0;) {
        while (next < self->count && live < self->program->main->most_rows)
            self->members[live++] = begin(self, next++);
        rota_roster_step(self->roster, self->members, live, NULL);
        const rota_member *end = self->members + live;
        live = 0;
        for (const rota_member *member = self->members; member < end; member++) {
            if (member->verdict == ROTA_ERROR)
                return rota_fail(error, member->status, "%s", member->message);
            ((rota_member_order *)member->data)->steps++;
            if (member->verdict == ROTA_CONTINUE)
                self->members[live++] = *member;
        }
    }
    return ROTA_OK;
}

static rota_status drive(driver *self, const char *path, rota_pool *pool, rota_error *error) {
    ROTA_TRY(rota_program_load(path, &self->program, error));
    const rota_entry *entry = self->program->main;
    rota_instance *stepped;
    ROTA_TRY(rota_instance_create(self->program, pool, &stepped, error));
    ROTA_TRY(rota_roster_create(stepped, entry->most_rows, &self->roster, error));
    if (entry->inputs.count + entry->outputs.count > MOST_PORTS)
        return rota_fail(error, ROTA_LIMIT, "more than %d ports", MOST_PORTS);
    size_t input_size = place(&entry->inputs, NULL, NULL);
    size_t output_size = place(&entry->outputs, NULL, NULL);
    self->inputs = calloc(self->count + 1, input_size + 1);
    self->outputs = calloc(self->count + 1, output_size + 1);
    self->requests = calloc(self->count + 1, sizeof *self->requests);
    self->members = calloc(entry->most_rows, sizeof *self->members);
    if (!self->inputs || !self->outputs || !self->requests || !self->members)
        return rota_fail_memory(error);
    if (fread(self->inputs, input_size, self->count, stdin) != self->count)
        return rota_fail(error, ROTA_INVALID, "the input is too short");
    ROTA_TRY(serve(self, error));
    fwrite(self->outputs, output_size, self->count, stdout);
    return ROTA_OK;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    rota_error error;
    rota_pool *pool = NULL;
    driver self = {.count = strtoul(argv[2], NULL, 10)};
    bool has_failed = rota_pool_create(0, &pool, &error) || drive(&self, argv[1], pool, &error);
    if (has_failed)
        fprintf(stderr, "%s\n", error.message);
    free(self.inputs);
    free(self.outputs);
    free(self.requests);
    free(self.members);
    rota_roster_destroy(self.roster);
    rota_program_release(self.program);
    rota_pool_destroy(pool);
    return has_failed;
}
