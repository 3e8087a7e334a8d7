/* The top of the manifest: the shared buffers and the entries. */
#include "program/loader.h"

#include "base/checked.h"
#include "base/json.h"
#include "ops/strip.h"
#include "program/caches.h"
#include "program/compare.h"
#include "program/packing.h"
#include "program/sources.h"

#include <stdlib.h>
#include <string.h>

rota_status rota_keep_text(rota_loader *loader, const char **text) {
    if (*text && !(*text = rota_arena_copy_text(&loader->program->arena, *text)))
        return rota_fail_memory(loader->error);
    return ROTA_OK;
}

rota_status rota_table_set(rota_loader *loader, json_t *table, const char *name,
                           const void *value) {
    if (json_object_set_new_nocheck(table, name, json_integer((json_int_t)(intptr_t)value)) != 0)
        return rota_fail_memory(loader->error);
    return ROTA_OK;
}

void *rota_table_get(json_t *table, const char *name) {
    return (void *)(intptr_t)json_integer_value(json_object_get(table, name));
}

rota_status rota_load_span(rota_loader *loader, json_t *span, rota_bytes *bytes) {
    size_t offset = 0;
    size_t size = 0;
    ROTA_TRY(rota_read_fields(span, loader->error, ROTA_NEEDS(SIZE, "offset", &offset),
                              ROTA_NEEDS(SIZE, "size", &size)));
    rota_bytes data = loader->program->file.data;
    if (!rota_within(offset, size, data.size))
        return rota_refuse(loader,
                           "offset %zu with size %zu is out of range: the data has %zu bytes",
                           offset, size, data.size);
    if (offset % ROTA_ALIGNMENT != 0)
        return rota_refuse(loader, "offset %zu is not a multiple of %d", offset, ROTA_ALIGNMENT);
    *bytes = (rota_bytes){data.data + offset, size};
    rota_loaded_span *loaded;
    ROTA_KEEP(loader, loaded, 1);
    *loaded = (rota_loaded_span){loader->program->spans, *bytes};
    loader->program->spans = loaded;
    return ROTA_OK;
}

static rota_status keep_python(rota_loader *loader, json_t *python) {
    if (!python)
        return ROTA_OK;
    size_t size = json_dumpb(python, NULL, 0, JSON_COMPACT);
    char *text;
    ROTA_KEEP(loader, text, size + 1);
    if (size == 0 || json_dumpb(python, text, size, JSON_COMPACT) != size)
        return rota_fail_memory(loader->error);
    loader->program->python = text;
    return ROTA_OK;
}

static rota_status load_state(rota_loader *loader, json_t *state) {
    rota_program *program = loader->program;
    if (json_object_get(loader->manifest, "parts"))
        ROTA_TRY(rota_load_frames_state(loader, loader->manifest));
    else
        ROTA_TRY(rota_load_buffers(loader, state, ROTA_STATE, &program->state));
    program->kind = program->state.count > 0 ? ROTA_KIND_STATEFUL : ROTA_KIND_FUNCTION;
    if (program->frames.part_count > 0)
        program->kind = ROTA_KIND_FRAMES;
    if (json_object_get(loader->manifest, "member")) {
        if (program->state.count > 0)
            return rota_refuse(loader, "\"member\" cannot go with \"state\" at the top level: give "
                                       "it to one of the \"entries\"");
        program->kind = ROTA_KIND_ITERATIVE;
        program->in_place = true;
    }
    if (program->has_sessions && program->kind != ROTA_KIND_STATEFUL)
        return rota_refuse(loader, "\"sessions\" goes with \"state\", and not with \"parts\"");
    return ROTA_OK;
}

