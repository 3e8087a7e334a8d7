/* An instance: a program's state and scratch memory, and the calls made on it.
 *
 * An instance does one thing at a time, on any thread. A second thread that comes meanwhile gets
 * ROTA_BUSY and changes nothing. For concurrent calls, make an instance for each thread. */
#ifndef ROTA_INSTANCE_H
#define ROTA_INSTANCE_H

#include "base.h"
#include "pool.h"
#include "program.h"
#include "session.h"
#include "tensor.h"

ROTA_BEGIN_DECLS

typedef struct rota_instance rota_instance;

/* Reserves all the memory that calls will need, and sets the state to its initial value.
 *
 * The caller owns `*instance`, which keeps `program` alive. `pool` may be null or shared with other
 * instances, and must outlive this one. Any thread. Fails with ROTA_NO_MEMORY or ROTA_INVALID. */
ROTA_API rota_status rota_instance_create(rota_program *program, rota_pool *pool,
                                          rota_instance **instance, rota_error *error);

/* Frees the instance, which must not be in a direct call. Submitted calls keep it until they have
 * ended. Null is ignored. */
ROTA_API void rota_instance_destroy(rota_instance *instance);

/* A request to stop. The caller owns it and zeroes it before use. Calls may share one. */
typedef struct rota_cancel {
    uint32_t requested;
} rota_cancel;

/* Stops every call that was given `cancel`, now or later, as rota_call describes.
 * Any thread, and safe in a signal handler. */
ROTA_API void rota_cancel_request(rota_cancel *cancel);

/* Zero means the default for every field but `size`, which lets later releases add fields. */
typedef struct rota_call_options {
    size_t size; /* sizeof(rota_call_options) */
    rota_deadline deadline;
    const rota_cancel *cancel;
    rota_session *session; /* the state to work on, in place of the instance's own */

    /* Fails the call with ROTA_FAILED at the first step that makes a NaN or an infinity, and gives
     * its source line. Such a call is several times slower. It allocates nothing either. */
    bool check_finite;
} rota_call_options;

/* For C callers: rota_call(..., ROTA_CALL_OPTIONS(.deadline = rota_after(1000000)), &error) */
#define ROTA_CALL_OPTIONS(...)                                                                     \
    (&(rota_call_options){.size = sizeof(rota_call_options), __VA_ARGS__})

/* Runs `entry`. The tensors come in the entry's order, and their types must be the entry's. If it
 * has sizes, they have their true shapes: see `rota_entry_output_type`. An iterative entry runs to
 * its end, and gives its last outputs; it does so with ROTA_LIMIT if it is not done in time.
 *
 * The caller owns the tensors. Inputs are only read. Memory aligned to ROTA_ALIGNMENT is used in
 * place, and so is any that suits its elements, unless a kernel needs more, as C kernels do. Other
 * memory, and an input that overlaps an output, goes through a copy. Outputs that overlap each
 * other are refused. `options` may be null.
 *
 * The deadline and the cancel are looked at before each step, and at least each millisecond in a
 * loop that the data ends. Any other step that has begun is finished.
 * After a failure the outputs hold anything, and the state is as it was before the call, unless
 * the program was made with in-place state.
 *
 * Rota's own code allocates nothing here, takes no lock, and makes no system call unless it wakes
 * or waits for the pool. With a wasm target, kernels stop midway too, and wasmtime allocates in an
 * instance's first call and after a trap. Fails with ROTA_INVALID, ROTA_BUSY, ROTA_FAILED,
 * ROTA_EXPIRED or ROTA_CANCELLED. */
ROTA_API rota_status rota_call(rota_instance *instance, const rota_entry *entry,
                               const rota_tensor *inputs, size_t input_count,
                               const rota_tensor *outputs, size_t output_count,
                               const rota_call_options *options, rota_error *error);

/* Aligned tensors that the instance owns, one for each of the entry's inputs or outputs, ready to
 * be filled and passed to `rota_call`. They start as zeros and live as long as the instance.
 * Their shapes are those at the bounds. Null if `entry` is another program's. Any thread. */
ROTA_API const rota_tensor *rota_instance_inputs(rota_instance *instance, const rota_entry *entry);
ROTA_API const rota_tensor *rota_instance_outputs(rota_instance *instance, const rota_entry *entry);

/* The instance's own state, for reading or setting it by name, or for calls on other instances. It
 * lives as long as the instance. Any thread. */
ROTA_API rota_session *rota_instance_session(rota_instance *instance);

/* Copy the whole state out to, or in from, the caller's tensors, which come in the order of
 * `rota_program_state`. Fail with ROTA_INVALID or ROTA_BUSY, and then copy nothing. */
ROTA_API rota_status rota_instance_get_state(rota_instance *instance, const rota_tensor *state,
                                             size_t count, rota_error *error);
ROTA_API rota_status rota_instance_set_state(rota_instance *instance, const rota_tensor *state,
                                             size_t count, rota_error *error);

/* Puts back the initial state. Fails with ROTA_BUSY. */
ROTA_API rota_status rota_instance_reset(rota_instance *instance, rota_error *error);

ROTA_END_DECLS

#endif
