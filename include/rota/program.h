/* A program: the contents of one .rota file. It is immutable, so any thread may read it, and all
 * its instances share its code and weights.
 *
 * A program holds machine code, and loading one is as much an act of trust as loading a shared
 * library. The checksum catches damage, not malice. */
#ifndef ROTA_PROGRAM_H
#define ROTA_PROGRAM_H

#include "base.h"
#include "kernel.h"
#include "tensor.h"

ROTA_BEGIN_DECLS

typedef struct rota_program rota_program;

/* A named function of a program. It lives as long as the program. */
typedef struct rota_entry rota_entry;

/* The name and type of an input, an output, a parameter or a piece of state. An axis that varies is
 * given at its largest. It lives as long as the program. */
typedef struct rota_port {
    const char *name;
    rota_type type;
} rota_port;

/* The numbers are kept for good. Later releases may add to them. */
typedef enum rota_kind {
    ROTA_KIND_FUNCTION = 1,  /* A request is one call, which depends on no other. */
    ROTA_KIND_STATEFUL = 2,  /* A request is one call, which sees the state that the last left. */
    ROTA_KIND_ITERATIVE = 3, /* A request begins, and then takes steps until it is done. */
    ROTA_KIND_FRAMES = 4,    /* A request advances the state, and gives a frame in equal parts. */
} rota_kind;

/* The most that a fleet may do with a program. Each allows those before it. */
typedef enum rota_place {
    ROTA_PLACE_LOCAL = 0, /* Each machine runs it independently. */
    ROTA_PLACE_PIN = 1,   /* One machine may run it for all. It is stateful or frames. */
    ROTA_PLACE_SPLIT = 2, /* Machines may share out the parts of its frames. */
} rota_place;

#define ROTA_MAX_BATCH 65536    /* requests in one step */
#define ROTA_MAX_BATCH_SIZES 64 /* in one entry */
#define ROTA_MAX_PARTS 32       /* in one frame */
#define ROTA_MAX_SIZES 8        /* named ones, in one entry */

/* Reads the file at `path`, checks it, and prepares its code and weights.
 *
 * The caller owns one reference to `*program`. The program has a copy of its own, so nothing that
 * is done to the file afterwards changes it. Any thread. Fails with ROTA_NOT_FOUND,
 * ROTA_SYSTEM, ROTA_BAD_PROGRAM, ROTA_UNSUPPORTED, ROTA_LIMIT or ROTA_NO_MEMORY. */
ROTA_API rota_status rota_program_load(const char *path, rota_program **program, rota_error *error);

/* The same from `size` bytes in memory. They are copied, so the caller may free them at once. */
ROTA_API rota_status rota_program_load_memory(const void *bytes, size_t size,
                                              rota_program **program, rota_error *error);

/* Add and drop a reference. Each instance holds one of its own. Any thread. Null is ignored. */
ROTA_API void rota_program_retain(rota_program *program);
ROTA_API void rota_program_release(rota_program *program);

/* The functions below cannot fail. They give null for a name or an index that does not exist. */

ROTA_API rota_kind rota_program_kind(const rota_program *program);

/* A static word such as "iterative", or "?" for a number that is no kind. */
ROTA_API const char *rota_kind_name(rota_kind kind);

/* How many parts a frame has; 0 unless it is a frames program. */
ROTA_API size_t rota_program_part_count(const rota_program *program);

ROTA_API rota_place rota_program_place(const rota_program *program);

/* "local", "pin" or "split", or "?" for a number that is no place. */
ROTA_API const char *rota_place_name(rota_place place);

/* The default entry: "main", or else the only one. Null if there is neither. The functions from
 * here to `rota_program_output` speak of it. */
ROTA_API const rota_entry *rota_program_main(const rota_program *program);

/* The numbers of requests that the program can step at once, in rising order; 0 past the last.
 * A program that was made without batch sizes has the one size 1. */
ROTA_API size_t rota_program_batch_size_count(const rota_program *program);
ROTA_API size_t rota_program_batch_size(const rota_program *program, size_t index);

/* The most steps that a request may take. It is 1 unless the program is iterative. */
ROTA_API uint64_t rota_program_max_steps(const rota_program *program);

/* Whether the program promises a request the same bits alone and in any company. */
ROTA_API bool rota_program_is_invariant(const rota_program *program);

/* What one request takes and gives, with no batch axis. An iterative one gives its outputs at each
 * step. There are none if the program has several entries, and no "main" or "step" among them. */
ROTA_API size_t rota_program_input_count(const rota_program *program);
ROTA_API const rota_port *rota_program_input(const rota_program *program, size_t index);
ROTA_API size_t rota_program_output_count(const rota_program *program);
ROTA_API const rota_port *rota_program_output(const rota_program *program, size_t index);

