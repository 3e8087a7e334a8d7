/* /metrics, in Prometheus's text format. */
#include "base/checked.h"
#include "server/routes.h"
#include "store/models.h"

#include <stdlib.h>
#include <string.h>

typedef struct subject {
    const model *model;
    model_status now;
} subject;

typedef struct page {
    buffer *text;
    const subject *subjects;
    size_t count;
    const char *family;
    const char *served_as; /* the model that the samples are of, or null */
} page;

static void begin_family(page *self, const char *name, const char *type, const char *help) {
    self->family = name;
    buffer_printf(self->text, "# HELP rota_%s %s\n# TYPE rota_%s %s\n", name, help, name, type);
}

static void add_label(const page *self, const char *before, const char *key, const char *value) {
    buffer_printf(self->text, "%s%s=\"", before, key);
    while (*value) {
        size_t plain = strcspn(value, "\\\"\n");
        buffer_add(self->text, value, plain);
        if (*(value += plain)) {
            buffer_printf(self->text, "\\%c", *value == '\n' ? 'n' : *value);
            value++;
        }
    }
    buffer_add_text(self->text, "\"");
}

static void add_named_sample(const page *self, const char *program, const char *suffix,
                             const char *key, const char *label, double value) {
    buffer_printf(self->text, "rota_%s%s", self->family, suffix);
    add_label(self, "{", "program", program);
    if (self->served_as && strcmp(self->served_as, program) != 0)
        add_label(self, ",", "model", self->served_as);
    if (key)
        add_label(self, ",", key, label);
    buffer_printf(self->text, "} %.15g\n", value);
}

static void add_sample(const page *self, const subject *of, const char *suffix, const char *key,
                       const char *label, double value) {
    add_named_sample(self, of->model->name, suffix, key, label, value);
}

/* A family of one sample, with no labels. */
static void add_single(page *self, const char *name, const char *type, const char *help,
                       double value) {
    begin_family(self, name, type, help);
    buffer_printf(self->text, "rota_%s %.15g\n", name, value);
}

#define EACH(of)                                                                                   \
    for (const subject *(of) = self->subjects; (of) < self->subjects + self->count; (of)++)
#define FAMILY(name, type, help, value)                                                            \
    begin_family(self, name, type, help);                                                          \
    EACH(of)                                                                                       \
    add_sample(self, of, "", NULL, NULL, (double)(value))

static void add_outcomes(const page *self, const subject *of, const counters *counted) {
    add_sample(self, of, "", "outcome", "succeeded", (double)counted->succeeded);
    add_sample(self, of, "", "outcome", "failed", (double)counted->failed);
    add_sample(self, of, "", "outcome", "rejected", (double)counted->rejected);
    add_sample(self, of, "", "outcome", "cancelled", (double)counted->cancelled);
}

static void add_histogram(const page *self, const subject *of, const histogram *counted) {
    uint64_t total = 0;
    for (size_t i = 0; i <= LATENCY_BUCKETS; i++) {
        char bound[16] = "+Inf";
        if (i < LATENCY_BUCKETS)
            snprintf(bound, sizeof bound, "%g", latency_bounds[i]);
        add_sample(self, of, "_bucket", "le", bound, (double)(total += counted->buckets[i]));
    }
    add_sample(self, of, "_sum", NULL, NULL, (double)counted->sum_ns / 1e9);
    add_sample(self, of, "_count", NULL, NULL, (double)total);
}

static void add_latencies(const page *self, const subject *of, const counters *counted) {
    add_histogram(self, of, &counted->latency);
}

static void add_queue_times(const page *self, const subject *of, const counters *counted) {
    add_histogram(self, of, &counted->queue);
}

static void add_compute_times(const page *self, const subject *of, const counters *counted) {
    add_histogram(self, of, &counted->compute);
}

static void add_by_model(page *self, void (*add)(const page *, const subject *, const counters *)) {
    EACH(of) {
        for (size_t i = 0; i < count_models(of->model->record); i++) {
            self->served_as = model_at(of->model->record, of->model->name, i);
            counters counted = get_counters(of->model, self->served_as);
            add(self, of, &counted);
        }
    }
    self->served_as = NULL;
}

