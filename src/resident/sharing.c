/* Making a version's bundle, so that its workers neither prepare nor pack. */
#include "base/checked.h"
#include "base/error.h"
#include "base/wait.h"
#include "program/bundle.h"
#include "resident/child.h"

/* A small file can ask for any amount of packing, by strides of 0. Past this many times its size,
 * plus the allowance, that is left to the worker, whose death the host survives. */
#define MOST_GROWTH 16
#define ALLOWANCE ((size_t)64 << 20)

typedef struct preparing {
    const rota_resident_version *version;
    rota_deadline until;
} preparing;

static rota_status await_load(rota_child *child, rota_deadline until, rota_error *error) {
    while (child->phase == ROTA_PHASE_LOADING && !child->doom.status && !rota_has_passed(until)) {
        struct pollfd fds[ROTA_CHILD_FDS];
        rota_child_listen(child, fds);
        rota_poll(fds, ROTA_COUNT(fds), rota_earlier(until, child->due));
        rota_child_hear(child, fds);
    }
    if (child->phase == ROTA_PHASE_LOADING)
        rota_child_doom(child, ROTA_EXPIRED, "the deadline passed while the new version loaded");
    rota_child_end(child, NULL);
    return child->doom.status ? rota_fail(error, child->doom.status, "%s", child->doom.message)
                              : ROTA_OK;
}

/* The worker has the version's sandbox and limits. News is for the supervisor alone to tell. */
static rota_status prepare_in_worker(void *context, int fd, rota_error *error) {
    const preparing *given = context;
    const rota_resident_version *version = given->version;
    rota_resident_version draft = {.options = version->options,
                                   .backend = version->backend,
                                   .bundle = fd,
                                   .program = version->program,
                                   .nodes = 1,
                                   .choices = version->choices,
                                   .choice = version->choice};
    draft.options.on_news = NULL;
    rota_child child;
    ROTA_TRY(rota_child_spawn(&child, &draft, error));
    return await_load(&child, given->until, error);
}

/* Weights that are past the memory limit are left to the worker too, which then meets it. */
static bool may_pack(const rota_resident_version *self) {
    const rota_program *program = self->program;
    size_t size = rota_add_capped(program->prepared.size, program->packed.size);
    size_t most = rota_add_capped(rota_mul_capped(program->file.data.size, MOST_GROWTH), ALLOWANCE);
    uint64_t limit = self->options.limits.memory_bytes;
    return size <= most && (limit == 0 || size <= limit) && !rota_version_may_use_device(self);
}

rota_status rota_version_bundle(rota_resident_version *self, const rota_origin *origin,
                                rota_error *error) {
    rota_bundling how = {may_pack(self), !origin->drops_params, prepare_in_worker,
                         &(preparing){self, origin->until}};
    return rota_bundle_make(self->program, how, &self->bundle, error);
}
