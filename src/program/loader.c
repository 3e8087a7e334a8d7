/* The top of the manifest: the CPU, the shared buffers and the entries. */
#include "program/loader.h"

#include "base/checked.h"
#include "base/cpu.h"
#include "base/json.h"

#include <stdio.h>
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
    return ROTA_OK;
}

static void append_word(char *list, size_t room, const char *word) {
    size_t used = strlen(list);
    snprintf(list + used, room - used, "%s%s", used ? " " : "", word);
}

static rota_status check_cpu(rota_loader *loader, json_t *cpu) {
    const char *arch = NULL;
    json_t *features = NULL;
    ROTA_TRY(rota_read_fields(cpu, loader->error, ROTA_NEEDS(TEXT, "arch", &arch),
                              ROTA_NEEDS(LIST, "features", &features)));
    bool will_run = loader->purpose == ROTA_TO_RUN;
    if (will_run && strcmp(arch, ROTA_ARCH) != 0)
        return rota_fail(loader->error, ROTA_UNSUPPORTED,
                         "the program is for %s, and this machine is " ROTA_ARCH, arch);
    char needed[400] = "";
    char missing[400] = "";
    size_t index;
    json_t *feature;
    json_array_foreach(features, index, feature) {
        const char *name = json_string_value(feature);
        if (!name || !*name)
            return rota_refuse(loader, "\"features\" must hold names");
        append_word(needed, sizeof needed, name);
        if (!rota_cpu_has(name))
            append_word(missing, sizeof missing, name);
    }
    if (will_run && *missing)
        return rota_fail(loader->error, ROTA_UNSUPPORTED,
                         "the program needs instructions that this CPU lacks: %s. Make it again "
                         "with a lower \"cpu\" level",
                         missing);
    loader->program->arch = arch;
    ROTA_TRY(rota_keep_text(loader, &loader->program->arch));
    loader->program->features = needed;
    return rota_keep_text(loader, &loader->program->features);
}

rota_status rota_load_entry_body(rota_loader *loader, json_t *json) {
    rota_entry *entry = loader->entry;
    json_t *inputs = NULL;
    json_t *outputs = NULL;
    json_t *scratch = NULL;
    json_t *steps = NULL;
    loader->plans = NULL;
    json_object_clear(loader->names);
    json_object_clear(loader->loaded_plans);
    ROTA_TRY(rota_read_fields(
        json, loader->error, ROTA_MAY_HAVE(TEXT, "name", NULL),
        ROTA_MAY_HAVE(LIST, "inputs", &inputs), ROTA_MAY_HAVE(LIST, "outputs", &outputs),
        ROTA_MAY_HAVE(LIST, "scratch", &scratch), ROTA_NEEDS(LIST, "steps", &steps),
        ROTA_MAY_HAVE(OBJECT, "plans", &loader->plans),
        ROTA_MAY_HAVE(FLAG, "work_varies", &entry->work_varies),
        {entry->rows ? "rows" : NULL, ROTA_FIELD_SIZE, false, NULL}));
    if (loader->member && entry->rows)
        ROTA_TRY(rota_load_member_rows(loader));
    if (loader->member && strcmp(entry->name, "begin") == 0) {
        if (json_array_size(outputs) > 0)
            return rota_refuse(loader,
                               "it writes the \"member\" buffers, and has no other outputs");
        outputs = loader->member;
    }
    ROTA_TRY(rota_load_buffers(loader, inputs, ROTA_INPUT, &entry->inputs));
    ROTA_TRY(rota_load_buffers(loader, outputs, ROTA_OUTPUT, &entry->outputs));
    ROTA_TRY(rota_load_buffers(loader, scratch, ROTA_SCRATCH, &entry->scratch));
    ROTA_TRY(rota_load_plan(loader, steps, &entry->plan));

    for (size_t i = 0; i < entry->outputs.count; i++) {
        const rota_buffer *output = &entry->outputs.items[i];
        uint32_t use = output->first_use;
        while (use && !entry->operands[use - 1].is_written)
            use = entry->operands[use - 1].next_use;
        if (!use && output->size > 0)
            return rota_refuse(loader, "no step writes output \"%s\"", output->port.name);
    }
    const char *name;
    json_t *plan;
    json_object_foreach(loader->plans, name, plan) {
        if (!json_object_get(loader->loaded_plans, name))
            return rota_refuse(loader, "no step calls plan \"%s\"", name);
    }
    return ROTA_OK;
}

