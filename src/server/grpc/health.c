/* grpc.health.v1, which Kubernetes and load balancers ask. Anyone may, so it names no program. */
#include "server/grpc/messages.h"
#include "server/grpc/methods.h"

#include <stdlib.h>

enum {
    WATCH_PERIOD_US = 100000
};

typedef enum health_subject {
    NO_SUBJECT,
    LIVENESS,
    READINESS
} health_subject;

typedef struct health_watch {
    grpc_router *router;
    LIST_ENTRY(health_watch) link;
    grpc_call *call;
    health_subject subject;
    Pb__Health__Status told;
} health_watch;

/* Takes over the message. */
static rota_status read_subject(grpc_message *message, health_subject *subject, rota_error *error) {
    rota_arena arena = {0};
    void *unpacked;
    rota_status status = unpack_message(&pb__health_request__descriptor, grpc_bytes(message),
                                        &arena, &unpacked, error);
    if (status == ROTA_OK) {
        ProtobufCBinaryData name = ((const Pb__HealthRequest *)unpacked)->service;
        bool is_whole = field_is(name, "") || field_is(name, "readiness") ||
                        field_is(name, "inference.GRPCInferenceService");
        *subject = is_whole ? READINESS : field_is(name, "liveness") ? LIVENESS : NO_SUBJECT;
    }
    rota_arena_free(&arena);
    grpc_free_message(message);
    return status;
}

static bool is_ready(const grpc_router *self) {
    return !why_server_not_ready(self->router->service);
}

static Pb__Health__Status status_of(health_subject subject, bool is_server_ready) {
    return subject == NO_SUBJECT                    ? PB__HEALTH__STATUS__SERVICE_UNKNOWN
           : subject == LIVENESS || is_server_ready ? PB__HEALTH__STATUS__SERVING
                                                    : PB__HEALTH__STATUS__NOT_SERVING;
}

static grpc_reply *pack_status(Pb__Health__Status status) {
    Pb__Health health = PB__HEALTH__INIT;
    health.status = status;
    return pack_message(&health.base);
}

void answer_health_check(grpc_call *call, grpc_message *message, void *context) {
    health_subject subject = NO_SUBJECT;
    rota_error error;
    if (read_subject(message, &subject, &error) != ROTA_OK)
        refuse_with(call, &error);
    else if (subject == NO_SUBJECT)
        grpc_refuse(call, GRPC_NOT_FOUND,
                    "the service must be \"\", \"readiness\" or \"liveness\": ModelReady asks "
                    "after a model");
    else
        finish_with(call, pack_status(status_of(subject, is_ready(context))));
}

/* A watcher that has not read the last change hears the next once it has. */
static void tell(health_watch *self, bool is_server_ready) {
    Pb__Health__Status status = status_of(self->subject, is_server_ready);
    grpc_reply *reply =
        status == self->told || grpc_unsent_bytes(self->call) > 0 ? NULL : pack_status(status);
    if (!reply)
        return;
    grpc_send(self->call, reply);
    self->told = status;
}

static void tell_all(evutil_socket_t fd, short what, void *context) {
    (void)fd;
    (void)what;
    const grpc_router *in = context;
    bool is_server_ready = is_ready(in);
    health_watch *each;
    LIST_FOREACH(each, &in->watches, link) {
        tell(each, is_server_ready);
    }
}

static void drain_watch(grpc_call *call, void *self) {
    tell(self, false);
    grpc_finish(call, GRPC_UNAVAILABLE, "the server is shutting down");
}

static void close_watch(grpc_call *call, void *context) {
    (void)call;
    health_watch *self = context;
    grpc_router *in = self->router;
    LIST_REMOVE(self, link);
    free(self);
    if (--in->watch_count > 0 || !in->watch_timer)
        return;
    event_free(in->watch_timer);
    in->watch_timer = NULL;
}

static bool start_timer(grpc_router *in) {
    return (in->watch_timer = event_new(in->router->service->base, -1, EV_PERSIST, tell_all, in)) &&
           event_add(in->watch_timer, &(struct timeval){0, WATCH_PERIOD_US}) == 0;
}

void answer_health_watch(grpc_call *call, grpc_message *message, void *context) {
    static const grpc_handlers handlers = {.on_close = close_watch, .on_drain = drain_watch};
    grpc_router *in = context;
    health_subject subject = NO_SUBJECT;
    rota_error error;
    if (read_subject(message, &subject, &error) != ROTA_OK) {
        refuse_with(call, &error);
        return;
    }
    if (in->watch_count == MAX_HEALTH_WATCHES) {
        grpc_refuse(call, GRPC_UNAVAILABLE, "the server has its limit of %d health watches",
                    MAX_HEALTH_WATCHES);
        return;
    }
    health_watch *self = malloc(sizeof *self);
    if (self) {
        *self = (health_watch){in, .call = call, .subject = subject};
        LIST_INSERT_HEAD(&in->watches, self, link);
        in->watch_count++;
        grpc_set_handlers(call, &handlers, self);
    }
    if (!self || (!in->watch_timer && !start_timer(in)))
        finish_with(call, NULL);
    else if (in->router->service->is_stopping)
        drain_watch(call, self);
    else
        tell(self, is_ready(in));
}
