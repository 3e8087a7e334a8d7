#include "placement/job.h"

#include "base/error.h"

#include <string.h>

void clear_engine_job(engine_job *self) {
    release_blob(self->state);
    release_blob(self->next_state);
    for (size_t i = 0; i < self->count; i++) {
        release_blob(self->inputs[i].data);
        release_blob(self->inputs[i].session);
        release_blob(self->inputs[i].reply);
    }
    for (size_t i = 0; i < ROTA_MAX_PARTS; i++)
        release_blob(self->rendered[i]);
    *self = (engine_job){0};
}

void fail_input(job_input *self, const rota_error *cause) {
    release_blob(self->reply);
    self->status = cause->status;
    self->reply = copy_to_blob(cause->message, strlen(cause->message));
}

rota_error failure_of(const job_input *self) {
    rota_error failure = {0};
    if (self->status != ROTA_OK)
        rota_error_set(&failure, self->status, "%.*s", self->reply ? (int)self->reply->size : 0,
                       self->reply ? self->reply->data : "");
    return failure;
}
