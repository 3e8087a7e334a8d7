/* What `rota ps`, `rota top` and the dashboard show. */
#include "base/checked.h"
#include "formats/contents.h"
#include "inference/datatype.h"
#include "server/routes.h"
#include "service/statistics.h"
#include "store/models.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void set_count(json_t *object, const char *key, uint64_t count) {
    json_object_set_new(object, key, json_integer((json_int_t)rota_min(count, INT64_MAX)));
}

static void set_seconds(json_t *object, const char *key, uint64_t nanoseconds) {
    json_object_set_new(object, key, json_real((double)nanoseconds / 1e9));
}

static json_t *recent_crashes(model *of) {
    json_t *list = json_array();
    pthread_mutex_lock(&of->lock);
    for (uint64_t i = 0; i < rota_min(of->crash_count, KEPT_CRASHES); i++) {
        const crash *each = &of->crashes[(of->crash_count - 1 - i) % KEPT_CRASHES];
        json_array_append_new(list, json_pack("{sf so}", "time", each->time, "cause",
                                              json_text(each->cause.message)));
    }
    pthread_mutex_unlock(&of->lock);
    return list;
}

static json_t *describe_worker(const rota_resident_status *status) {
    json_t *sandbox = json_array();
    static const char *const walls[] = {"seccomp", "landlock", "wide"};
    for (size_t i = 0; i < ROTA_COUNT(walls); i++)
        if (status->sandbox >> i & 1)
            json_array_append_new(sandbox, json_string(walls[i]));
    const rota_limits *held = &status->limits;
    return json_pack("{so s{sI sf si sb si}}", "sandbox", sandbox, "limits", "memory_bytes",
                     (json_int_t)held->memory_bytes, "cpu_share", held->cpu_share, "nice",
                     held->nice, "idle", held->is_idle, "cpus",
                     CPU_COUNT_S(sizeof held->cpus, (const cpu_set_t *)&held->cpus));
}

static json_t *describe_batch_sizes(const rota_entry *entry) {
    json_t *sizes = json_array();
    for (size_t i = 0; entry && entry->is_batched && i < entry->batch_count; i++)
        json_array_append_new(sizes, json_integer((json_int_t)entry->batch[i]));
    return sizes;
}

/* One row at the bounds, with the text of each axis that varies. */
static json_t *describe_axes(const rota_buffers *ports) {
    json_t *list = json_array();
    for (const rota_buffer *each = ports->items; each < ports->items + ports->count; each++) {
        wire_type wire = to_wire(each->port.type, NO_ROWS);
        json_t *axes = each->axes ? json_array() : NULL;
        for (size_t axis = 0; axes && axis < wire.rank; axis++)
            json_array_append_new(axes, json_pack("s?", rota_port_axis(&each->port, axis)));
        json_array_append_new(list, json_pack("{ss ss so so*}", "name", each->port.name, "datatype",
                                              wire.name, "shape", wire_shape(&wire), "axes", axes));
    }
    return list;
}

static json_t *describe_entry(const char *name, const rota_entry *entry) {
    json_t *bounds = json_object();
    for (size_t i = 0; i < entry->size_count; i++)
        json_object_set_new(bounds, entry->size_names[i], json_integer(entry->bounds.of[i]));
    return json_pack("{ss so ss sb sb so so so so}", "name", entry->name, "model",
                     model_of_entry(name, entry), "kind", rota_kind_name(entry->kind),
                     "reads_state", entry->reads_state, "writes_state", entry->writes_state,
                     "batch_sizes", describe_batch_sizes(entry), "sizes", bounds, "inputs",
                     describe_axes(&entry->inputs), "outputs", describe_axes(&entry->outputs));
}

static void add_entries(json_t *json, const char *name, const rota_program *program) {
    const rota_entry *main_entry = program->main;
    json_t *entries = json_array();
    for (size_t i = 0; i < program->entry_count; i++)
        if (!program->entries[i].is_stage)
            json_array_append_new(entries, describe_entry(name, &program->entries[i]));
    json_object_update_new(
        json,
        json_pack("{so so so so}", "inputs",
                  main_entry ? describe_ports(main_entry, &main_entry->inputs, 0) : json_array(),
                  "outputs",
                  main_entry ? describe_ports(main_entry, &main_entry->outputs, 0) : json_array(),
                  "batch_sizes", describe_batch_sizes(main_entry), "entries", entries));
}