/* A module has the entries that it was given. An exported function has the entry "main", which
 * takes one request, and one such as "main@8" for each batch size. An iterative program has
 * "begin", and one such as "step@8" for each size.
 *
 * A frames program has "advance", which takes the inputs and writes the state; "part", which takes
 * an i32[] index and only reads the state; and "main", which is "advance" and then every part, with
 * the parts joined along their first axis. An index out of range fails with ROTA_INVALID. */
ROTA_API const rota_entry *rota_program_find_entry(const rota_program *program, const char *name);
ROTA_API size_t rota_program_entry_count(const rota_program *program);
ROTA_API const rota_entry *rota_program_entry(const rota_program *program, size_t index);

/* The state that each instance keeps between calls. A plain function has none. That of an
 * iterative program is its requests', with a leading axis of the largest batch size. The last
 * piece of a frames program's is the u64[] "frame_number", which counts successful advances. */
ROTA_API size_t rota_program_state_count(const rota_program *program);
ROTA_API const rota_port *rota_program_state(const rota_program *program, size_t index);

/* Whether calls of different sessions share a batch, and a server keeps a session for each client.
 */
ROTA_API bool rota_program_has_sessions(const rota_program *program);

/* The arrays that can be replaced without compiling. */
ROTA_API size_t rota_program_param_count(const rota_program *program);
ROTA_API const rota_port *rota_program_param(const rota_program *program, size_t index);

/* The counters that the program declares. Their names are distinct, and have 1 to 63 bytes. */
ROTA_API size_t rota_program_counter_count(const rota_program *program);
ROTA_API const char *rota_program_counter_name(const rota_program *program, size_t index);

ROTA_API const char *rota_entry_name(const rota_entry *entry);
ROTA_API size_t rota_entry_input_count(const rota_entry *entry);
ROTA_API const rota_port *rota_entry_input(const rota_entry *entry, size_t index);
ROTA_API size_t rota_entry_output_count(const rota_entry *entry);
ROTA_API const rota_port *rota_entry_output(const rota_entry *entry, size_t index);

/* An entry that only reads the state is a function. */
ROTA_API rota_kind rota_entry_kind(const rota_entry *entry);
ROTA_API bool rota_entry_reads_state(const rota_entry *entry);
ROTA_API bool rota_entry_writes_state(const rota_entry *entry);

/* As those of the program, for any entry. */
ROTA_API size_t rota_entry_batch_size_count(const rota_entry *entry);
ROTA_API size_t rota_entry_batch_size(const rota_entry *entry, size_t index);
ROTA_API uint64_t rota_entry_max_steps(const rota_entry *entry);

/* The named sizes, such as "n", which each call's inputs settle; and the largest value of each. */
ROTA_API size_t rota_entry_size_count(const rota_entry *entry);
ROTA_API const char *rota_entry_size_name(const rota_entry *entry, size_t index);
ROTA_API int64_t rota_entry_size_bound(const rota_entry *entry, size_t index);

/* For a program's port: how that axis varies, such as "n" or "2*n", or "?" if no formula is known.
 * Null if it is fixed. */
ROTA_API const char *rota_port_axis(const rota_port *port, size_t axis);

/* Its type in words, such as "f32[n,3]". */
ROTA_API rota_text rota_port_text(const rota_port *port);

/* The type that output `index` has for inputs of these types; their data is not read. `type` then
 * points at `dims`. Any thread. Fails with ROTA_INVALID, as a call on those inputs would. */
ROTA_API rota_status rota_entry_output_type(const rota_entry *entry, const rota_tensor *inputs,
                                            size_t input_count, size_t index,
                                            int64_t dims[ROTA_MAX_RANK], rota_type *type,
                                            rota_error *error);

/* Find the index of a port, a piece of state or a parameter, such as "obs.pos". A name may be given
 * with or without its "out.", "state." or "params.". Any thread. Fail with ROTA_INVALID, and a
 * message that lists some names. */
ROTA_API rota_status rota_entry_find_input(const rota_entry *entry, const char *name, size_t *index,
                                           rota_error *error);
ROTA_API rota_status rota_entry_find_output(const rota_entry *entry, const char *name,
                                            size_t *index, rota_error *error);
ROTA_API rota_status rota_program_find_state(const rota_program *program, const char *name,
                                             size_t *index, rota_error *error);
ROTA_API rota_status rota_program_find_param(const rota_program *program, const char *name,
                                             size_t *index, rota_error *error);

ROTA_END_DECLS

#endif
