/* A request for inference, from its admission to its end, whatever transport it came by. All of
 * this is for the event loop. */
#ifndef ROTA_SERVICE_REQUEST_H
#define ROTA_SERVICE_REQUEST_H

#include "service/model.h"

#include <event2/event.h>

typedef struct request request;

typedef enum request_kind {
    INFER,
    STREAM,
    SET_RUN_INPUT,
    GET_LATEST_RUN,
} request_kind;

/* What a request may be at most. */
typedef struct request_room {
    const rota_entry *entry;
    size_t rows, bytes_in_flight; /* of the second, those that other requests hold */
} request_room;

typedef struct request_handlers {
    /* Fills in the call's tensors, sizes and parameters, `timeout_ns` and `bytes`. This is put off
     * while the program changes, since its ports may. */
    rota_status (*decode)(request *self, request_room room, rota_error *error);

    /* For a stream. A failure cancels the request. */
    rota_status (*on_step)(request *self, size_t row, uint64_t step, rota_error *error);

    /* Once. After a success, the outputs and `deployment` are there to read. A failure may come
     * while the call runs on. */
    void (*on_reply)(request *self, const rota_error *outcome);

    /* Once, after that. Its memory is the transport's again. */
    void (*on_release)(request *self);
} request_handlers;

struct request {
    /* Set these, and zero the rest. */
    const request_handlers *handlers;
    request_kind kind;

    executor_call call;
    uint64_t timeout_ns;
    size_t bytes;
    latest_run run; /* the answer to GET_LATEST_RUN */

    TAILQ_ENTRY(request) link;
    model *model;
    model_counts *counts;   /* with the name that it asked for */
    deployment *deployment; /* null while it is held */
    struct event *timer;
    uint64_t began;
    bool is_answered, is_evicted;
};

/* `name` is the model's own, or NAME.ENTRY. The handlers may run before this returns. */
void submit_request(model *to, const char *name, request *self);

/* Its client has gone. Not after its reply. */
void cancel_request(request *self);

/* Cancels a deployment's requests. Each is answered when it ends, since it may yet be applied. */
void evict_requests(deployment *of, bool only_run_inputs);

void admit_held_requests(model *of);

#endif
