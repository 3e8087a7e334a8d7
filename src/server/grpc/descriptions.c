/* The calls that ask about the server and its models. They answer with what HTTP's JSON has. */
#include "server/grpc/messages.h"
#include "server/grpc/methods.h"
#include "service/statistics.h"
#include "service/watcher.h"

enum {
    VERSION_ROOM = 64
};

static service *service_of(const grpc_router *self) {
    return self->router->service;
}

static bool copy_text(rota_bytes text, char *to, size_t room) {
    size_t size = text.size < room ? text.size : room - 1;
    *(char *)mempcpy(to, text.data, size) = '\0';
    return strlen(to) == text.size;
}

rota_status find_named_model(const grpc_router *self, rota_bytes name, rota_bytes version,
                             name_kind kind, char found_name[MODEL_NAME_ROOM], model **found,
                             rota_error *error) {
    char wanted[VERSION_ROOM];
    if (!copy_text(name, found_name, MODEL_NAME_ROOM) || !copy_text(version, wanted, sizeof wanted))
        return rota_fail(error, ROTA_NOT_FOUND,
                         "the model's name or version is too long, or holds a 0");
    return find_served(service_of(self), found_name, kind, wanted, found, error);
}

/* A ModelName, and what it names. */
typedef struct question {
    char name[MODEL_NAME_ROOM];
    model *model;
    bool has_name;
} question;

/* Takes over the message. */
static rota_status read_question(const grpc_router *self, grpc_message *message, name_kind kind,
                                 question *asked, rota_error *error) {
    rota_arena arena = {0};
    void *unpacked;
    rota_status status =
        unpack_message(&pb__model_name__descriptor, grpc_bytes(message), &arena, &unpacked, error);
    const Pb__ModelName *named = unpacked;
    asked->has_name = status != ROTA_OK || named->name.len > 0;
    if (status == ROTA_OK)
        status = find_named_model(self, bytes_of_field(named->name), bytes_of_field(named->version),
                                  kind, asked->name, &asked->model, error);
    rota_arena_free(&arena);
    grpc_free_message(message);
    return status;
}

static void finish_with_truth(grpc_call *call, bool is_so) {
    Pb__Truth truth = PB__TRUTH__INIT;
    truth.value = is_so;
    finish_with(call, pack_message(&truth.base));
}

/* Takes over `json`. */
static void finish_with_json(grpc_call *call, const ProtobufCMessageDescriptor *type,
                             json_t *json) {
    finish_with(call, pack_json(type, json));
    json_decref(json);
}

void answer_live(grpc_call *call, grpc_message *message, void *context) {
    (void)context;
    grpc_free_message(message);
    finish_with_truth(call, true);
}

void answer_ready(grpc_call *call, grpc_message *message, void *context) {
    grpc_free_message(message);
    finish_with_truth(call, !why_server_not_ready(service_of(context)));
}

void answer_server_metadata(grpc_call *call, grpc_message *message, void *context) {
    (void)context;
    grpc_free_message(message);
    finish_with_json(call, &pb__server_metadata__descriptor, describe_server());
}

void answer_model_ready(grpc_call *call, grpc_message *message, void *context) {
    question asked;
    model_status now;
    rota_error error;
    rota_status status = read_question(context, message, A_MODEL_OR_PROGRAM, &asked, &error);
    if (status == ROTA_OK || status == ROTA_NOT_FOUND)
        finish_with_truth(call, status == ROTA_OK && !why_model_not_ready(asked.model, &now));
    else
        refuse_with(call, &error);
}

void answer_model_metadata(grpc_call *call, grpc_message *message, void *context) {
    question asked;
    json_t *json;
    rota_error error;
    if (read_question(context, message, A_MODEL, &asked, &error) == ROTA_OK &&
        describe_model(asked.model, asked.name, &json, &error) == ROTA_OK)
        finish_with_json(call, &pb__model_metadata__descriptor, json);
    else
        refuse_with(call, &error);
}

void answer_model_config(grpc_call *call, grpc_message *message, void *context) {
    question asked;
    json_t *json;
    rota_error error;
    if (read_question(context, message, A_MODEL, &asked, &error) == ROTA_OK &&
        describe_model_config(asked.model, asked.name, &json, &error) == ROTA_OK)
        finish_with_json(call, &pb__config_response__descriptor, json_pack("{so}", "config", json));
    else
        refuse_with(call, &error);
}

void answer_statistics(grpc_call *call, grpc_message *message, void *context) {
    question asked;
    rota_error error;
    if (read_question(context, message, A_MODEL, &asked, &error) != ROTA_OK && asked.has_name)
        refuse_with(call, &error);
    else
        finish_with_json(call, &pb__statistics__descriptor,
                         describe_statistics(service_of(context),
                                             asked.has_name ? asked.model : NULL,
                                             asked.has_name ? asked.name : NULL));
}

static void finish_with_index(grpc_call *call, const service *in, bool wants_ready) {
    finish_with_json(call, &pb__index__descriptor,
                     json_pack("{so}", "models", describe_repository(in, wants_ready)));
}

static void finish_with_listing(const service *in, void *call) {
    finish_with_index(call, in, false);
    grpc_release(call);
}

void answer_index(grpc_call *call, grpc_message *message, void *context) {
    rota_arena arena = {0};
    void *asked;
    rota_error error;
    if (unpack_message(&pb__index_request__descriptor, grpc_bytes(message), &arena, &asked,
                       &error)) {
        refuse_with(call, &error);
    } else if (((const Pb__IndexRequest *)asked)->ready) {
        finish_with_index(call, service_of(context), true);
    } else {
        grpc_retain(call);
        after_listing(service_of(context), finish_with_listing, call);
    }
    rota_arena_free(&arena);
    grpc_free_message(message);
}
