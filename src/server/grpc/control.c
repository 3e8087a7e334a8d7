/* RepositoryModelLoad and RepositoryModelUnload: each becomes a job, and is answered at its end. */
#include "base/checked.h"
#include "server/grpc/messages.h"
#include "server/grpc/methods.h"
#include "server/repository.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The job goes on if its client leaves, as over HTTP. */
typedef struct control_call {
    work_item work;
    service *service;
    grpc_call *call;
    grpc_message *message;
    bool loads;
    rota_arena arena;
    void *unpacked;
    rota_error outcome;
} control_call;

static void free_control_call(control_call *self) {
    work_queue_free_arena(self->service->work, &self->arena, grpc_bytes(self->message).size);
    grpc_free_message(self->message);
    free(self);
}

static void answer(job *done) {
    control_call *self = done->context;
    if (done->outcome.status == ROTA_OK)
        finish_with(self->call, grpc_new_reply(0));
    else
        grpc_finish(self->call, grpc_code_for(done->outcome.status), done->outcome.message);
    free_control_call(self);
}

static rota_status keep_text(control_call *self, ProtobufCBinaryData field, const char *what,
                             const char **text, rota_error *error) {
    ROTA_TRY(check_text(bytes_of_field(field), what, error));
    char *copy = rota_arena_alloc(&self->arena, field.len + 1, 1);
    if (!copy)
        return rota_fail_memory(error);
    *text = memcpy(copy, bytes_of_field(field).data, field.len);
    return ROTA_OK;
}

static rota_status read_parameter(control_call *self, const Pb__ControlParameter *given,
                                  job *wanted, rota_error *error) {
    const Pb__ControlValue *value = given->value;
    Pb__ControlValue__KindCase kind = value ? value->kind_case : PB__CONTROL_VALUE__KIND__NOT_SET;
    char number[24];
    const char *key = "", *text = "";
    ROTA_TRY(keep_text(self, given->key, "a parameter's name", &key, error));
    if (strncmp(key, "file:", strlen("file:")) == 0) {
        if (wanted->bytes.data)
            return rota_fail(error, ROTA_INVALID, "a program is one file, and several were sent");
        if (kind != PB__CONTROL_VALUE__KIND_FILE)
            return rota_fail(error, ROTA_INVALID, "a file must be a bytes_param");
        wanted->bytes = bytes_of_field(value->file);
        return ROTA_OK;
    }
    if (kind == PB__CONTROL_VALUE__KIND_TRUTH) {
        text = value->truth ? "true" : "false";
    } else if (kind == PB__CONTROL_VALUE__KIND_WHOLE) {
        snprintf(number, sizeof number, "%" PRId64, value->whole);
        text = number;
    } else if (kind != PB__CONTROL_VALUE__KIND__NOT_SET) {
        ROTA_TRY(keep_text(self, value->text, "a parameter's value", &text, error));
    }
    return set_load_parameter(wanted, key, text, error);
}

static rota_status fill_job(control_call *self, job *wanted, const char **name, rota_error *error) {
    const Pb__ControlRequest *asked = self->unpacked;
    ROTA_TRY(keep_text(self, asked->model_name, "the model's name", name, error));
    for (size_t i = 0; self->loads && i < asked->n_parameters; i++)
        ROTA_TRY(read_parameter(self, asked->parameters[i], wanted, error));
    return ROTA_OK;
}

static void unpack(work_item *item) {
    control_call *self = ROTA_CONTAINER(item, control_call, work);
    unpack_message(&pb__control_request__descriptor, grpc_bytes(self->message), &self->arena,
                   &self->unpacked, &self->outcome);
}

static void queue(work_item *item) {
    control_call *self = ROTA_CONTAINER(item, control_call, work);
    job wanted = self->loads ? clients_job(load_program, "load", answer, self)
                             : clients_job(unload_program, "unload", answer, self);
    const char *name = "";
    if (self->outcome.status != ROTA_OK ||
        fill_job(self, &wanted, &name, &self->outcome) != ROTA_OK)
        clear_job(&wanted);
    else if (queue_clients_job(self->service, name, wanted, &self->outcome) == ROTA_OK)
        return;
    refuse_with(self->call, &self->outcome);
    free_control_call(self);
}

static void begin(grpc_call *call, grpc_message *message, const grpc_router *in, bool loads) {
    control_call *self = malloc(sizeof *self);
    if (!self) {
        grpc_free_message(message);
        finish_with(call, NULL);
        return;
    }
    *self = (control_call){.service = in->router->service, call, message, loads};
    size_t size = grpc_bytes(message).size;
    if (size >= LARGE_WORK_BYTES) {
        work_queue_post(self->service->work, &self->work, size, unpack, queue);
    } else {
        unpack(&self->work);
        queue(&self->work);
    }
}

void answer_load(grpc_call *call, grpc_message *message, void *context) {
    begin(call, message, context, true);
}

void answer_unload(grpc_call *call, grpc_message *message, void *context) {
    begin(call, message, context, false);
}
