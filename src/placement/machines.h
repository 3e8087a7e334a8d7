/* Machines, by number, and the lanes between them. */
#ifndef ROTA_PLACEMENT_MACHINES_H
#define ROTA_PLACEMENT_MACHINES_H

#include <rota/base.h>

#define MAX_MACHINES 64
#define MAX_MACHINE_NAME 63 /* bytes, without the terminator */
#define NO_MACHINE 255

#define MAX_PIECE_BYTES ((size_t)256 << 20)
#define MAX_MESSAGE_BYTES ((size_t)2 << 30)
#define MAX_PIECES 20000 /* in a message */

/* Of the states of all of a program's sessions, which move in one message. */
#define MAX_PLACED_SESSION_BYTES ((size_t)1 << 30)

typedef uint8_t machine;
typedef uint64_t machine_set;

/* Each keeps its order. Control is never stuck behind bulk. */
typedef enum lane {
    CONTROL_LANE,
    BULK_LANE,
} lane;

static inline machine_set only(machine number) {
    return number < MAX_MACHINES ? (machine_set)1 << number : 0;
}

static inline bool is_among(machine number, machine_set set) {
    return (set & only(number)) != 0;
}

static inline unsigned count_machines(machine_set set) {
    return (unsigned)__builtin_popcountll(set);
}

static inline machine first_machine(machine_set set) {
    return set ? (machine)__builtin_ctzll(set) : NO_MACHINE;
}

static inline machine next_machine(machine_set set, machine after) {
    return first_machine(set >> after >> 1 << after << 1);
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define EACH_MACHINE(each, set)                                                                    \
    for (machine each = first_machine(set); each != NO_MACHINE; each = next_machine(set, each))
/* NOLINTEND(bugprone-macro-parentheses) */

/* For the name of a machine, or of a fleet. It must be safe in a spec, a path and a key of etcd.
 * Fails with ROTA_INVALID. */
rota_status check_machine_name(const char *name, rota_error *error);

#endif
