/* Turns a manifest into a program. This is what a step's parser has to work with. */
#ifndef ROTA_PROGRAM_LOADER_H
#define ROTA_PROGRAM_LOADER_H

#include "base/error.h"
#include "program/fields.h"
#include "program/program.h"

typedef enum rota_span_role {
    ROTA_SPAN_OF_OTHER, /* code, or initial state */
    ROTA_SPAN_OF_CONSTANT,
    ROTA_SPAN_OF_PARAM,
} rota_span_role;

typedef struct rota_loaded_span {
    struct rota_loaded_span *next;
    rota_bytes bytes;
    rota_span_role role;
} rota_loaded_span;

typedef struct rota_loader {
    rota_program *program;
    rota_error *error;
    rota_load_purpose purpose;
    bool has_opaque_code; /* C kernels, which are found by name */
    json_t *kernels;      /* otherwise XLA's, by name */
    json_t *shared_names; /* of constants and state: name to buffer */
    json_t *packed_keys;  /* what steps may share, such as packed weights, by a description of it */
    json_t *manifest;
    size_t most_guest_operands; /* of a step */

    /* Of the variant being loaded. */
    rota_entry *entry;
    rota_variant *variant;
    size_t rows;    /* the axis that goes in front of its ports and what it carries, or 0 */
    json_t *member; /* the buffers that an iterative entry keeps for each request, or null */
    json_t *names;
    json_t *plans;        /* name to steps */
    json_t *loaded_plans; /* name to plan, or to null while it is being loaded */
    size_t operand_room;
    unsigned depth;
    bool is_read_only; /* to the state */
    bool is_in_part;   /* of a frame, which must come out the same on any instance */
} rota_loader;

/* Fills in a program whose `file` is open. After a failure it can still be released. */
rota_status rota_load_manifest(rota_program *program, rota_load_purpose purpose, rota_error *error);

/* Whether prepared and packed weights get addresses. Their values may come later, so no loader
 * reads a constant's. */
static inline bool rota_places_derived(const rota_loader *loader) {
    return loader->purpose == ROTA_TO_RUN ||
           loader->program->file.derived.source != ROTA_DERIVED_OWN;
}

#define rota_refuse(loader, ...) rota_fail((loader)->error, ROTA_BAD_PROGRAM, __VA_ARGS__)

/* Points `pointer` at `count` zeroed items that live as long as the program, or returns. */
#define ROTA_KEEP(loader, pointer, count)                                                          \
    do {                                                                                           \
        (pointer) = rota_arena_alloc(&(loader)->program->arena, count, sizeof *(pointer));         \
        if (!(pointer))                                                                            \
            return rota_fail_memory((loader)->error);                                              \
    } while (0)

/* Replaces `*text`, unless it is null, by a copy that lives as long as the program. */
rota_status rota_keep_text(rota_loader *loader, const char **text);

/* Tables from a name to a pointer, for use while loading. */
rota_status rota_table_set(rota_loader *loader, json_t *table, const char *name, const void *value);
void *rota_table_get(json_t *table, const char *name);

/* Reads {"offset", "size"} as a part of the data section. */
rota_status rota_load_span(rota_loader *loader, json_t *span, rota_bytes *bytes);

/* targets.c: takes the best that can run here, and puts its keys at the manifest's top level. */
rota_status rota_choose_target(rota_loader *loader);

/* entries.c */

/* Loads the list of definitions, once the state has been loaded. */
rota_status rota_load_entries(rota_loader *loader, json_t *list);

/* Makes the program's next entry `loader->entry`. */
rota_status rota_add_entry(rota_loader *loader, const char *name);

const char *rota_declared_entry_name(json_t *definition);

/* ports.c: gives `loader->entry` its ports, sizes and traits, once it has its variants. */
rota_status rota_complete_entry(rota_loader *loader);

/* variant.c */

/* Makes a new `loader->variant`, for a batch of `rows` unless that is 0, and appends it to `list`,
 * which is one of `loader->entry`'s. */
rota_status rota_add_variant(rota_loader *loader, rota_variants *list, size_t rows);