rota_status rota_add_entry(rota_loader *loader, const char *name, size_t rows) {
    rota_program *program = loader->program;
    if (rota_program_find_entry(program, name))
        return rota_refuse(loader, "two entries are named \"%s\"", name);
    ROTA_TRY(rota_keep_text(loader, &name));
    loader->entry = &program->entries[program->entry_count++];
    *loader->entry = (rota_entry){.program = program, .name = name, .rows = rows};
    loader->rows = rows;
    loader->operand_room = 0;
    return ROTA_OK;
}

rota_status rota_load_entry(rota_loader *loader, json_t *json, const char *name, size_t rows) {
    ROTA_TRY(rota_add_entry(loader, name, rows));
    ROTA_TRY_IN(rota_load_entry_body(loader, json), loader->error, "entry \"%s\"", name);
    return ROTA_OK;
}

const char *rota_declared_entry_name(json_t *entry) {
    const char *name = json_string_value(json_object_get(entry, "name"));
    return name ? name : "main";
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

static rota_status load_program(rota_loader *loader, json_t *manifest) {
    rota_program *program = loader->program;
    json_t *cpu = NULL;
    json_t *code = NULL;
    json_t *constants = NULL;
    json_t *state = NULL;
    json_t *entries = NULL;
    json_t *counters = NULL;
    json_t *backends = NULL;
    json_t *python = NULL;
    const char *place = NULL;
    program->producer = "";
    ROTA_TRY(rota_read_fields(
        manifest, loader->error, ROTA_MAY_HAVE(TEXT, "producer", &program->producer),
        ROTA_NEEDS(OBJECT, "cpu", &cpu), ROTA_MAY_HAVE(OBJECT, "code", &code),
        ROTA_MAY_HAVE(LIST, "constants", &constants), ROTA_MAY_HAVE(LIST, "state", &state),
        ROTA_MAY_HAVE(FLAG, "in_place", &program->in_place), ROTA_NEEDS(LIST, "entries", &entries),
        ROTA_MAY_HAVE(LIST, "batch", NULL), ROTA_MAY_HAVE(FLAG, "invariant", NULL),
        ROTA_MAY_HAVE(LIST, "member", NULL), ROTA_MAY_HAVE(SIZE, "max_steps", NULL),
        ROTA_MAY_HAVE(SIZE, "parts", NULL), ROTA_MAY_HAVE(TEXT, "place", &place),
        ROTA_MAY_HAVE(LIST, "counters", &counters), ROTA_MAY_HAVE(LIST, "backends", &backends),
        ROTA_MAY_HAVE(OBJECT, "python", &python)));
    ROTA_TRY(rota_keep_text(loader, &program->producer));
    ROTA_TRY(keep_python(loader, python));
    ROTA_TRY(check_cpu(loader, cpu));
    ROTA_TRY(rota_load_counters(loader, counters));
    ROTA_TRY(rota_offer_mailbox(loader));
    ROTA_TRY(rota_load_buffers(loader, constants, ROTA_CONSTANT, &program->constants));
    if (json_object_get(manifest, "parts"))
        ROTA_TRY(rota_load_frames_state(loader, manifest));
    else
        ROTA_TRY(rota_load_buffers(loader, state, ROTA_STATE, &program->state));
    ROTA_TRY(rota_load_batching(loader, manifest));
    ROTA_TRY(rota_load_place(loader, place));
    if (code)
        ROTA_TRY_IN(rota_load_code(loader, code), loader->error, "code");
    ROTA_TRY_IN(rota_load_backends(loader, backends), loader->error, "\"backends\"");
    ROTA_TRY(rota_load_entries(loader, entries));
    return loader->purpose == ROTA_TO_RUN ? rota_pack_now(loader) : ROTA_OK;
}

rota_status rota_load_manifest(rota_program *program, rota_load_purpose purpose,
                               rota_error *error) {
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