static json_t *describe_sessions(const deployment *serving, const executor_status *now) {
    size_t size = serving->program->state.size;
    json_t *json = json_object();
    set_count(json, "count", now->sessions);
    set_count(json, "bytes", now->sessions * size);
    set_count(json, "limit", most_sessions(&serving->session_limits, size));
    set_count(json, "expired", now->expired_sessions);
    set_seconds(json, "idle_seconds", serving->session_limits.idle_ns);
    return json;
}

static void add_deployment(json_t *json, const deployment *serving, const model_status *now) {
    const rota_resident_status *status = &now->worker;
    const rota_program *program = serving->program;
    json_t *counts = json_object();
    for (size_t i = 0; i < program->counter_count; i++)
        set_count(counts, program->counter_names[i], status->counters[i]);
    json_object_update_new(
        json, json_pack("{ss ss so so sb ss ss? sb so*}", "kind", rota_kind_name(program->kind),
                        "backend", status->backend, "backend_reason",
                        json_text(status->backend_reason), "counters", counts, "runs_by_itself",
                        now->executor.has_runs, "place", rota_place_name(program->place), "role",
                        now->executor.role, "durable", serving->is_durable, "sessions",
                        program->has_sessions ? describe_sessions(serving, &now->executor) : NULL));
    set_count(json, "params", program->params.count);
    add_entries(json, serving->model->name, program);
    json_object_update_new(json, describe_worker(status));
}

static json_t *describe_models(const model *of) {
    json_t *list = json_array();
    for (size_t i = 0; i < count_models(of->record); i++)
        json_array_append_new(list, json_string(model_at(of->record, of->name, i)));
    return list;
}

static json_t *describe_buckets(const histogram *of) {
    json_t *buckets = json_array();
    for (size_t i = 0; i <= LATENCY_BUCKETS; i++)
        json_array_append_new(buckets, json_integer((json_int_t)of->buckets[i]));
    return buckets;
}

static json_t *describe_requests(const counters *counted) {
    json_t *json = json_pack("{so so so}", "latency_buckets", describe_buckets(&counted->latency),
                             "queue_buckets", describe_buckets(&counted->queue), "compute_buckets",
                             describe_buckets(&counted->compute));
    set_count(json, "succeeded", counted->succeeded);
    set_count(json, "failed", counted->failed);
    set_count(json, "rejected", counted->rejected);
    set_count(json, "cancelled", counted->cancelled);
    set_count(json, "rows", counted->rows);
    set_seconds(json, "seconds", counted->latency.sum_ns);
    set_seconds(json, "queue_seconds", counted->queue.sum_ns);
    set_seconds(json, "compute_seconds", counted->compute.sum_ns);
    set_seconds(json, "decode_seconds", counted->decode_ns);
    set_seconds(json, "encode_seconds", counted->encode_ns);
    return json;
}

static json_t *describe(model *of, size_t most_failures, bool is_for_owner) {
    model_status now;
    get_model_status(of, &now);
    const rota_resident_status *status = &now.worker;
    counters counted = get_counters(of, NULL);
    json_t *json =
        json_pack("{ss ss so sb sI ss sb so? so so so}", "name", of->name, "state", now.state,
                  "reason", json_text(now.reason.message), "ready", now.is_ready, "version",
                  (json_int_t)version_in(of->record), "sha256", record_text(of->record, "file"),
                  "can_roll_back", json_object_get(of->record, "previous") != NULL, "settings",
                  of->record ? json_incref(json_object_get(of->record, "settings")) : json_object(),
                  "pid", status->pid ? json_integer(status->pid) : json_null(), "requests",
                  describe_requests(&counted), "recent_crashes", recent_crashes(of));
    json_object_set_new(json, "models", describe_models(of));
    json_object_set_new(
        json, "failures",
        describe_failures(&of->failures, most_failures, is_for_owner ? ALL_MESSAGES : OWN_WORDS));
    json_object_set_new(json, "storage_ok", json_boolean(now.is_storage_ok));
    set_seconds(json, "cpu_seconds", status->cpu_ns);
    set_count(json, "memory_bytes", status->resident_bytes);
    set_count(json, "queued", now.executor.queued);
    set_count(json, "active", now.executor.active);
    set_count(json, "steps", now.executor.steps);
    set_count(json, "stepped_rows", now.executor.stepped_rows);
    set_count(json, "crashes", of->crash_count);
    set_count(json, "restores", status->restores);
    set_count(json, "runs", now.executor.runs);
    set_count(json, "overruns", now.executor.overruns);
    if (of->deployment)
        add_deployment(json, of->deployment, &now);
    return json;
}