/* Reads its buffers and its steps from a definition. */
rota_status rota_load_variant(rota_loader *loader, json_t *definition);

/* Parses all of `text` as a formula of its sizes. */
rota_status rota_load_expression(rota_loader *loader, const char *text,
                                 const rota_expression **formula);

/* frames.c */

/* Reads "parts", and loads the state with the frame number after it. */
rota_status rota_load_frames_state(rota_loader *loader, json_t *manifest);

/* Loads "advance" or "part". */
rota_status rota_load_frames_stage(rota_loader *loader, json_t *definition);

/* Adds "main", from the definitions of those two. Either may be null, which is refused. */
rota_status rota_add_frames_main(rota_loader *loader, json_t *advance, json_t *part);

/* hosting.c */
rota_status rota_load_counters(rota_loader *loader, json_t *list);

/* Once the kind is known. `word` may be null. */
rota_status rota_load_backends(rota_loader *loader, json_t *list);
rota_status rota_load_place(rota_loader *loader, const char *word);

/* code/code.c */
rota_status rota_load_code(rota_loader *loader, json_t *code);
rota_status rota_load_symbol(rota_loader *loader, const char *name, rota_symbol_use use,
                             rota_symbol *symbol);

/* buffers.c */
rota_status rota_load_buffers(rota_loader *loader, json_t *list, rota_buffer_kind kind,
                              rota_buffers *buffers);

/* Lets steps name "@mailbox". */
rota_status rota_offer_mailbox(rota_loader *loader);

/* Lets steps name "@sizes". */
rota_status rota_offer_sizes(rota_loader *loader);

/* Loads, with `loader->rows` rows, a session's state if the program has sessions, and the member.
 * Steps then see those rows by the same names. */
rota_status rota_load_carried(rota_loader *loader, rota_buffers *carried);

/* Whether a buffer of the variant that is being loaded is a piece of the state, or rows of one. */
bool rota_is_state(const rota_loader *loader, const rota_buffer *buffer);

typedef enum rota_access {
    ROTA_READS = 0,
    ROTA_WRITES = 1,
    ROTA_STRIDED = 2,    /* the step can follow strides; otherwise the operand must be dense */
    ROTA_ALIGNED = 4,    /* the step hands the address to compiled code */
    ROTA_BY_ROW = 8,     /* the step finds each index of the first axis by rota_row_table */
    ROTA_UPDATES = 16,   /* it writes only parts, tells the undo log, and skips padding's homes */
    ROTA_CLEARS = 32,    /* it writes zeros, and leaves pages untouched if it can */
    ROTA_RELAXED = 64,   /* with that: the code takes any address that suits the elements */
    ROTA_IN_GUEST = 128, /* the code is a guest's */
} rota_access;

/* Gives `step` its next operand, and copies it to `operand` unless that is null. A step takes all
 * its operands before it loads any plan. */
rota_status rota_load_operand(rota_loader *loader, rota_step *step, const char *key, json_t *json,
                              unsigned access, rota_operand *operand);
rota_status rota_load_operands(rota_loader *loader, rota_step *step, const char *key, json_t *list,
                               unsigned access);

/* The same for all of a buffer, in a step that the loader adds. Any buffer may be written. */
rota_status rota_add_whole_operand(rota_loader *loader, rota_step *step, rota_buffer *buffer,
                                   rota_access access);

const rota_operand *rota_step_operand(const rota_loader *loader, const rota_step *step,
                                      size_t index);

bool rota_operands_overlap(const rota_operand *a, const rota_operand *b);

/* plan.c */
ROTA_COLD rota_status rota_load_plan(rota_loader *loader, json_t *steps, rota_plan *plan);

/* params_loading.c */

/* After the constants, and before any other span. */
rota_status rota_load_params(rota_loader *loader, json_t *list);
rota_status rota_load_quantization(rota_loader *loader, json_t *json, rota_buffer *param);

/* After all spans. */
rota_status rota_check_param_spans(rota_loader *loader);

/* prepare.c: loads "prepare" before the entries, and runs it if that is this load's to do. */
rota_status rota_load_prepare(rota_loader *loader, json_t *body);

#endif
