/* A program whose every output says which state it came from, and the checks that this allows. */
#include "base/error.h"
#include "world.h"

typedef struct output {
    uint64_t node, value;
} output;

offer simulated_program(unsigned version) {
    const world_options *chosen = &world.options;
    return (offer){{(char)('A' + version)}, chosen->parts ? ROTA_PLACE_SPLIT : ROTA_PLACE_PIN,
                   (uint8_t)chosen->parts,  chosen->alone,
                   chosen->period_ns,       chosen->sessions};
}

unsigned version_of(const offer *program) {
    return (unsigned)(program->hash[0] - 'A');
}

/* Each has other sizes than the rest, so that one cannot pass for another. */
const rota_entry *simulated_entry(unsigned index) {
    static rota_entry entries[ENTRIES];
    bool writes = index == WRITES || (index == ITERATES && world.options.form == SESSIONS_MODULE);
    entries[index] = (rota_entry){.name = (const char *[]){"writes", "reads", "iterates"}[index],
                                  .index = index,
                                  .kind = index == ITERATES ? ROTA_KIND_ITERATIVE
                                          : writes          ? ROTA_KIND_STATEFUL
                                                            : ROTA_KIND_FUNCTION,
                                  .inputs.size = 8 + index,
                                  .outputs.size = sizeof(output) + index,
                                  .reads_state = true,
                                  .writes_state = writes};
    return &entries[index];
}

blob_sizes simulated_sizes(void) {
    const world_options *chosen = &world.options;
    bool has_sessions = chosen->form == SESSIONS_MODULE;
    for (unsigned index = 0; index < ENTRIES; index++)
        simulated_entry(index);
    return (blob_sizes){simulated_entry(0),
                        has_sessions ? NULL : simulated_entry(WRITES),
                        chosen->form == ONE_ENTRY ? 1 : ENTRIES,
                        has_sessions ? 0 : 8,
                        has_sessions ? 8 : 0,
                        .part = chosen->parts ? sizeof(output) : 0,
                        has_sessions,
                        chosen->parts};
}

uint64_t value_in(const blob *of) {
    uint64_t value = 0;
    if (of && of->size > 0)
        memcpy(&value, of->data, sizeof value);
    return value;
}

blob *blob_with(uint64_t value) {
    return copy_to_blob(&value, sizeof value);
}

static output render(uint64_t state, unsigned part) {
    return (output){state, rota_mix(world.history[state].digest + part)};
}

static blob *rendered(uint64_t state, unsigned part, size_t size) {
    output made[2] = {render(state, part)};
    return copy_to_blob(made, size);
}

blob *iterated(uint64_t state, uint64_t step) {
    return rendered(state, (unsigned)step, simulated_entry(ITERATES)->outputs.size);
}

static uint64_t advance(uint64_t state, uint64_t input) {
    history_node from = world.history[state];
    world.history = grown(world.history, world.history_count, sizeof *world.history);
    world.history[world.history_count] =
        (history_node){state, input, rota_mix(from.digest ^ (input + 1)), from.number + 1};
    return world.history_count++;
}

static uint64_t time_for(const node *self, unsigned part) {
    uint64_t time = self->part_ns - self->part_ns / 10 + below(self->part_ns / 5 + 1);
    return world.options.has_heavy_parts ? time + time * 3 * part / world.options.parts : time;
}

static uint64_t render_parts(node *self, engine_job *job) {
    for (unsigned part = 0; part < world.options.parts; part++) {
        if (!(job->parts >> part & 1))
            continue;
        job->done++;
        job->nanoseconds += time_for(self, part);
        if (world.options.has_failing_parts && render(self->engine_state, part).value % 97 == 0) {
            rota_error_set(&job->outcome, ROTA_FAILED, "an unlucky part");
            break;
        }
        job->rendered[part] = rendered(self->engine_state, part, sizeof(output));
    }
    return job->nanoseconds;
}

static void call_entry(job_input *call, uint64_t *state, bool has_outputs) {
    uint64_t input = value_in(call->data);
    ensure(call->data->size == call->entry->inputs.size);
    if (input & FAILING_INPUT) {
        fail_input(call, &(rota_error){ROTA_FAILED, "a failing input"});
        return;
    }
    if (call->entry->writes_state)
        *state = advance(*state, input);
    call->reply = has_outputs ? rendered(*state, 0, call->entry->outputs.size) : NULL;
}

static uint64_t call_at_once(const node *self, engine_job *job) {
    uint64_t steps = 1;
    world.largest_batch = rota_max(world.largest_batch, job->count);
    for (; job->done < job->count; job->done++) {
        job_input *call = &job->inputs[job->done];
        uint64_t state = call->session ? value_in(call->session) : self->engine_state;
        if (call->status != ROTA_OK)
            continue;
        ensure(call->session || !call->entry->writes_state);
        call_entry(call, &state, true);
        steps = call->entry->index == ITERATES ? ITERATIONS : steps;
        if (call->session) {
            release_blob(call->session);
            call->session = blob_with(state);
        }
    }
    return steps * (world.options.call_ns + 50000);
}

static uint64_t call_in_turn(node *self, engine_job *job) {
    uint64_t time = 50000;
    while (job->done < job->count && time < MILLISECONDS(2)) {
        call_entry(&job->inputs[job->done++], &self->engine_state, job->is_whole);
        time += world.options.call_ns;
        for (unsigned part = 0; job->is_whole && part < world.options.parts; part++)
            time += time_for(self, part);
    }
    job->next_state = job->gives_state ? blob_with(self->engine_state) : NULL;
    job->number = world.history[self->engine_state].number;
    return time + below(self->part_ns / 4);
}

uint64_t do_job(node *self, engine_job *job) {
    if (job->kind == KEEPS) {
        note_kept(world.options.form == SESSIONS_MODULE ? 0 : value_in(job->state));
        return below(self->sync_ns + 1);
    }
    if (job->state)
        self->engine_state = value_in(job->state);
    if (job->kind == RENDERS)
        return render_parts(self, job);
    return job->kind == CALLS_AT_ONCE ? call_at_once(self, job) : call_in_turn(self, job);
}

uint64_t check_frame(const frame *made) {
    ensure(made->count == (made->is_whole ? 1 : world.options.parts));
    uint64_t state = value_in(made->parts[0]);
    for (unsigned part = 0; part < made->count; part++) {
        output wanted = render(state, part);
        ensure(memcmp(made->parts[part]->data, &wanted, sizeof wanted) == 0);
    }
    return state;
}
