/* A program's life, and what callers may ask of it. */
#include "program/program.h"

#include "base/error.h"
#include "program/loader.h"

#include <stdlib.h>
#include <string.h>

static rota_status load(rota_file *file, rota_overlay overlay, rota_load_purpose purpose,
                        rota_program **loaded, rota_error *error) {
    rota_program *program = calloc(1, sizeof *program);
    if (!program) {
        rota_file_close(file);
        rota_pages_unmap(&overlay.pages);
        return rota_fail_memory(error);
    }
    atomic_init(&program->references, 1);
    program->file = *file;
    program->overlay = overlay;
    rota_program_retain(overlay.origin);
    program->is_runnable = purpose == ROTA_TO_RUN;
    rota_status status = rota_load_manifest(program, purpose, error);
    if (status == ROTA_OK)
        *loaded = program;
    else
        rota_program_release(program);
    return status;
}

rota_status rota_program_from_file(rota_file *file, rota_load_purpose purpose,
                                   rota_program **program, rota_error *error) {
    return load(file, (rota_overlay){0}, purpose, program, error);
}

rota_status rota_program_from_overlay(rota_overlay overlay, rota_program **program,
                                      rota_error *error) {
    rota_file borrowed = overlay.origin->file;
    borrowed.pages = (rota_pages){0};
    borrowed.library = NULL;
    return load(&borrowed, overlay, ROTA_TO_RUN, program, error);
}

rota_status rota_program_load(const char *path, rota_program **program, rota_error *error) {
    *program = NULL;
    if (!path)
        return rota_fail(error, ROTA_INVALID, "the path is null");
    rota_file file;
    ROTA_TRY_IN(rota_file_open(path, &file, error), error, "%s", path);
    ROTA_TRY_IN(rota_program_from_file(&file, ROTA_TO_RUN, program, error), error, "%s", path);
    return ROTA_OK;
}

rota_status rota_program_load_memory(const void *bytes, size_t size, rota_program **program,
                                     rota_error *error) {
    *program = NULL;
    if (!bytes && size > 0)
        return rota_fail(error, ROTA_INVALID, "the program's bytes are null");
    rota_file file;
    ROTA_TRY(rota_file_copy((rota_bytes){bytes, size}, &file, error));
    return rota_program_from_file(&file, ROTA_TO_RUN, program, error);
}

void rota_program_retain(rota_program *program) {
    if (program)
        atomic_fetch_add_explicit(&program->references, 1, memory_order_relaxed);
}

void rota_program_release(rota_program *program) {
    if (!program || atomic_fetch_sub_explicit(&program->references, 1, memory_order_acq_rel) != 1)
        return;
    for (size_t i = 0; i < program->variants.count; i++)
        free(program->variants.items[i]->operands);
    if (program->prepare)
        free(program->prepare->operands);
    rota_code_unload(&program->code);
    rota_pages_unmap(&program->packed.pages);
    rota_pages_unmap(&program->prepared_pages);
    rota_pages_unmap(&program->overlay.pages);
    rota_program_release(program->overlay.origin);
    rota_arena_free(&program->arena);
    rota_file_close(&program->file);
    free(program);
}

bool rota_program_is_parallel(const rota_program *program) {
    for (size_t i = 0; i < program->entry_count; i++)
        if (program->entries[i].is_parallel)
            return true;
    return false;
}

bool rota_program_may_not_end(const rota_program *program) {
    for (size_t i = 0; i < program->entry_count; i++)
        if (program->entries[i].may_not_end)
            return true;
    return false;
}

const rota_entry *rota_program_find_entry(const rota_program *program, const char *name) {
    for (size_t i = 0; name && i < program->entry_count; i++)
        if (strcmp(program->entries[i].name, name) == 0)
            return &program->entries[i];
    return NULL;
}

size_t rota_program_entry_count(const rota_program *program) {
    return program->listed_count;
}

const rota_entry *rota_program_entry(const rota_program *program, size_t index) {
    return index < program->listed_count ? &program->entries[index] : NULL;
}

const rota_entry *rota_program_main(const rota_program *program) {
    return program->main;
}

static const rota_port *port(const rota_buffers *buffers, size_t index) {
    return index < buffers->count ? &buffers->items[index].port : NULL;
}

rota_kind rota_program_kind(const rota_program *program) {
    bool is_iterative = program->main && program->main->kind == ROTA_KIND_ITERATIVE;
    return is_iterative ? ROTA_KIND_ITERATIVE : program->kind;
}

