#include "formats/named_arrays.h"

#include "base/checked.h"
#include "formats/contents.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "formats/safetensors.h"

#include <stdio.h>

rota_status join_name(const char *branch, rota_bytes key, dotted *name, rota_error *error) {
    int length = snprintf(name->text, sizeof name->text, "%s%s%.*s", branch, *branch ? "." : "",
                          (int)rota_min(key.size, sizeof name->text), key.data);
    if (length > MAX_INPUT_NAME)
        return rota_fail(error, ROTA_LIMIT, "the name \"%.37s...\" is past the limit of %d bytes",
                         name->text, MAX_INPUT_NAME);
    return ROTA_OK;
}

static rota_status visit_member(void *context, const char *key, const stored_array *array,
                                rota_error *error) {
    const array_visitor *visitor = context;
    dotted name;
    ROTA_TRY(join_name(visitor->prefix, (rota_bytes){key, strlen(key)}, &name, error));
    /* np.savez numbers the arrays that it gets without names. */
    bool is_unnamed =
        strncmp(key, "arr_", 4) == 0 && !visitor->is_port(visitor->context, name.text);
    bool is_whole = *visitor->prefix && visitor->is_port(visitor->context, visitor->prefix);
    return visitor->visit(visitor->context, is_unnamed || is_whole ? visitor->prefix : name.text,
                          array, error);
}

/* What is often found where weights should be. */
static rota_status refuse_lookalike(rota_bytes contents, rota_error *error) {
    if (contents.size == 0)
        return rota_fail(error, ROTA_INVALID, "it is empty");
    if (starts_with(contents, "version https://git-lfs"))
        return rota_fail(error, ROTA_INVALID,
                         "it is a Git LFS pointer: fetch the file with `git lfs pull`");
    return ROTA_OK;
}

rota_status visit_archive(rota_bytes contents, const array_visitor *visitor, rota_error *error) {
    if (is_zip(contents))
        return read_npz(contents, visitor->expected, visit_member, (void *)visitor, error);
    if (is_safetensors(contents))
        return read_safetensors(contents, visit_member, (void *)visitor, error);
    ROTA_TRY(refuse_lookalike(contents, error));
    return rota_fail(error, ROTA_INVALID, "expected %s, and it begins as neither does",
                     visitor->expected);
}

/* Objects, and lists where the function takes a list, spell out dotted names. */
static rota_status visit_node(const array_visitor *visitor, json_outline *outline, const char *name,
                              json_node *json, rota_error *error) {
    bool is_list = node_is(json, '[');
    bool is_tensor = is_list && (!*name || visitor->is_port(visitor->context, name));
    bool is_branch = !is_tensor && (!*name || visitor->is_branch(visitor->context, name));
    if (!is_branch || !(is_list || node_is(json, '{')))
        return visitor->visit(visitor->context, name, &(stored_array){json, outline}, error);
    if (is_list)
        ROTA_TRY(outline_split_list(outline, json));
    size_t index = 0;
    for (json_node *item = json->first; item; item = item->next) {
        char number[24];
        rota_bytes key = item->key;
        if (is_list)
            key = (rota_bytes){number, (size_t)snprintf(number, sizeof number, "%zu", index++)};
        if (key.size == 0)
            return rota_fail(error, ROTA_INVALID, "a key is empty");
        dotted inner;
        ROTA_TRY(join_name(name, key, &inner, error));
        ROTA_TRY(visit_node(visitor, outline, inner.text, item, error));
    }
    return ROTA_OK;
}

static rota_status visit_json(rota_bytes text, const array_visitor *visitor, rota_error *error) {
    json_outline outline = {0};
    rota_status status = outline_read(&outline, text, error);
    if (status != ROTA_OK)
        rota_error_prefix(error, "expected %s", visitor->expected);
    else
        status = visit_node(visitor, &outline,
                            node_is(outline.root, '{') ? visitor->prefix : visitor->lone,
                            outline.root, error);
    outline_free(&outline);
    return status;
}

rota_status visit_arrays(rota_bytes contents, const array_visitor *visitor, rota_error *error) {
    if (starts_with(contents, NPY_MAGIC)) {
        stored_array array;
        ROTA_TRY(parse_npy(contents, contents.size, &array, error));
        return visitor->visit(visitor->context, visitor->lone, &array, error);
    }
    if (is_zip(contents) || is_safetensors(contents))
        return visit_archive(contents, visitor, error);
    ROTA_TRY(refuse_lookalike(contents, error));
    return visit_json(contents, visitor, error);
}
