/* One definition in the manifest, loaded for some number of rows. */
#include "base/checked.h"
#include "program/loader.h"

#include <string.h>

rota_status rota_add_variant(rota_loader *loader, rota_variants *list, size_t rows) {
    rota_variants *all = &loader->program->variants;
    if (all->count == ROTA_MAX_VARIANTS || list->count == ROTA_MAX_ENTRIES)
        return rota_fail(loader->error, ROTA_LIMIT,
                         "past the limit of %d variants of an entry, or %d in all",
                         ROTA_MAX_ENTRIES, ROTA_MAX_VARIANTS);
    if ((all->count & (all->count - 1)) == 0) { /* it is full at each power of two */
        rota_variant **grown;
        ROTA_KEEP(loader, grown, 2 * all->count + 1);
        for (size_t i = 0; i < all->count; i++)
            grown[i] = all->items[i];
        all->items = grown;
    }
    ROTA_KEEP(loader, loader->variant, 1);
    *loader->variant = (rota_variant){loader->program, loader->entry, (uint32_t)all->count, rows};
    all->items[all->count++] = loader->variant;
    /* A list's variants are added in a row. */
    list->count++;
    list->items = all->items + all->count - list->count;
    loader->rows = rows;
    loader->operand_room = 0;
    return ROTA_OK;
}

rota_status rota_load_expression(rota_loader *loader, const char *text,
                                 const rota_expression **formula) {
    const char *at = text;
    ROTA_TRY(rota_expression_parse(&at, loader->entry->size_names, loader->variant->size_count,
                                   &loader->program->arena, formula, loader->error));
    return *at ? rota_refuse(loader, "\"%s\" is no formula of sizes", text) : ROTA_OK;
}

static rota_status load_range(rota_loader *loader, const char *name, json_t *range, size_t index) {
    bool is_pair = json_array_size(range) == 2;
    json_int_t least = is_pair ? json_integer_value(json_array_get(range, 0)) : 1;
    json_int_t most = json_integer_value(is_pair ? json_array_get(range, 1) : range);
    if (least < 1 || most < least || most > INT32_MAX)
        return rota_refuse(loader,
                           "size \"%s\" must be its largest value, or [least, largest], from 1 to "
                           "2^31 - 1",
                           name);
    loader->variant->least.of[index] = (int32_t)least;
    loader->variant->most.of[index] = (int32_t)most;
    return ROTA_OK;
}

/* The entry's first variant names the sizes, and their order. */
static rota_status load_sizes(rota_loader *loader, json_t *sizes) {
    rota_entry *entry = loader->entry;
    size_t count = json_object_size(sizes);
    if (count > ROTA_MAX_SIZES)
        return rota_fail(loader->error, ROTA_LIMIT, "%zu sizes is past the limit of %d", count,
                         ROTA_MAX_SIZES);
    if (entry->variants.count + entry->begins.count == 1)
        entry->size_count = count;
    bool is_step = entry->begins.count > 0 && entry->variants.count > 0;
    bool is_same = count == entry->size_count || (is_step && count == 0);
    size_t index = 0;
    const char *name;
    json_t *range;
    json_object_foreach(sizes, name, range) {
        if (strcmp(name, "rows") == 0)
            return rota_refuse(loader, "a size cannot be named \"rows\", which counts requests");
        if (is_same && !entry->size_names[index]) {
            entry->size_names[index] = name;
            ROTA_TRY(rota_keep_text(loader, &entry->size_names[index]));
        }
        is_same = is_same && strcmp(entry->size_names[index], name) == 0;
        ROTA_TRY(load_range(loader, name, range, index++));
    }
    if (!is_same)
        return rota_refuse(loader, "its definitions must have the same \"sizes\", in one order");
    loader->variant->size_count = count;
    return count > 0 ? rota_offer_sizes(loader) : ROTA_OK;
}

/* One row of a function's state is laid out as a session's, so it needs no copy. */
static rota_status load_carried(rota_loader *loader) {
    rota_buffers *carried = &loader->variant->carried;
    ROTA_TRY(rota_load_carried(loader, carried));
    bool is_plain = !loader->member && loader->rows == 1;
    for (size_t i = 0; i < carried->count; i++)
        if (is_plain)
            carried->items[i].kind = ROTA_STATE;
        else
            carried->items[i].offset = loader->entry->carried.items[i].offset;
    if (is_plain)
        *carried = (rota_buffers){0};
    return ROTA_OK;
}

static rota_status check_all_is_used(rota_loader *loader) {
    const rota_buffers *outputs = &loader->variant->outputs;
    for (size_t i = 0; i < outputs->count; i++)
        if (!outputs->items[i].is_written && outputs->items[i].size > 0)
            return rota_refuse(loader, "no step writes output \"%s\"", outputs->items[i].port.name);
    const char *name;
    json_t *plan;
    json_object_foreach(loader->plans, name, plan) {
        if (!json_object_get(loader->loaded_plans, name))
            return rota_refuse(loader, "no step calls plan \"%s\"", name);
    }
    return ROTA_OK;
}

rota_status rota_load_variant(rota_loader *loader, json_t *definition) {
    rota_variant *variant = loader->variant;
    json_t *inputs = NULL;
    json_t *outputs = NULL;
    json_t *scratch = NULL;
    json_t *steps = NULL;
    json_t *sizes = NULL;
    loader->plans = NULL;
    loader->is_read_only = false;
    json_object_clear(loader->names);
    json_object_clear(loader->loaded_plans);
    ROTA_TRY(rota_read_fields(
        definition, loader->error, ROTA_MAY_HAVE(TEXT, "name", NULL),
        ROTA_MAY_HAVE(LIST, "inputs", &inputs), ROTA_MAY_HAVE(LIST, "outputs", &outputs),
        ROTA_MAY_HAVE(LIST, "scratch", &scratch), ROTA_NEEDS(LIST, "steps", &steps),
        ROTA_MAY_HAVE(OBJECT, "plans", &loader->plans), ROTA_MAY_HAVE(OBJECT, "sizes", &sizes),
        ROTA_MAY_HAVE(LIST, "batch", NULL), ROTA_MAY_HAVE(FLAG, "invariant", NULL),
        ROTA_MAY_HAVE(FLAG, "read_only", &loader->is_read_only),
        ROTA_MAY_HAVE(FLAG, "work_varies", &variant->work_varies),
        {variant->rows ? "rows" : NULL, ROTA_FIELD_SIZE, false, NULL}));
    ROTA_TRY(load_sizes(loader, sizes));
    if (variant->rows)
        ROTA_TRY(load_carried(loader));
    if (loader->member && !variant->rows) {
        if (json_array_size(outputs) > 0)
            return rota_refuse(loader,
                               "it writes the \"member\" buffers, and has no other outputs");
        outputs = loader->member;
    }
    ROTA_TRY(rota_load_buffers(loader, inputs, ROTA_INPUT, &variant->inputs));
    ROTA_TRY(rota_load_buffers(loader, outputs, ROTA_OUTPUT, &variant->outputs));
    ROTA_TRY(rota_load_buffers(loader, scratch, ROTA_SCRATCH, &variant->scratch));
    ROTA_TRY(rota_load_plan(loader, steps, &variant->plan));
    variant->cost = variant->plan.cost;
    return check_all_is_used(loader);
}