static void add_requests(page *self) {
    begin_family(self, "requests_total", "counter", "Requests for inference, by how they ended.");
    add_by_model(self, add_outcomes);
    begin_family(self, "request_duration_seconds", "histogram",
                 "From a whole request to its reply, for those that succeeded.");
    add_by_model(self, add_latencies);
    begin_family(self, "request_queue_seconds", "histogram",
                 "The part of that until the request's first step began, less its decoding.");
    add_by_model(self, add_queue_times);
    begin_family(self, "request_compute_seconds", "histogram",
                 "The part of that in the request's steps.");
    add_by_model(self, add_compute_times);
}

static void add_failures(page *self, const failure_list *refusals) {
    begin_family(self, "failures_total", "counter", "Requests and runs that failed, by cause.");
    EACH(of) {
        for (failure_cause each = 0; each < CAUSE_COUNT; each++)
            add_sample(self, of, "", "cause", cause_name(each),
                       (double)of->model->failures.counts[each]);
    }
    begin_family(self, "refusals_total", "counter", "Requests that reached no program, by cause.");
    for (failure_cause each = 0; each < CAUSE_COUNT; each++)
        buffer_printf(self->text, "rota_refusals_total{cause=\"%s\"} %.15g\n", cause_name(each),
                      (double)refusals->counts[each]);
}

static void add_programs(page *self) {
    FAMILY("program_ready", "gauge", "1 if a request would be taken now.", of->now.is_ready);
    FAMILY("program_storage_ok", "gauge", "0 while its state cannot be stored.",
           of->now.is_storage_ok);
    FAMILY("program_version", "gauge", "The version that is loaded.",
           (json_int_t)version_in(of->model->record));
    FAMILY("queued_rows", "gauge", "Rows that wait for a place in a batch.",
           of->now.executor.queued);
    FAMILY("active_rows", "gauge", "Rows in the batch.", of->now.executor.active);
    FAMILY("steps_total", "counter", "Steps of batches.", of->now.executor.steps);
    FAMILY("stepped_rows_total", "counter", "Rows in those steps.", of->now.executor.stepped_rows);
    FAMILY("runs_total", "counter", "Runs that this version has made by itself.",
           of->now.executor.runs);
    FAMILY("overruns_total", "counter", "Periods of this version that got no run.",
           of->now.executor.overruns);
    FAMILY("worker_crashes_total", "counter", "Workers that died or were killed.",
           of->model->crash_count);
    FAMILY("worker_cpu_seconds_total", "counter", "CPU time of the present worker.",
           (double)of->now.worker.cpu_ns / 1e9);
    FAMILY("worker_resident_memory_bytes", "gauge", "Resident memory of the present worker.",
           of->now.worker.resident_bytes);
    begin_family(self, "program_counts_total", "counter",
                 "The counters that a program's kernels raise.");
    EACH(of) {
        const rota_program *program = of->model->deployment ? of->model->deployment->program : NULL;
        for (size_t i = 0; program && i < program->counter_count; i++)
            add_sample(self, of, "", "name", program->counter_names[i],
                       (double)of->now.worker.counters[i]);
    }
}

static bool has_sessions(const subject *of) {
    return of->model->deployment && of->model->deployment->program->has_sessions;
}

#define SESSION_FAMILY(name, type, help, value)                                                    \
    begin_family(self, name, type, help);                                                          \
    EACH(of) {                                                                                     \
        if (has_sessions(of))                                                                      \
            add_sample(self, of, "", NULL, NULL, (double)(value));                                 \
    }

static void add_sessions(page *self) {
    SESSION_FAMILY("sessions", "gauge", "Sessions that are live.", of->now.executor.sessions)
    SESSION_FAMILY("session_limit", "gauge", "The most sessions that it may have.",
                   most_sessions(&of->model->deployment->session_limits,
                                 of->model->deployment->program->state.size))
    SESSION_FAMILY("expired_sessions_total", "counter", "Sessions that were idle for too long.",
                   of->now.executor.expired_sessions)
}

