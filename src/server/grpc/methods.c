#include "server/grpc/methods.h"

#include "base/checked.h"
#include "server/grpc/messages.h"

#define INFERENCE "/inference.GRPCInferenceService/"
#define HEALTH "/grpc.health.v1.Health/"

typedef struct method {
    const char *path;
    access_level level;
    size_t most_bytes;
    grpc_handlers unary;
    grpc_handler *begin_stream; /* instead */
} method;

static const method methods[] = {
    {INFERENCE "ModelInfer", FOR_USERS, SIZE_MAX, {answer_infer}},
    {INFERENCE "ModelStreamInfer", FOR_USERS, .begin_stream = begin_infer_stream},
    {INFERENCE "ServerLive", FOR_PROBES, MAX_PROBE_BYTES, {answer_live}},
    {INFERENCE "ServerReady", FOR_PROBES, MAX_PROBE_BYTES, {answer_ready}},
    {HEALTH "Check", FOR_PROBES, MAX_PROBE_BYTES, {answer_health_check}},
    {HEALTH "Watch", FOR_PROBES, MAX_PROBE_BYTES, {answer_health_watch}},
    {INFERENCE "ServerMetadata", FOR_USERS, MAX_QUESTION_BYTES, {answer_server_metadata}},
    {INFERENCE "ModelReady", FOR_USERS, MAX_QUESTION_BYTES, {answer_model_ready}},
    {INFERENCE "ModelMetadata", FOR_USERS, MAX_QUESTION_BYTES, {answer_model_metadata}},
    {INFERENCE "ModelConfig", FOR_USERS, MAX_QUESTION_BYTES, {answer_model_config}},
    {INFERENCE "ModelStatistics", FOR_USERS, MAX_QUESTION_BYTES, {answer_statistics}},
    {INFERENCE "RepositoryIndex", FOR_USERS, MAX_QUESTION_BYTES, {answer_index}},
    {INFERENCE "RepositoryModelLoad", FOR_THE_OWNER, SIZE_MAX, {answer_load}},
    {INFERENCE "RepositoryModelUnload", FOR_THE_OWNER, MAX_QUESTION_BYTES, {answer_unload}},
};

grpc_code grpc_code_for(rota_status status) {
    switch (status) {
    case ROTA_INVALID:
    case ROTA_BAD_PROGRAM:
    case ROTA_UNSUPPORTED:
    case ROTA_LIMIT:
        return GRPC_INVALID_ARGUMENT;
    case ROTA_NOT_FOUND:
        return GRPC_NOT_FOUND;
    case ROTA_EXPIRED:
        return GRPC_DEADLINE_EXCEEDED;
    case ROTA_BUSY:
    case ROTA_CANCELLED:
    case ROTA_CLOSED:
    case ROTA_FULL:
        return GRPC_UNAVAILABLE;
    default:
        return GRPC_INTERNAL;
    }
}

void finish_with(grpc_call *call, grpc_reply *reply) {
    if (reply)
        grpc_send(call, reply);
    grpc_finish(call, reply ? GRPC_OK : GRPC_INTERNAL, reply ? NULL : "out of memory");
}

void refuse_with(grpc_call *call, const rota_error *error) {
    grpc_refuse(call, grpc_code_for(error->status), "%s", error->message);
}

/* Only a proxy can make a call for a browser, so the name that a client uses matters only then. */
static bool pass_guard(const grpc_router *self, grpc_call *call, access_level level) {
    credentials given = {.origin = grpc_header(call, "origin"),
                         .authorization = grpc_header(call, "authorization")};
    given.host = given.origin ? grpc_header(call, ":authority") : NULL;
    rota_error why;
    verdict judged = guard_judge(&self->router->guard, given, level, &why);
    if (judged == UNAUTHENTICATED) /* clients refuse a key with a capital, as HTTP's has */
        grpc_refuse(
            call, GRPC_UNAUTHENTICATED,
            "this needs the server's token, as the metadata \"authorization: Bearer TOKEN\"");
    else if (judged != ADMITTED)
        grpc_refuse(call, GRPC_PERMISSION_DENIED, "%s", why.message);
    return judged == ADMITTED;
}

static void route_call(grpc_call *call, void *context) {
    grpc_router *self = context;
    const char *path = grpc_header(call, ":path");
    const method *found = methods;
    while (found < methods + ROTA_COUNT(methods) && strcmp(found->path, path) != 0)
        found++;
    if (found == methods + ROTA_COUNT(methods)) {
        grpc_refuse(call, GRPC_UNIMPLEMENTED, "%s: %.200s",
                    strstr(path, "SharedMemory") ? "shared memory is not supported"
                                                 : "the server has no such method",
                    path);
        return;
    }
    if (!pass_guard(self, call, found->level) ||
        (found->level == FOR_PROBES && !grpc_count_public(call)))
        return;
    if (found->begin_stream && self->router->service->is_stopping)
        grpc_refuse(call, GRPC_UNAVAILABLE, "the server is shutting down");
    else if (found->begin_stream)
        found->begin_stream(call, self);
    else
        grpc_accept(call, found->most_bytes, &found->unary, self);
}

static void count_refusal(void *context, grpc_code code, const char *text) {
    const grpc_router *self = context;
    service *in = self->router->service;
    failure_cause cause = CAUSE_BAD_REQUEST;
    if (code == GRPC_NOT_FOUND || code == GRPC_UNIMPLEMENTED)
        cause = CAUSE_NOT_FOUND;
    else if (code == GRPC_UNAUTHENTICATED || code == GRPC_PERMISSION_DENIED)
        cause = CAUSE_DENIED;
    else if (code == GRPC_RESOURCE_EXHAUSTED)
        cause = CAUSE_TOO_LARGE;
    else if (code == GRPC_UNAVAILABLE)
        cause = cause_of_unavailable(in, text);
    else if (code == GRPC_DEADLINE_EXCEEDED || code == GRPC_CANCELLED)
        cause = CAUSE_TIMEOUT;
    note_refusal(in, cause, text);
}

void grpc_router_open(grpc_router *self, const router *shared, net_server *net) {
    *self = (grpc_router){.router = shared};
    grpc_open(&self->server, net, route_call, self);
    self->server.on_refusal = count_refusal;
}