static rota_status load_program(rota_loader *loader, json_t *manifest) {
    rota_program *program = loader->program;
    json_t *code = NULL;
    json_t *constants = NULL;
    json_t *params = NULL;
    json_t *prepare = NULL;
    json_t *state = NULL;
    json_t *entries = NULL;
    json_t *counters = NULL;
    json_t *backends = NULL;
    json_t *python = NULL;
    json_t *sources = NULL;
    const char *place = NULL;
    program->producer = "";
    ROTA_TRY(rota_choose_target(loader));
    ROTA_TRY(rota_read_fields(
        manifest, loader->error, ROTA_MAY_HAVE(TEXT, "producer", &program->producer),
        ROTA_NEEDS(OBJECT, "cpu", NULL), ROTA_MAY_HAVE(LIST, "targets", NULL),
        ROTA_MAY_HAVE(OBJECT, "code", &code), ROTA_MAY_HAVE(LIST, "constants", &constants),
        ROTA_MAY_HAVE(LIST, "params", &params), ROTA_MAY_HAVE(OBJECT, "prepare", &prepare),
        ROTA_MAY_HAVE(LIST, "state", &state),
        ROTA_MAY_HAVE(FLAG, "sessions", &program->has_sessions),
        ROTA_MAY_HAVE(FLAG, "in_place", &program->in_place), ROTA_NEEDS(LIST, "entries", &entries),
        ROTA_MAY_HAVE(LIST, "batch", NULL), ROTA_MAY_HAVE(FLAG, "invariant", NULL),
        ROTA_MAY_HAVE(LIST, "member", NULL), ROTA_MAY_HAVE(SIZE, "max_steps", NULL),
        ROTA_MAY_HAVE(SIZE, "parts", NULL), ROTA_MAY_HAVE(TEXT, "place", &place),
        ROTA_MAY_HAVE(LIST, "counters", &counters), ROTA_MAY_HAVE(LIST, "backends", &backends),
        ROTA_MAY_HAVE(OBJECT, "python", &python), ROTA_MAY_HAVE(OBJECT, "sources", &sources)));
    ROTA_TRY(rota_keep_text(loader, &program->producer));
    ROTA_TRY(keep_python(loader, python));
    ROTA_TRY_IN(rota_load_sources(loader, sources), loader->error, "\"sources\"");
    ROTA_TRY(rota_load_counters(loader, counters));
    ROTA_TRY(rota_offer_mailbox(loader));
    ROTA_TRY(rota_load_buffers(loader, constants, ROTA_CONSTANT, &program->constants));
    ROTA_TRY_IN(rota_load_params(loader, params), loader->error, "\"params\"");
    ROTA_TRY(load_state(loader, state));
    ROTA_TRY(rota_load_place(loader, place));
    if (code)
        ROTA_TRY_IN(rota_load_code(loader, code), loader->error, "code");
    ROTA_TRY_IN(rota_load_backends(loader, backends), loader->error, "\"backends\"");
    ROTA_TRY(rota_check_param_spans(loader));
    if (prepare)
        ROTA_TRY_IN(rota_load_prepare(loader, prepare), loader->error, "\"prepare\"");
    if (program->file.derived.source == ROTA_DERIVED_TO_PREPARE)
        return ROTA_OK;
    const rota_loaded_span *checked = program->spans;
    ROTA_TRY(rota_load_entries(loader, entries));
    if (program->spans != checked) /* by tapes */
        ROTA_TRY(rota_check_param_spans(loader));
    ROTA_TRY(rota_find_caches(loader));
    program->state_hash = rota_hash_ports(&program->state, 0);
    return rota_place_packed(loader);
}

rota_status rota_load_manifest(rota_program *program, rota_load_purpose purpose,
                               rota_error *error) {
    ROTA_TRY(rota_check_kernels_limit(error));
    rota_bytes text = program->file.manifest;
    rota_error problem;
    json_t *manifest;
    if (rota_json_parse(text.data, text.size, JSON_REJECT_DUPLICATES, &manifest, &problem))
        return problem.status == ROTA_NO_MEMORY
                   ? rota_fail_memory(error)
                   : rota_fail(error, ROTA_BAD_PROGRAM, "the manifest is not JSON: %s",
                               problem.message);

    rota_loader loader = {.program = program,
                          .error = error,
                          .purpose = purpose,
                          .manifest = manifest,
                          .shared_names = json_object(),
                          .packed_keys = json_object(),
                          .names = json_object(),
                          .loaded_plans = json_object()};
    rota_status status =
        loader.shared_names && loader.packed_keys && loader.names && loader.loaded_plans
            ? load_program(&loader, manifest)
            : rota_fail_memory(error);
    json_decref(loader.shared_names);
    json_decref(loader.packed_keys);
    json_decref(loader.names);
    json_decref(loader.loaded_plans);
    json_decref(manifest);
    if (status != ROTA_INVALID)
        return status;
    /* The layers below blame their caller, which here is the file. */
    if (error)
        error->status = ROTA_BAD_PROGRAM;
    return ROTA_BAD_PROGRAM;
}
