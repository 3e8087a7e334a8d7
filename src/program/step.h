/* Steps: how each kind is loaded, and what it has while it runs. */
#ifndef ROTA_PROGRAM_STEP_H
#define ROTA_PROGRAM_STEP_H

#include "pool/pool.h"
#include "program/loader.h"
#include "program/pause.h"
#include "program/step_time.h"
#include "program/undo.h"

/* Asked wherever a cancel is looked at, on the calling thread. True cancels the call. */
typedef struct rota_stop_test {
    bool (*must_stop)(void *context);
    void *context;
} rota_stop_test;

/* How one run finds its caches, and what it may do with them. Any part may be zeros. */
typedef struct rota_cache_use {
    char *const *homes;    /* by row; without them, the rows of all buffers are dense */
    char **const *tables;  /* with homes, by operand: see rota_row_table */
    rota_undo *undo;       /* for the state */
    rota_pages releasable; /* private, anonymous memory */
} rota_cache_use;

typedef struct rota_finite_check rota_finite_check;
typedef struct rota_tape rota_tape;

/* One call in progress. */
struct rota_run {
    rota_kernel_arg *args; /* one for each of the variant's operands */
    rota_pool *pool;
    char *shared_workspace, *thread_workspace;
    rota_error *error;

    bool is_watched; /* any of the following is set */
    rota_deadline deadline;
    const rota_cancel *cancel;
    const rota_stop_test *stop_test;
    rota_step_time *times; /* by step number */

    size_t live_rows;     /* that hold requests; 1 if the variant has no rows */
    const int32_t *sizes; /* the operand "@sizes": the variant's `size_count` for each row */

    const rota_cache_use *caches; /* or null */
    rota_run_pause *pause;        /* or null; a run that has one is watched */
    const rota_variant *checked;  /* itself, in the checking mode, which is watched; see finite.h */
    rota_finite_check *check;     /* once that has begun */
    bool is_branch;               /* it is one of several that run at once */
    rota_guest *guest;            /* if the program has guests */
};

static inline rota_status rota_run_lone_kernel(const rota_step *step, const rota_kernel_arg *args,
                                               rota_error *error) {
    static const rota_dim3 one = {1, 1, 1};
    static const rota_dim3 origin = {0, 0, 0};
    const char *complaint =
        step->lone_kernel(&(rota_kernel_frame){&one, &origin, step->operand_count, args});
    if (__builtin_expect(complaint == NULL, 1))
        return ROTA_OK;
    return rota_fail(error, ROTA_FAILED, "kernel \"%s\": %s", step->name, complaint);
}

/* Fails, into the run's error, if it has been cancelled or its deadline has passed. */
rota_status rota_check_stop(const rota_run *run);

rota_status rota_run_plan(const rota_plan *plan, rota_run *run);

/* For an operand that was loaded with ROTA_BY_ROW: the address of each index of its first axis, or
 * null if they follow from its stride. */
static inline char *const *rota_row_table(const rota_step *step, size_t operand,
                                          const rota_run *run) {
    const rota_cache_use *caches = run->caches;
    return caches && caches->homes ? caches->tables[step->first_operand + operand] : NULL;
}

/* The `detail` of a "kernel" step. */
typedef struct rota_kernel_detail {
    rota_job job;
    const char *symbol;
    size_t turns;          /* of the loops in it, as far as they are known */
    uint32_t export_index; /* in a module */
    bool uses_mailbox;
    unsigned constants;    /* the kinds that are not finite, as in survey.h, that it may give */
    const int64_t *shares; /* of straight-line code: the cost of each of its sources; or null */
    const rota_tape *tape; /* likewise */
} rota_kernel_detail;

/* Null for any other step. */
static inline const rota_kernel_detail *rota_kernel_of(const rota_step *step) {
    return strcmp(step->op, "kernel") == 0 ? step->detail : NULL;
}

/* The keys that every step has. Put it first in the step's own rota_read_fields. */
#define ROTA_STEP_FIELDS                                                                           \
    ROTA_NEEDS(TEXT, "op", NULL), ROTA_MAY_HAVE(TEXT, "name", NULL),                               \
        ROTA_MAY_HAVE(ANY, "source", NULL)
#define ROTA_STEP_FIELD_COUNT 3

/* Reads the step's own keys, takes its operands, and sets its `function`. */
typedef rota_status rota_step_loader(rota_loader *loader, json_t *json, rota_step *step);

ROTA_COLD rota_step_loader rota_load_attention_step;
ROTA_COLD rota_step_loader rota_load_kernel_step, rota_load_copy_step, rota_load_matmul_step,
    rota_load_convolution_step, rota_load_lapack_step, rota_load_sort_step, rota_load_top_k_step,
    rota_load_softmax_step, rota_load_fft_step, rota_load_counter_step, rota_load_while_step,
    rota_load_conditional_step, rota_load_call_step, rota_load_fail_step, rota_load_fusion_step;

ROTA_COLD rota_step_loader rota_load_cumulative_step, rota_load_elementary_step,
    rota_load_extreme_step;
ROTA_COLD rota_step_loader rota_load_lookup_step;
ROTA_COLD rota_step_loader rota_load_update_step, rota_load_zeros_step;
ROTA_COLD rota_step_loader rota_load_pooling_step;

/* For a step that calls the program's code, once it has its operands: notes what follows if that is
 * a module's. */
void rota_note_module_call(rota_loader *loader, rota_step *step);

/* Reserves bytes that a step may use while it runs: once, and for each of the pool's threads. */
void rota_reserve_workspace(rota_loader *loader, size_t shared, size_t each_thread);

#endif
