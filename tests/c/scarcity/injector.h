/* Stands in front of libc, and refuses a chosen request for memory, a descriptor, a mapping, a
 * thread or a process. It is linked into a test, or preloaded into a command. */
#ifndef ROTA_TESTS_INJECTOR_H
#define ROTA_TESTS_INJECTOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* If ROTA_SCARCITY names a file, this lies in it, so that another process can steer. */
typedef struct scarcity {
    _Atomic uint64_t requests;    /* so far */
    _Atomic uint64_t first, last; /* of those to refuse, counting from 1 */
    _Atomic uint64_t refusals;

    /* What is held, of all that was taken since the file was opened or the first shortage began. */
    _Atomic int64_t blocks, mapped_pages, threads;
} scarcity;

extern scarcity *shortage;

/* Refuses the nth request from now, and if it lasts, all that follow. */
void begin_shortage(uint64_t nth, bool lasts);
void end_shortage(void);

#endif
