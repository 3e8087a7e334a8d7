#include "formats/reserve.h"

#include "base/error.h"
#include "program/file.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* It is never touched, so it costs address space alone. */
enum {
    PIECES = 16,
    PIECE_BYTES = 1 << 20
};

static void *_Atomic pieces[PIECES];
static _Atomic int reserve_bell = -1;
static void (*last_wish)(void);
static _Thread_local bool is_attempting, has_failed;

bool refill_reserve(void) {
    for (size_t i = 0; i < PIECES; i++) {
        if (pieces[i])
            continue;
        void *piece = malloc(PIECE_BYTES);
        if (!piece)
            return false;
        free(atomic_exchange(&pieces[i], piece));
    }
    return true;
}

static bool spend_piece(void) {
    for (size_t i = 0; i < PIECES; i++) {
        void *piece = atomic_exchange(&pieces[i], NULL);
        if (piece) {
            free(piece);
            return true;
        }
    }
    return false;
}

bool begin_reserve(int bell) {
    reserve_bell = bell;
    return refill_reserve();
}

void end_reserve(void) {
    reserve_bell = -1;
    while (spend_piece()) {
    }
}

void ring_reserve_bell(void) {
    eventfd_write(reserve_bell, 1);
}

void before_giving_up(void (*clean_up)(void)) {
    last_wish = clean_up;
}

void give_up_for_memory(void) {
    if (last_wish)
        last_wish();
    static const char message[] = "rota: out of memory\n"; /* stdio may need memory */
    rota_write_all(STDERR_FILENO, (rota_bytes){message, sizeof message - 1});
    _exit(1);
}

void *sure_realloc(void *block, size_t size) {
    for (;;) {
        void *made = realloc(block, size ? size : 1);
        has_failed |= !made;
        if (made || is_attempting)
            return made;
        if (!spend_piece())
            give_up_for_memory();
        ring_reserve_bell();
    }
}

void *sure_malloc(size_t size) {
    return sure_realloc(NULL, size);
}

void begin_attempt(void) {
    is_attempting = true;
    has_failed = false;
}

rota_status end_attempt(rota_status status, rota_error *error) {
    is_attempting = false;
    return has_failed ? rota_fail_memory(error) : status;
}
