#include "store/models.h"

#include "base/error.h"
#include "store/store.h"

#include <string.h>

static bool is_named_main(const rota_entry *entry) {
    return strcmp(entry->name, "main") == 0;
}

const rota_entry *entry_of_model(const rota_program *program, const char *name, const char *model) {
    size_t length = strlen(name);
    if (strncmp(model, name, length) != 0 || (model[length] && model[length] != '.'))
        return NULL;
    const char *rest = model + length;
    if (!*rest)
        return program->main;
    for (size_t i = 0; i < program->entry_count; i++) {
        const rota_entry *entry = &program->entries[i];
        if (!entry->is_stage && strcmp(entry->name, rest + 1) == 0)
            return entry;
    }
    return NULL;
}

json_t *model_of_entry(const char *name, const rota_entry *entry) {
    return is_named_main(entry) ? json_string(name) : json_sprintf("%s.%s", name, entry->name);
}

/* The key is left out for a program whose only model is its own name. */
void record_models(json_t *record, const char *name, const rota_program *program) {
    json_t *models = program->main ? json_pack("[s]", name) : json_array();
    for (size_t i = 0; i < program->entry_count; i++) {
        const rota_entry *entry = &program->entries[i];
        if (!entry->is_stage && !is_named_main(entry))
            json_array_append_new(models, model_of_entry(name, entry));
    }
    if (program->main && json_array_size(models) == 1)
        json_object_del(record, "models");
    else
        json_object_set(record, "models", models);
    json_decref(models);
}

size_t count_models(json_t *record) {
    json_t *models = json_object_get(record, "models");
    return models ? json_array_size(models) : 1;
}

const char *model_at(json_t *record, const char *name, size_t index) {
    const char *model = json_string_value(json_array_get(json_object_get(record, "models"), index));
    return model ? model : name;
}

bool has_model(json_t *record, const char *name, const char *model) {
    for (size_t i = 0, count = count_models(record); i < count; i++)
        if (strcmp(model_at(record, name, i), model) == 0)
            return true;
    return false;
}

/* A name that both programs have, or null. */
static const char *find_clash(const char *name, json_t *record, const char *other, json_t *its) {
    if (has_model(its, other, name))
        return name;
    for (size_t i = 0, count = count_models(record); i < count; i++) {
        const char *model = model_at(record, name, i);
        if (strcmp(model, other) == 0 || has_model(its, other, model))
            return model;
    }
    return NULL;
}

/* Only a new file is checked, so that programs which 0.1.0 stored side by side can be managed. */
rota_status check_names_are_free(json_t *programs, const char *name, json_t *record,
                                 rota_error *error) {
    json_t *stored = json_object_get(programs, name);
    if (strcmp(record_text(stored, "file"), record_text(record, "file")) == 0)
        return ROTA_OK;
    const char *other;
    json_t *its;
    json_object_foreach(programs, other, its) {
        const char *clash = its == stored ? NULL : find_clash(name, record, other, its);
        if (clash)
            return rota_fail(error, ROTA_INVALID,
                             "the name \"%s\" is taken by the program \"%s\": give this one "
                             "another name, or delete that one",
                             clash, other);
    }
    return ROTA_OK;
}
