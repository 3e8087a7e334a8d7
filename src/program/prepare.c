/* The manifest's "prepare": steps that run once, at load, and whose outputs become constants. */
#include "base/checked.h"
#include "base/float_mode.h"
#include "program/step.h"

static rota_status load_body(rota_loader *loader, json_t *json) {
    ROTA_TRY(rota_read_fields(json, loader->error, ROTA_NEEDS(LIST, "outputs", NULL),
                              ROTA_MAY_HAVE(LIST, "scratch", NULL), ROTA_NEEDS(LIST, "steps", NULL),
                              ROTA_MAY_HAVE(OBJECT, "plans", NULL),
                              ROTA_MAY_HAVE(FLAG, "work_varies", NULL)));
    rota_program *program = loader->program;
    ROTA_KEEP(loader, loader->entry, 1);
    ROTA_KEEP(loader, program->prepare, 1);
    *loader->entry = (rota_entry){.program = program, .name = "prepare"};
    *program->prepare = (rota_variant){program, loader->entry};
    loader->variant = program->prepare;
    ROTA_TRY(rota_load_variant(loader, json));
    loader->entry = NULL;
    loader->variant = NULL;
    for (size_t i = 0; i < program->prepare->operand_count; i++) {
        const rota_buffer *buffer = program->prepare->operands[i].buffer;
        if (buffer->kind == ROTA_STATE || buffer->kind == ROTA_MAILBOX)
            return rota_refuse(loader, "it may read only parameters and constants, not \"%s\"",
                               buffer->port.name);
    }
    return ROTA_OK;
}

/* From here on, the outputs' ids name constants. */
static rota_status offer_outputs(rota_loader *loader) {
    const rota_buffers *outputs = &loader->program->prepare->outputs;
    rota_buffers *prepared = &loader->program->prepared;
    *prepared = (rota_buffers){NULL, 0, outputs->size};
    ROTA_KEEP(loader, prepared->items, outputs->count);
    for (; prepared->count < outputs->count; prepared->count++) {
        const rota_buffer *output = &outputs->items[prepared->count];
        prepared->items[prepared->count] =
            (rota_buffer){output->port, ROTA_CONSTANT, output->size, output->offset};
    }
    const char *id;
    json_t *unused;
    json_object_foreach(loader->names, id, unused) {
        const rota_buffer *buffer = rota_table_get(loader->names, id);
        if (buffer->kind == ROTA_OUTPUT)
            ROTA_TRY(rota_table_set(loader, loader->shared_names, id,
                                    &prepared->items[buffer - outputs->items]));
    }
    json_object_clear(loader->names);
    return ROTA_OK;
}

static rota_status run_body(const rota_variant *body, char *outputs, rota_error *error) {
    size_t workspace = rota_add_capped(body->shared_workspace, body->thread_workspace);
    size_t args_offset = rota_add_capped(body->scratch.size, workspace);
    rota_pages pages;
    ROTA_TRY(
        rota_pages_map(rota_add_capped(args_offset, body->operand_count * sizeof(rota_kernel_arg)),
                       &pages, error));
    rota_run run = {.args = (rota_kernel_arg *)(pages.data + args_offset),
                    .shared_workspace = pages.data + body->scratch.size,
                    .thread_workspace = pages.data + body->scratch.size + body->shared_workspace,
                    .error = error,
                    .live_rows = 1};
    for (size_t i = 0; i < body->operand_count; i++) {
        const rota_operand *operand = &body->operands[i];
        const rota_buffer *buffer = operand->buffer;
        char *data = buffer->kind == ROTA_CONSTANT ? (char *)buffer->value
                     : buffer->kind == ROTA_OUTPUT ? outputs + buffer->offset
                                                   : pages.data + buffer->offset;
        run.args[i] = (rota_kernel_arg){data + operand->offset, operand->size};
    }
    rota_float_mode mode = rota_float_mode_enter();
    rota_status status = rota_run_plan(&body->plan, &run);
    rota_float_mode_set(mode);
    rota_pages_unmap(&pages);
    return status;
}

static void set_values(rota_buffers *prepared, const char *memory) {
    for (size_t i = 0; i < prepared->count; i++)
        prepared->items[i].value = memory + prepared->items[i].offset;
}

static rota_status use_bundle(rota_program *program, rota_derived given, rota_error *error) {
    if (given.prepared.size != program->prepared.size)
        return rota_fail(error, ROTA_UNSUPPORTED,
                         "the worker and its host are of different builds");
    set_values(&program->prepared, given.prepared.data);
    if (given.source == ROTA_DERIVED_BUNDLED)
        return ROTA_OK;
    return run_body(program->prepare, (char *)given.prepared.data, error);
}

rota_status rota_load_prepare(rota_loader *loader, json_t *json) {
    rota_program *program = loader->program;
    ROTA_TRY(load_body(loader, json));
    ROTA_TRY(offer_outputs(loader));
    if (!rota_places_derived(loader))
        return ROTA_OK;
    const rota_overlay *overlay = &program->overlay;
    if (overlay->origin && !overlay->prepares) {
        set_values(&program->prepared, overlay->origin->prepared_pages.data);
        return ROTA_OK;
    }
    rota_derived given = program->file.derived;
    if (given.source == ROTA_DERIVED_BUNDLED || given.source == ROTA_DERIVED_TO_PREPARE)
        return use_bundle(program, given, loader->error);
    ROTA_TRY(rota_pages_map(program->prepared.size, &program->prepared_pages, loader->error));
    set_values(&program->prepared, program->prepared_pages.data);
    if (given.source == ROTA_DERIVED_DEFERRED)
        return ROTA_OK;
    ROTA_TRY(run_body(program->prepare, program->prepared_pages.data, loader->error));
    rota_freeze_pages(program->prepared_pages);
    return ROTA_OK;
}
