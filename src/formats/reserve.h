/* The allocator that the command and the server give to jansson, libevent and OpenSSL.
 *
 * Those drop a field or a header, or crash, when an allocation fails. So they never see one fail:
 * it is met from a reserve, and when that is spent the process ends with a message. Work whose size
 * a user chooses is an attempt instead, which fails as a whole and leaves the reserve alone.
 *
 * Any thread, apart from the two that set it up. */
#ifndef ROTA_FORMATS_RESERVE_H
#define ROTA_FORMATS_RESERVE_H

#include <rota/base.h>

/* `free` frees what these return. They are null only within an attempt. */
void *sure_malloc(size_t size);
void *sure_realloc(void *block, size_t size);

/* Without this the reserve is empty. Each use of it is then written to the eventfd `bell`, until
 * `end_reserve`. Returns whether there was memory for it. */
bool begin_reserve(int bell);
void end_reserve(void);

/* For a shortage that was met elsewhere. */
void ring_reserve_bell(void);

/* Returns whether it is full again. */
bool refill_reserve(void);

/* Yields the call's status, or ROTA_NO_MEMORY if an allocation of this thread's failed during it.
 * The call must be safe with null, though it need not notice one. Attempts do not nest. */
#define ATTEMPT(call, error) (begin_attempt(), end_attempt(call, error))
void begin_attempt(void);
rota_status end_attempt(rota_status status, rota_error *error);

_Noreturn void give_up_for_memory(void);

/* Has the process call `clean_up` before it ends for lack of memory. Null undoes that. */
void before_giving_up(void (*clean_up)(void));

#endif
