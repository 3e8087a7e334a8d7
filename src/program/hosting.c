/* The manifest's keys for whatever hosts a program. Calls do not depend on them. */
#include "program/loader.h"

#include <string.h>

rota_status rota_load_counters(rota_loader *loader, json_t *list) {
    rota_program *program = loader->program;
    if (json_array_size(list) > ROTA_MAX_COUNTERS)
        return rota_fail(loader->error, ROTA_LIMIT, "%zu counters is past the limit of %d",
                         json_array_size(list), ROTA_MAX_COUNTERS);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *name = json_string_value(json_array_get(list, i));
        if (!name || !*name)
            return rota_refuse(loader, "\"counters\" must hold names, and item %zu is %s", i,
                               name ? "empty" : "not a string");
        if (strlen(name) > ROTA_MAX_COUNTER_NAME)
            return rota_fail(loader->error, ROTA_LIMIT,
                             "the name of counter %zu has %zu bytes, which is past the limit of %d",
                             i, strlen(name), ROTA_MAX_COUNTER_NAME);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcmp(program->counter_names[earlier], name) == 0)
                return rota_refuse(loader, "two counters are named \"%s\"", name);
        ROTA_TRY(rota_keep_text(loader, &name));
        program->counter_names[program->counter_count++] = name;
    }
    return ROTA_OK;
}

/* A program may not choose to run outside the sandbox. */
rota_status rota_load_backends(rota_loader *loader, json_t *list) {
    rota_backend_list *backends = &loader->program->backends;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *name = json_string_value(json_array_get(list, i));
        if (!name)
            return rota_refuse(loader, "item %zu is not a string", i);
        ROTA_TRY(rota_backends_parse(name, backends, loader->error));
        if (backends->items->kind == ROTA_ON_THREAD)
            return rota_refuse(loader, "only the host may choose \"thread\", which has no sandbox");
    }
    const rota_code *code = &loader->program->code;
    for (size_t i = 0; i < backends->count; i++)
        if (rota_is_device(backends->items[i].kind) && code->size > 0 && code->source.size == 0)
            return rota_refuse(loader, "for %s, every source must include <rota/portable.h>",
                               rota_backend_name(backends->items[i].kind));
    return ROTA_OK;
}

rota_status rota_load_place(rota_loader *loader, const char *word) {
    rota_program *program = loader->program;
    rota_kind kind = program->kind;
    if (!word)
        return ROTA_OK;
    if (strcmp(word, rota_place_name(ROTA_PLACE_PIN)) == 0)
        program->place = ROTA_PLACE_PIN;
    else if (strcmp(word, rota_place_name(ROTA_PLACE_SPLIT)) == 0)
        program->place = ROTA_PLACE_SPLIT;
    else
        return rota_refuse(loader, "\"place\" must be \"pin\" or \"split\", not \"%s\"", word);

    if (kind == ROTA_KIND_FRAMES)
        return ROTA_OK;
    if (program->place == ROTA_PLACE_SPLIT)
        return rota_refuse(loader,
                           "\"place\": \"split\" shares out the \"parts\" of a frames program, and "
                           "this one's kind is %s",
                           rota_kind_name(kind));
    if (kind != ROTA_KIND_STATEFUL)
        return rota_refuse(loader,
                           "\"place\": \"pin\" keeps the state of a stateful or frames program on "
                           "one machine, and this one's kind is %s",
                           rota_kind_name(kind));
    return ROTA_OK;
}
