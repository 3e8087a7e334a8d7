#include "formats/json_outline.h"

#include "base/checked.h"
#include "formats/contents.h"
#include "formats/number_runs.h"

#include <stdlib.h>

enum {
    FEW_KEYS = 8 /* are compared in pairs, and more are sorted */
};

static rota_status check_size(const json_outline *self, size_t size) {
    if (self->most_bytes && size > self->most_bytes)
        return rota_fail(self->in.error, ROTA_LIMIT,
                         "apart from the inputs' data, the JSON is past the limit of %zu MiB",
                         self->most_bytes >> 20);
    return ROTA_OK;
}

static rota_status check_size_so_far(const json_outline *self) {
    return check_size(self, (size_t)(self->in.at - self->in.text) - self->list_bytes);
}

rota_status outline_check_size(const json_outline *self, size_t tensor_bytes) {
    return check_size(self, (size_t)(self->in.end - self->in.text) - tensor_bytes);
}

static rota_status add_node(json_outline *self, json_node **node) {
    ROTA_TRY(check_size_so_far(self));
    *node = self->node_count < ROTA_COUNT(self->first_nodes)
                ? &self->first_nodes[self->node_count++]
                : rota_arena_alloc(&self->arena, 1, sizeof **node);
    return *node ? ROTA_OK : rota_fail_memory(self->in.error);
}

/* Begins after the opening quote. Only a string with escapes is copied. */
static rota_status read_string(json_outline *self, rota_bytes *string) {
    rota_json_scanner again = self->in;
    size_t length;
    ROTA_TRY(rota_json_take_string(&self->in, NULL, &length));
    if (!string)
        return ROTA_OK;
    *string = (rota_bytes){again.at, length};
    if (again.at + length + 1 == self->in.at)
        return ROTA_OK;
    ROTA_TRY(check_size_so_far(self));
    char *copy = rota_arena_alloc(&self->arena, length, 1);
    string->data = copy;
    return copy ? rota_json_take_string(&again, copy, &length) : rota_fail_memory(again.error);
}

static int compare_keys(const void *left, const void *right) {
    rota_bytes a = (*(const json_node *const *)left)->key;
    rota_bytes b = (*(const json_node *const *)right)->key;
    return a.size == b.size ? memcmp(a.data, b.data, a.size) : a.size < b.size ? -1 : 1;
}

static rota_status check_distinct(const json_outline *self, const json_node *a,
                                  const json_node *b) {
    if (compare_keys(&a, &b) != 0)
        return ROTA_OK;
    rota_json_scanner later = self->in;
    later.at = a->text.data > b->text.data ? a->text.data : b->text.data;
    return rota_json_refuse(&later, "duplicate key \"%.*s\"", (int)rota_min(a->key.size, 100),
                            a->key.data);
}

static rota_status check_keys(json_outline *self, const json_node *object) {
    if (object->count <= FEW_KEYS) {
        for (const json_node *a = object->first; a; a = a->next)
            for (const json_node *b = a->next; b; b = b->next)
                ROTA_TRY(check_distinct(self, a, b));
        return ROTA_OK;
    }
    const json_node **sorted = rota_arena_alloc(&self->arena, object->count, sizeof(void *));
    if (!sorted)
        return rota_fail_memory(self->in.error);
    size_t count = 0;
    for (const json_node *each = object->first; each; each = each->next)
        sorted[count++] = each;
    qsort(sorted, count, sizeof(void *), compare_keys);
    for (size_t i = 1; i < count; i++)
        ROTA_TRY(check_distinct(self, sorted[i - 1], sorted[i]));
    return ROTA_OK;
}

static rota_status read_key(json_outline *self, json_node *member) {
    rota_json_scanner *in = &self->in;
    if (!rota_json_take_mark(in, '"'))
        return rota_json_refuse(in, "expected a key in double quotes");
    ROTA_TRY(read_string(self, member ? &member->key : NULL));
    return rota_json_take_mark(in, ':') ? ROTA_OK : rota_json_refuse(in, "expected a colon");
}

static rota_status read_container(json_outline *self, json_node *node);

/* With a null node, it only checks the value. */
static inline rota_status read_value(json_outline *self, json_node *node) {
    rota_json_scanner *in = &self->in;
    char first = rota_json_peek(in);
    const char *start = in->at;
    char digit = start[first == '-'];
    bool is_number = digit >= '0' && digit <= '9';
    if (first == '[' || first == '{')
        ROTA_TRY(read_container(self, node));
    else if (!is_number && rota_json_take_mark(in, '"'))
        ROTA_TRY(read_string(self, node ? &node->string : NULL));
    else if (is_number || !(rota_json_take_word(in, "true") || rota_json_take_word(in, "false") ||
                            rota_json_take_word(in, "null") || rota_json_take_special(in)))
        ROTA_TRY(rota_json_take_number(in));
    if (node)
        node->text = (rota_bytes){start, (size_t)(in->at - start)};
    return ROTA_OK;
}

/* Begins after the opening bracket. Unless `link` is null, the members' nodes go there. */
static rota_status read_members(json_outline *self, char closer, json_node **link, size_t *count) {
    *count = 0;
    if (rota_json_take_mark(&self->in, closer))
        return ROTA_OK;
    bool may_have_run = closer == ']' && !link;
    do {
        size_t run = may_have_run ? skip_number_run(&self->in.at, self->in.end) : 0;
        may_have_run = run > 0;
        *count += run;
        json_node *member = NULL;
        if (link) {
            ROTA_TRY(add_node(self, &member));
            *link = member;
            link = &member->next;
        }
        if (closer == '}')
            ROTA_TRY(read_key(self, member));
        ROTA_TRY(read_value(self, member));
        ++*count;
    } while (rota_json_take_mark(&self->in, ','));
    return rota_json_take_closer(&self->in, closer);
}

static rota_status read_container(json_outline *self, json_node *node) {
    const char *start = self->in.at++;
    if (++self->depth > self->most_depth)
        return rota_fail(self->in.error, ROTA_LIMIT, "the JSON is nested past the limit of %zu",
                         self->most_depth);
    bool is_object = *start == '{';
    bool has_nodes = node && (is_object || rota_json_peek(&self->in) == '{');
    ROTA_TRY(read_members(self, is_object ? '}' : ']', has_nodes ? &node->first : NULL,
                          node ? &node->count : &(size_t){0}));
    self->depth--;
    if (node && !has_nodes)
        self->list_bytes += (size_t)(self->in.at - start);
    return has_nodes && is_object ? check_keys(self, node) : ROTA_OK;
}

static rota_status name_failure(rota_status status, rota_error *error) {
    if (status == ROTA_INVALID)
        rota_error_prefix(error, NOT_JSON);
    return status;
}

rota_status outline_read(json_outline *self, rota_bytes text, rota_error *error) {
    text = skip_byte_order_mark(text);
    self->in = (rota_json_scanner){text.data, text.data, text.data + text.size, error};
    self->most_depth = self->most_depth ? self->most_depth : JSON_PARSER_MAX_DEPTH;
    ROTA_TRY(add_node(self, &self->root));
    ROTA_TRY(name_failure(read_value(self, self->root), error));
    return name_failure(rota_json_take_end(&self->in), error);
}

rota_status outline_split_list(json_outline *self, json_node *list) {
    if (list->first)
        return ROTA_OK;
    self->in.at = list->text.data + 1;
    self->list_bytes = 0;
    return name_failure(read_members(self, ']', &list->first, &list->count), self->in.error);
}

void outline_free(json_outline *self) {
    rota_arena_free(&self->arena);
}
