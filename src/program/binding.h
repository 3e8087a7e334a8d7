/* One run of a variant: its buffers are given, the steps are pointed at them, and the plan runs.
 * The caller has the instance to itself. */
#ifndef ROTA_PROGRAM_BINDING_H
#define ROTA_PROGRAM_BINDING_H

#include "base/float_mode.h"
#include "program/caches.h"
#include "program/instance.h"

#include <string.h>

/* Says where the buffer of that index is for the next run. */
static inline void rota_give(rota_variant_frame *frame, size_t index, const void *memory) {
    if (memory != frame->bindings[index].given) {
        frame->bindings[index].given = (char *)memory;
        frame->is_bound = false;
    }
}

/* Decides which of the given buffers can be used in place, and tells the steps. Fails with
 * ROTA_INVALID if outputs overlap. */
rota_status rota_bind(const rota_variant *variant, rota_variant_frame *frame, bool may_overlap,
                      rota_error *error);

/* For those that cannot: copies what the steps read, or what they have written. */
void rota_copy_spares(const rota_variant *variant, const rota_variant_frame *frame, bool inwards);

void rota_bind_state(const rota_variant *variant, rota_variant_frame *frame, char *state);

/* The state that a run works on, and how. */
typedef struct rota_state_use {
    char *state;
    bool is_undone;         /* after a failure */
    rota_cache_use *caches; /* or null; the run fills in its `tables` */
    rota_run_pause *pause;  /* or null. With one, all that the variant is given must be aligned. */
} rota_state_use;

/* Points the steps at the homes' rows of the buffers that stay. After rota_bind, to which those
 * buffers are given as their spares. */
void rota_bind_homes(const rota_variant *variant, rota_variant_frame *frame,
                     rota_cache_use *caches);

/* Runs the plan, and puts the state back if that fails. */
rota_status rota_run_undoably(rota_instance *instance, const rota_variant *variant, char *state,
                              rota_run *run);

/* Either way of running it, for an instance that has a guest. */
rota_status rota_run_with_guest(rota_instance *instance, const rota_variant *variant, char *state,
                                bool saves, rota_run *run);

/* Runs it on what it has been given, and on the instance's `sizes`. It is inline because the
 * smallest calls take a few tens of nanoseconds. */
__attribute__((always_inline)) static inline rota_status
rota_run_variant(rota_instance *instance, const rota_variant *variant, rota_state_use use,
                 size_t live_rows, const rota_call_extras *extras, rota_error *error) {
    rota_variant_frame *frame = &instance->frames[variant->index];
    if (!frame->is_bound)
        ROTA_TRY(rota_bind(variant, frame, !extras->outputs_are_fresh, error));
    if (variant->reads_state && frame->state != use.state)
        rota_bind_state(variant, frame, use.state);
    if (frame->has_copies)
        rota_copy_spares(variant, frame, true);
    if (use.caches && use.caches->homes)
        rota_bind_homes(variant, frame, use.caches);
    rota_run run = {frame->args, instance->pool, instance->shared_workspace,
                    instance->thread_workspace, error,
                    extras->deadline != ROTA_NO_DEADLINE || extras->cancel || instance->times ||
                        instance->stop_test || use.pause || extras->checks_finite,
                    extras->deadline, extras->cancel, instance->stop_test,
                    instance->times ? instance->times + variant->first_step : NULL, live_rows,
                    instance->sizes, use.caches, use.pause, extras->checks_finite ? variant : NULL,
                    /* With any left out, gcc clears it all first, by a slow string instruction. */
                    .check = NULL, .is_branch = false, .guest = NULL};
    if (variant->marks_state)
        rota_mark_overwritten(variant, use.state);
    /* Steps change the state where it lies. Only a call that can fail needs a way back. */
    bool saves = variant->writes_state && use.is_undone && (variant->may_fail || run.is_watched);
    rota_float_mode mode = rota_float_mode_enter_again(&instance->float_modes);
    rota_status status = rota_has_guests(variant->program)
                             ? rota_run_with_guest(instance, variant, use.state, saves, &run)
                         : saves ? rota_run_undoably(instance, variant, use.state, &run)
                                 : rota_run_plan(&variant->plan, &run);
    rota_float_mode_set(mode);
    if (status == ROTA_OK && frame->has_copies)
        rota_copy_spares(variant, frame, false);
    return status;
}

#endif