/* A truth counts as 1 or 0. */
static double number_at(json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_true(value) ? 1 : json_number_value(value);
}

static void add_membership(page *self, json_t *described) {
    json_t *own = json_object_get(described, "machine");
    double members = 0, peers = 0;
    size_t index;
    json_t *each;
    json_array_foreach(json_object_get(described, "machines"), index, each) {
        members += number_at(each, "member");
        if (!json_equal(json_object_get(each, "number"), own))
            peers += number_at(each, "reachable");
    }
    add_single(self, "fleet_etcd_connected", "gauge", "1 if this machine is in touch with etcd.",
               number_at(json_object_get(described, "etcd"), "connected"));
    add_single(self, "fleet_members", "gauge", "Members, as etcd last gave them.", members);
    add_single(self, "fleet_reachable_peers", "gauge", "Other machines that this one hears.",
               peers);
    add_single(self, "fleet_is_leader", "gauge", "1 if this machine is the leader.",
               json_is_integer(own) && json_equal(json_object_get(described, "leader"), own));
    add_single(self, "fleet_sent_bytes_total", "counter", "Bytes sent to peers.",
               number_at(described, "sent_bytes"));
    add_single(self, "fleet_received_bytes_total", "counter", "Bytes received from peers.",
               number_at(described, "received_bytes"));
}

static const struct placement_family {
    const char *name, *type, *help;
    const char *key;
    bool is_of_frame; /* the key is the latest frame's, so there is no sample before the first */
} placement_families[] = {
    {"placement_epoch", "gauge", "It rises with each change of placement.", "epoch"},
    {"placement_role", "gauge", "1 for the role that this machine has.", "role"},
    {"placement_provisional", "gauge", "1 if answers here are provisional.", "provisional"},
    {"placement_frames_shown_total", "counter", "Frames that this machine has shown.", "shown"},
    {"placement_frame_wait_seconds", "gauge", "How long the latest frame waited for its parts.",
     "wait_seconds", true},
};

static void add_placements(page *self, const struct placement_family *family, json_t *placements) {
    begin_family(self, family->name, family->type, family->help);
    size_t index;
    json_t *each;
    json_array_foreach(placements, index, each) {
        const char *program = json_string_value(json_object_get(each, "name"));
        json_t *source = family->is_of_frame ? json_object_get(each, "frame") : each;
        const char *label = json_string_value(json_object_get(source, family->key));
        if (program && json_is_object(source))
            add_named_sample(self, program, "", label ? family->key : NULL, label,
                             label ? 1 : number_at(source, family->key));
    }
}

static void add_fleet(page *self, fleet *joined) {
    json_t *described = fleet_describe(joined, NULL);
    if (!described)
        return;
    add_membership(self, described);
    for (size_t i = 0; i < ROTA_COUNT(placement_families); i++)
        add_placements(self, &placement_families[i], json_object_get(described, "placements"));
    json_decref(described);
}

void handle_metrics(const routed *asked) {
    const service *host = asked->router->service;
    subject *subjects = calloc(MAX_PROGRAMS + 1, sizeof *subjects);
    if (!subjects) {
        http_reply_error(asked->http, 500, "out of memory");
        return;
    }
    page self = {http_output(asked->http), subjects};
    model *each;
    TAILQ_FOREACH(each, &host->models, link) {
        if (self.count < MAX_PROGRAMS && is_loaded(each)) {
            subjects[self.count].model = each;
            get_model_status(each, &subjects[self.count++].now);
        }
    }
    add_requests(&self);
    add_failures(&self, &host->refusals);
    add_programs(&self);
    add_sessions(&self);
    free(subjects);
    net_stats net = asked->router->http->transport.net->stats;
    add_single(&self, "connections", "gauge", "Open connections.", (double)net.connections);
    add_single(&self, "refused_connections_total", "counter", "Connections past the limit.",
               (double)net.refused_connections);
    if (host->fleet)
        add_fleet(&self, host->fleet);
    http_reply(asked->http, 200, "text/plain; version=0.0.4; charset=utf-8");
}
