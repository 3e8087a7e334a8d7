/* A request for inference, from its admission to its end, whatever transport it came by. All of
 * this is for the event loop. */
#ifndef ROTA_SERVICE_REQUEST_H
#define ROTA_SERVICE_REQUEST_H

#include "service/model.h"
#include "threads/work_queue.h"

#include <event2/event.h>

#define MAX_BYTES_IN_FLIGHT ((size_t)2 << 30) /* of all requests' inputs and outputs */

typedef enum request_kind {
    INFER,
    STREAM,
    SET_RUN_INPUT,
    GET_LATEST_RUN,
} request_kind;

/* What a request may be at most. */
typedef struct request_room {
    const rota_entry *entry;
    size_t rows, bytes;
} request_room;

/* `decode` and `encode` run on the work queue if there is much to convert. They may then touch only
 * the request's own tensors and texts, while a hang-up or a deadline can still end it. */
typedef struct request_handlers {
    /* Fills in the call's tensors, sizes and parameters, `timeout_ns`, `bytes` and `reply_size`.
     * This is put off while the program changes, since its ports may. */
    rota_status (*decode)(request *self, request_room room, rota_error *error);

    /* For a stream. A failure cancels the request. */
    rota_status (*on_step)(request *self, size_t row, uint64_t step, rota_error *error);

    /* Makes the reply's bytes from the outputs, after a success other than a stream's. */
    rota_status (*encode)(request *self, rota_error *error);

    /* Once. After a success, the outputs and `deployment` are there to read. A failure may come
     * while the call runs on. */
    void (*on_reply)(request *self, const rota_error *outcome);

    /* Once, after that. Its memory is the transport's again. */
    void (*on_release)(request *self);

    /* Null, or it is told when the call has been decoded, and has taken its room in the queue. */
    void (*on_queued)(request *self);
} request_handlers;

typedef enum request_stage {
    REQUEST_HELD, /* or not yet admitted */
    REQUEST_DECODING,
    REQUEST_DECODED, /* and it waits for an earlier one to be */
    REQUEST_RUNNING,
    REQUEST_ENCODING,
} request_stage;

struct request {
    /* Set these, and zero the rest. */
    const request_handlers *handlers;
    request_kind kind;
    size_t body_size;       /* the work of `decode`, in bytes of JSON that would take as long */
    rota_deadline deadline; /* the transport's own, or 0. Unlike `timeout_ns`, it counts a hold. */

    executor_call call;
    uint64_t timeout_ns;
    size_t bytes;      /* of all inputs and outputs */
    size_t reply_size; /* the work of `encode`, as `body_size` is */
    latest_run run;    /* the answer to GET_LATEST_RUN */

    TAILQ_ENTRY(request) link, arrival;
    model *model;
    model_counts *counts;   /* with the name that it asked for */
    deployment *deployment; /* null while it is held */
    request_stage stage;
    work_item work;
    request_room room;
    size_t counted_rows, counted_bytes; /* its share of the deployment's, and of the service's */
    struct event *timer;
    request_times times;
    bool is_answered, is_evicted;
};

/* `name` is the model's own, or NAME.ENTRY. The handlers may run before this returns. If the
 * program has state, its requests reach the executor in the order in which they were submitted. */
void submit_request(model *to, const char *name, request *self);

/* Its client has gone. Not after its reply. */
void cancel_request(request *self);

/* Cancels a deployment's requests. Each is answered when it ends, since it may yet be applied. */
void evict_requests(deployment *of, bool only_run_inputs);

void admit_held_requests(model *of);

#endif
