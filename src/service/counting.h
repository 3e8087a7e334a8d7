/* What is counted of requests since the server started, and where their time went. For the event
 * loop. */
#ifndef ROTA_SERVICE_COUNTING_H
#define ROTA_SERVICE_COUNTING_H

#include "resident/watching.h"

#define LATENCY_BUCKETS 18
#define MAX_LISTED_BATCH 1024 /* larger steps are counted, but not by their size */

typedef struct model model;
typedef struct request request;

extern const double latency_bounds[LATENCY_BUCKETS]; /* in seconds */

typedef struct histogram {
    uint64_t buckets[LATENCY_BUCKETS + 1];
    uint64_t sum_ns;
} histogram;

/* The times are of those that succeeded, apart from `failure_ns`. */
typedef struct counters {
    uint64_t succeeded, failed, rejected, cancelled, rows;
    uint64_t steps;
    uint64_t decode_ns, encode_ns, failure_ns, last_ms;
    histogram latency, queue, compute;
} counters;

/* The steps that had one number of rows. A request's decoding goes to its first step, and its
 * encoding to its last. */
typedef struct batch_counters {
    uint64_t steps, compute_ns, decode_ns, encode_ns;
} batch_counters;

/* The requests that came under one of the names that a program is served as. */
typedef struct model_counts {
    struct model_counts *next;
    counters counters;
    batch_counters *batches; /* by rows */
    size_t batch_room;
    char name[];
} model_counts;

/* They last as long as the model. Null if memory has run out. */
model_counts *make_counts(model *self, const char *name);

/* Null if nothing has been asked by that name. */
model_counts *find_counts(const model *self, const char *name);

void free_counts(model *self);

/* Of that name, or with null of them all. */
counters get_counters(const model *self, const char *name);

/* Moments by `rota_now`, or 0 until they come. */
typedef struct request_times {
    uint64_t arrived, decoding, decoded, first_step, last_step_end, ended;
    uint64_t compute_ns, encode_ns;
    size_t first_rows, last_rows; /* of its steps */
} request_times;

/* The `note` of the meter in a request's call. A step of no rows is one whose size is not known. */
void note_step(rota_step_meter *meter, const rota_metered_step *step);

/* Once, at its reply. `has_gone` says that its client has. */
void count_request(const request *self, const rota_error *outcome, bool has_gone);

#endif
