/* Memory that stays in RAM, so that calls take no page fault.
 *
 * Locks do not nest, and the host may have its own, so Rota never unlocks a page. Memory that it
 * mapped is unlocked by being freed: an instance's when that is destroyed, and a program's with its
 * last reference. Pages of libraries, of stacks and of the heap stay locked. So may some after a
 * failure, which leaves everything usable. A fork makes the next write to each page fault again. */
#ifndef ROTA_REALTIME_H
#define ROTA_REALTIME_H

#include "base.h"
#include "instance.h"
#include "session.h"

ROTA_BEGIN_DECLS

/* How much of a thread's stack is locked for the steps. */
#define ROTA_LOCKED_STACK_BYTES ((size_t)256 << 10)

/* Touches and locks all that rota_call uses on this instance: its scratch memory, tensors and
 * state; the program's code, constants, parameters and packed weights; the code and data of Rota,
 * libc and libm; the pool; and the stacks of the pool's threads and of this one. So call it on the
 * thread that will make the calls. Nothing runs, and the state is unchanged.
 *
 * Tensors elsewhere than on that stack are the caller's to lock. Steps that call outside code may
 * still allocate. Fails with ROTA_LIMIT if RLIMIT_MEMLOCK is too low, with ROTA_UNSUPPORTED for a
 * wasm target, and with ROTA_INVALID, ROTA_BUSY, ROTA_NO_MEMORY or ROTA_SYSTEM. */
ROTA_API rota_status rota_instance_lock_memory(rota_instance *instance, rota_error *error);

/* The same for a session's state, until it is destroyed. Any thread. */
ROTA_API rota_status rota_session_lock_memory(rota_session *session, rota_error *error);

ROTA_END_DECLS

#endif
