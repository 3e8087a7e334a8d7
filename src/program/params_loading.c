/* The manifest's "params", each of which has bytes of the file to itself. */
#include "base/checked.h"
#include "program/loader.h"

#include <stdlib.h>
#include <string.h>

static void set_roles(rota_loader *loader, rota_span_role role) {
    for (rota_loaded_span *span = loader->program->spans; span && span->role == ROTA_SPAN_OF_OTHER;
         span = span->next)
        span->role = role;
}

rota_status rota_load_quantization(rota_loader *loader, json_t *json, rota_buffer *param) {
    const char *format = NULL;
    size_t axis = 0;
    size_t block = 1;
    ROTA_TRY(
        rota_read_fields(json, loader->error, ROTA_NEEDS(TEXT, "format", &format),
                         ROTA_MAY_HAVE(SIZE, "axis", &axis), ROTA_MAY_HAVE(SIZE, "block", &block),
                         ROTA_NEEDS(TEXT, "values", NULL), ROTA_MAY_HAVE(TEXT, "scales", NULL)));
    if (json_object_get(json_object_get(loader->manifest, "code"), "source"))
        return rota_refuse(loader, "a program for devices cannot have quantized parameters");
    rota_quantization *quantization;
    ROTA_KEEP(loader, quantization, 1);
    param->quantization = quantization;
    return rota_quantization_init(quantization, format, param->port.type, axis, block,
                                  loader->error);
}

/* Offers steps some of a quantized parameter's bytes, whose axis of blocks is `divisor` times
 * shorter than the parameter's. */
static rota_status offer_part(rota_loader *loader, json_t *json, const char *key,
                              const rota_buffer *param, rota_dtype dtype, size_t divisor,
                              size_t offset) {
    const char *id = json_string_value(json_object_get(json, key));
    if (!id || rota_table_get(loader->shared_names, id))
        return rota_refuse(loader, "parameter \"%s\" needs an id of their own for its %s",
                           param->port.name, key);
    rota_type type = param->port.type;
    int64_t *dims;
    rota_buffer *part;
    ROTA_KEEP(loader, dims, type.rank);
    ROTA_KEEP(loader, part, 1);
    memcpy(dims, type.dims, type.rank * sizeof *dims);
    dims[json_integer_value(json_object_get(json, "axis"))] /= (int64_t)divisor;
    type = (rota_type){dtype, type.rank, dims};
    *part = (rota_buffer){{param->port.name, type},
                          ROTA_CONSTANT,
                          rota_type_size(type),
                          .value = param->value + offset};
    return rota_table_set(loader, loader->shared_names, id, part);
}

static rota_status offer_parts(rota_loader *loader, json_t *json, const rota_buffer *param) {
    const rota_quantization *form = param->quantization;
    rota_dtype dtype = form->bits == 16 ? ROTA_BF16 : form->bits == 8 ? ROTA_I8 : ROTA_U8;
    ROTA_TRY(offer_part(loader, json, "values", param, dtype, form->bits == 4 ? 2 : 1, 0));
    if (!form->has_scales)
        return ROTA_OK;
    return offer_part(loader, json, "scales", param, ROTA_BF16, form->block, form->scales_offset);
}

rota_status rota_load_params(rota_loader *loader, json_t *list) {
    rota_buffers *params = &loader->program->params;
    set_roles(loader, ROTA_SPAN_OF_CONSTANT);
    ROTA_TRY(rota_load_buffers(loader, list, ROTA_CONSTANT, params));
    set_roles(loader, ROTA_SPAN_OF_PARAM);
    const char **replaced = loader->program->overlay.values;
    json_t *names = json_object();
    rota_status status = names ? ROTA_OK : rota_fail_memory(loader->error);
    for (size_t i = 0; status == ROTA_OK && i < params->count; i++) {
        rota_buffer *param = &params->items[i];
        status = rota_table_get(names, param->port.name)
                     ? rota_refuse(loader, "two are named \"%s\"", param->port.name)
                     : rota_table_set(loader, names, param->port.name, param);
        if (replaced && replaced[i])
            param->value = replaced[i];
        if (status == ROTA_OK && param->quantization)
            status =
                offer_parts(loader, json_object_get(json_array_get(list, i), "quantized"), param);
    }
    json_decref(names);
    return status;
}

static int by_address(const void *left, const void *right) {
    const char *a = ((const rota_loaded_span *)left)->bytes.data;
    const char *b = ((const rota_loaded_span *)right)->bytes.data;
    return (a > b) - (a < b);
}

/* The first of the sorted spans that is a parameter's and shares bytes with another, or null. */
static const rota_loaded_span *find_shared(const rota_loaded_span *spans, size_t count) {
    const char *reach = NULL; /* of those before */
    for (size_t i = 0; i < count; i++) {
        const char *end = spans[i].bytes.data + spans[i].bytes.size;
        if (spans[i].role == ROTA_SPAN_OF_PARAM &&
            ((reach && spans[i].bytes.data < reach) ||
             (i + 1 < count && spans[i + 1].bytes.data < end)))
            return &spans[i];
        reach = reach && reach > end ? reach : end;
    }
    return NULL;
}

rota_status rota_check_param_spans(rota_loader *loader) {
    const rota_program *program = loader->program;
    if (program->params.count == 0 || program->overlay.origin)
        return ROTA_OK;
    size_t count = 0;
    for (const rota_loaded_span *span = loader->program->spans; span; span = span->next)
        count++;
    rota_loaded_span *spans = calloc(count + 1, sizeof *spans);
    if (!spans)
        return rota_fail_memory(loader->error);
    count = 0;
    for (const rota_loaded_span *span = loader->program->spans; span; span = span->next)
        if (span->bytes.size > 0)
            spans[count++] = *span;
    qsort(spans, count, sizeof *spans, by_address);
    const rota_loaded_span *shared = find_shared(spans, count);
    const char *address = shared ? shared->bytes.data : NULL;
    free(spans);
    for (size_t i = 0; address && i < program->params.count; i++)
        if (program->params.items[i].value == address && program->params.items[i].size > 0)
            return rota_refuse(loader, "parameter \"%s\" shares its bytes with another span",
                               program->params.items[i].port.name);
    return ROTA_OK;
}