const char *rota_kind_name(rota_kind kind) {
    switch (kind) {
    case ROTA_KIND_FUNCTION:
        return "function";
    case ROTA_KIND_STATEFUL:
        return "stateful";
    case ROTA_KIND_ITERATIVE:
        return "iterative";
    case ROTA_KIND_FRAMES:
        return "frames";
    }
    return "?";
}

size_t rota_program_part_count(const rota_program *program) {
    return program->frames.part_count;
}

rota_place rota_program_place(const rota_program *program) {
    return program->place;
}

const char *rota_place_name(rota_place place) {
    switch (place) {
    case ROTA_PLACE_LOCAL:
        return "local";
    case ROTA_PLACE_PIN:
        return "pin";
    case ROTA_PLACE_SPLIT:
        return "split";
    }
    return "?";
}

/* What stands for the default entry of a program that has none. */
static const rota_entry *main_or_empty(const rota_program *program) {
    static const size_t one = 1;
    static const rota_entry empty = {.batch_count = 1, .batch = &one, .max_steps = 1};
    return program->main ? program->main : &empty;
}

size_t rota_program_batch_size_count(const rota_program *program) {
    return main_or_empty(program)->batch_count;
}

size_t rota_program_batch_size(const rota_program *program, size_t index) {
    return rota_entry_batch_size(main_or_empty(program), index);
}

uint64_t rota_program_max_steps(const rota_program *program) {
    return main_or_empty(program)->max_steps;
}

bool rota_program_is_invariant(const rota_program *program) {
    return main_or_empty(program)->is_invariant;
}

size_t rota_program_input_count(const rota_program *program) {
    return main_or_empty(program)->inputs.count;
}

const rota_port *rota_program_input(const rota_program *program, size_t index) {
    return port(&main_or_empty(program)->inputs, index);
}

size_t rota_program_output_count(const rota_program *program) {
    return main_or_empty(program)->outputs.count;
}

const rota_port *rota_program_output(const rota_program *program, size_t index) {
    return port(&main_or_empty(program)->outputs, index);
}

bool rota_program_has_sessions(const rota_program *program) {
    return program->has_sessions;
}

size_t rota_program_param_count(const rota_program *program) {
    return program->params.count;
}

const rota_port *rota_program_param(const rota_program *program, size_t index) {
    return port(&program->params, index);
}

size_t rota_program_state_count(const rota_program *program) {
    return program->state.count;
}

const rota_port *rota_program_state(const rota_program *program, size_t index) {
    return port(&program->state, index);
}

size_t rota_program_counter_count(const rota_program *program) {
    return program->counter_count;
}

const char *rota_program_counter_name(const rota_program *program, size_t index) {
    return index < program->counter_count ? program->counter_names[index] : NULL;
}

const char *rota_entry_name(const rota_entry *entry) {
    return entry->name;
}

size_t rota_entry_input_count(const rota_entry *entry) {
    return entry->inputs.count;
}

const rota_port *rota_entry_input(const rota_entry *entry, size_t index) {
    return port(&entry->inputs, index);
}

size_t rota_entry_output_count(const rota_entry *entry) {
    return entry->outputs.count;
}

const rota_port *rota_entry_output(const rota_entry *entry, size_t index) {
    return port(&entry->outputs, index);
}

rota_kind rota_entry_kind(const rota_entry *entry) {
    return entry->kind;
}

bool rota_entry_reads_state(const rota_entry *entry) {
    return entry->reads_state;
}

bool rota_entry_writes_state(const rota_entry *entry) {
    return entry->writes_state;
}

size_t rota_entry_batch_size_count(const rota_entry *entry) {
    return entry->batch_count;
}

size_t rota_entry_batch_size(const rota_entry *entry, size_t index) {
    return index < entry->batch_count ? entry->batch[index] : 0;
}

uint64_t rota_entry_max_steps(const rota_entry *entry) {
    return entry->max_steps;
}

size_t rota_entry_size_count(const rota_entry *entry) {
    return entry->size_count;
}

const char *rota_entry_size_name(const rota_entry *entry, size_t index) {
    return index < entry->size_count ? entry->size_names[index] : NULL;
}

int64_t rota_entry_size_bound(const rota_entry *entry, size_t index) {
    return index < entry->size_count ? entry->bounds.of[index] : 0;
}