json_t *describe_program(model *of) {
    return describe(of, KEPT_FAILURES, true);
}

static bool is_from_owner(const routed *asked) {
    credentials given = {.authorization = http_header(asked->http, "Authorization"),
                         .is_local = http_is_local(asked->http)};
    return guard_judge(&asked->router->guard, given, FOR_THE_OWNER, &(rota_error){0}) == ADMITTED;
}

void handle_program(const routed *asked) {
    http_add_header(asked->http, "Cache-Control", "no-store");
    http_reply_json(asked->http, 200, describe(asked->model, KEPT_FAILURES, is_from_owner(asked)));
}

void handle_programs(const routed *asked) {
    service *self = asked->router->service;
    bool is_for_owner = is_from_owner(asked);
    json_t *programs = json_array();
    json_t *bounds = json_array();
    model *each;
    TAILQ_FOREACH(each, &self->models, link) {
        if (is_loaded(each))
            json_array_append_new(programs, describe(each, 1, is_for_owner));
    }
    for (size_t i = 0; i < LATENCY_BUCKETS; i++)
        json_array_append_new(bounds, json_real(latency_bounds[i]));
    json_t *own = json_pack("{ss ss si so sb sb}", "version", ROTA_VERSION, "address", self->url,
                            "pid", getpid(), "latency_bounds", bounds, "in_fleet",
                            self->fleet != NULL, "wasm_only", self->options->is_wasm_only);
    json_object_set_new(own, "owner", json_boolean(is_for_owner));
    json_object_set_new(own, "failures",
                        describe_failures(&self->refusals, KEPT_FAILURES,
                                          is_for_owner ? ALL_MESSAGES : NO_MESSAGES));
    set_seconds(own, "uptime_seconds", rota_now() - asked->router->started);
    set_count(own, "connections", asked->router->http->transport.net->stats.connections);
    http_add_header(asked->http, "Cache-Control", "no-store");
    http_reply_json(asked->http, 200, json_pack("{so so}", "server", own, "programs", programs));
}

void handle_model_stats(const routed *asked) {
    http_reply_json(asked->http, 200,
                    describe_statistics(asked->router->service, asked->model, asked->name));
}

void handle_all_stats(const routed *asked) {
    http_reply_json(asked->http, 200, describe_statistics(asked->router->service, NULL, NULL));
}

/* In the Trace Event format, which Perfetto opens. Its times are in microseconds. */
void handle_trace(const routed *asked) {
    const deployment *serving = asked->model->deployment;
    static rota_trace_record records[ROTA_TRACE_LENGTH];
    size_t count = serving ? rota_resident_trace(serving->resident, records, ROTA_TRACE_LENGTH) : 0;
    json_t *events = json_pack("[{ss ss si s{ss}}]", "ph", "M", "name", "process_name", "pid", 1,
                               "args", "name", asked->name);
    for (const rota_trace_record *each = records; each < records + count; each++) {
        const rota_entry *entry = each->entry < serving->program->entry_count
                                      ? &serving->program->entries[each->entry]
                                      : NULL;
        json_array_append_new(
            events, json_pack("{ss ss si si sf sf s{sI ss}}", "ph", "X", "name",
                              entry ? entry->name : "batch", "pid", 1, "tid", (int)each->node + 1,
                              "ts", (double)(int64_t)(each->began - asked->router->started) / 1e3,
                              "dur", (double)(each->ended - each->began) / 1e3, "args", "ticket",
                              (json_int_t)each->ticket, "status", rota_status_name(each->status)));
    }
    http_reply_json(asked->http, 200,
                    json_pack("{so ss}", "traceEvents", events, "displayTimeUnit", "ns"));
}
