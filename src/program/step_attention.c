/* The "attention" step. */
#include "base/checked.h"
#include "base/tensor.h"
#include "ops/attention/attention.h"
#include "program/step_live.h"

#include <string.h>

typedef struct attention_step {
    rota_attention attention;
    const rota_padding *padding; /* or null */
} attention_step;

typedef enum leading_axes {
    NO_AXES,
    OF_HEADS,
    OF_ROWS
} leading_axes;

typedef enum last_axes {
    NO_MORE,
    TERMS,
    COLUMNS,
    KEYS,
    KEYS_AND_TERMS,
    KEYS_AND_COLUMNS
} last_axes;

static const struct {
    const char *key;
    rota_dtype dtype;
    leading_axes leading;
    last_axes last;
} forms[ROTA_ATTENTION_OPERANDS] = {
    [ROTA_QUERY] = {"query", ROTA_F32, OF_ROWS, TERMS},
    [ROTA_KEY] = {"key", ROTA_F32, OF_HEADS, KEYS_AND_TERMS},
    [ROTA_VALUE] = {"value", ROTA_F32, OF_HEADS, KEYS_AND_COLUMNS},
    [ROTA_RESULT] = {"out", ROTA_F32, OF_ROWS, COLUMNS},
    [ROTA_SCALE] = {"scale", ROTA_F32, OF_ROWS},
    [ROTA_CAP] = {"cap", ROTA_F32},
    [ROTA_BIAS] = {"bias", ROTA_F32, OF_ROWS, KEYS},
    [ROTA_MASK] = {"mask", ROTA_BOOL, OF_ROWS, KEYS},
    [ROTA_STARTS] = {"starts", ROTA_I32, OF_ROWS},
    [ROTA_ENDS] = {"ends", ROTA_I32, OF_ROWS},
    [ROTA_FILL] = {"fill", ROTA_F32},
    [ROTA_LENGTHS] = {"lengths", ROTA_I32, OF_HEADS},
};

static const char *const maskings[] = {[ROTA_REPLACE] = "replace",
                                       [ROTA_REPLACE_BEFORE_BIAS] = "replace_before_bias",
                                       [ROTA_ADD] = "add",
                                       [ROTA_DROP] = "drop"};

static rota_status run_attention(const rota_step *step, const rota_kernel_arg *args,
                                 rota_run *run) {
    const attention_step *self = step->detail;
    rota_live live;
    rota_attention_data data = {.key_table = rota_row_table(step, ROTA_KEY, run),
                                .value_table = rota_row_table(step, ROTA_VALUE, run),
                                .live = self->padding ? rota_find_live(self->padding, run, &live)
                                                      : NULL,
                                .shared_workspace = run->shared_workspace,
                                .thread_workspace = run->thread_workspace};
    for (size_t i = 0; i < ROTA_ATTENTION_OPERANDS; i++)
        if (self->attention.views[i].strides)
            data.operands[i] = args++->data;
    rota_attention_run(&self->attention, &data, run->pool);
    return ROTA_OK;
}

static bool skips(const void *attention, rota_padded_axis axis) {
    (void)attention;
    return axis.loop <= ROTA_OVER_ROWS;
}

static bool is_cache(size_t which) {
    return which == ROTA_KEY || which == ROTA_VALUE;
}

static rota_status load_operands(rota_loader *loader, json_t *json, rota_step *step,
                                 rota_view *views) {
    static const int64_t no_strides[1];
    for (size_t i = 0; i < ROTA_ATTENTION_OPERANDS; i++) {
        json_t *given = json_object_get(json, forms[i].key);
        if (!given)
            continue;
        rota_operand operand;
        unsigned access = ROTA_STRIDED | (i == ROTA_RESULT ? ROTA_WRITES : ROTA_READS);
        if (is_cache(i) && views[ROTA_QUERY].type.rank > 3) /* it has a batch axis */
            access |= ROTA_BY_ROW;
        ROTA_TRY(rota_load_operand(loader, step, forms[i].key, given, access, &operand));
        views[i] = (rota_view){operand.view.type,
                               operand.view.type.rank ? operand.view.strides : no_strides};
    }
    for (size_t i = 0, place = 0; i < ROTA_ATTENTION_OPERANDS; place += views[i++].strides != NULL)
        if (views[i].strides && i != ROTA_RESULT &&
            rota_operands_overlap(rota_step_operand(loader, step, place),
                                  rota_step_operand(loader, step, ROTA_RESULT)))
            return rota_refuse(loader, "\"out\" overlaps \"%s\"", forms[i].key);
    return ROTA_OK;
}

/* The query gives the leading axes and the terms, and the value the keys and the columns. */
static rota_status check_sizes(rota_loader *loader, const rota_view *views) {
    rota_type query = views[ROTA_QUERY].type;
    rota_type value = views[ROTA_VALUE].type;
    if (query.rank < 3 || value.rank != query.rank - 1)
        return rota_refuse(loader,
                           "\"query\" is %s and \"value\" is %s: expected the same batch axes, "
                           "and then three more and two more",
                           rota_type_text(query).text, rota_type_text(value).text);
    if (rota_type_count(query) == 0 || rota_type_count(value) == 0)
        return rota_refuse(loader, "\"query\" and \"value\" must not be empty");
    if (query.dims[value.rank] > ROTA_MAX_HEAD_WIDTH ||
        value.dims[value.rank - 1] > ROTA_MAX_HEAD_WIDTH)
        return rota_fail(loader->error, ROTA_LIMIT, "a head is past the limit of %d features",
                         ROTA_MAX_HEAD_WIDTH);
    if (value.dims[value.rank - 2] > ROTA_MAX_KEYS)
        return rota_fail(loader->error, ROTA_LIMIT, "\"value\" is past the limit of %d keys",
                         ROTA_MAX_KEYS);
    return ROTA_OK;
}

static rota_type expected_type(const rota_view *views, size_t which, int64_t *dims) {
    rota_type query = views[ROTA_QUERY].type;
    uint32_t batch_axes = query.rank - 3;
    const int64_t *keys_and_columns = views[ROTA_VALUE].type.dims + batch_axes;
    leading_axes leading = forms[which].leading;
    uint32_t rank = leading == NO_AXES ? 0 : batch_axes + (leading == OF_ROWS ? 2 : 0);
    memcpy(dims, query.dims, rank * sizeof *dims);
    last_axes last = forms[which].last;
    if (last >= KEYS)
        dims[rank++] = keys_and_columns[0];
    if (last == TERMS || last == KEYS_AND_TERMS)
        dims[rank++] = query.dims[query.rank - 1];
    if (last == COLUMNS || last == KEYS_AND_COLUMNS)
        dims[rank++] = keys_and_columns[1];
    rota_dtype given = views[which].type.dtype;
    bool is_narrow = is_cache(which) && (given == ROTA_F16 || given == ROTA_BF16);
    return (rota_type){is_narrow ? given : forms[which].dtype, rank, dims};
}

static rota_status check_operand(rota_loader *loader, const rota_view *views, size_t which) {
    int64_t dims[ROTA_MAX_RANK];
    rota_type expected = expected_type(views, which, dims);
    rota_view view = views[which];
    if (!rota_same_type(view.type, expected))
        return rota_refuse(loader, "\"%s\": expected %s, got %s", forms[which].key,
                           rota_type_text(expected).text, rota_type_text(view.type).text);
    bool has_dense_rows = forms[which].last != NO_MORE && !is_cache(which);
    if (has_dense_rows && dims[expected.rank - 1] > 1 && view.strides[expected.rank - 1] != 1)
        return rota_refuse(loader, "the last stride of \"%s\" must be 1", forms[which].key);
    return ROTA_OK;
}

static rota_status read_masking(rota_loader *loader, const char *word, rota_masking *masking) {
    for (*masking = 0; *masking < ROTA_COUNT(maskings); ++*masking)
        if (strcmp(word, maskings[*masking]) == 0)
            return ROTA_OK;
    return rota_refuse(loader, "\"masking\" is \"%s\": expected %s, %s, %s or %s", word,
                       maskings[0], maskings[1], maskings[2], maskings[3]);
}

rota_status rota_load_attention_step(rota_loader *loader, json_t *json, rota_step *step) {
    const char *masking = maskings[ROTA_REPLACE];
    json_t *live = NULL;
    enum {
        COMMON = ROTA_STEP_FIELD_COUNT + 2
    };
    rota_field fields[COMMON + ROTA_ATTENTION_OPERANDS + 1] = {
        ROTA_STEP_FIELDS, ROTA_MAY_HAVE(TEXT, "masking", &masking),
        ROTA_MAY_HAVE(LIST, "live", &live)};
    for (size_t i = 0; i < ROTA_ATTENTION_OPERANDS; i++)
        fields[COMMON + i] = (rota_field){forms[i].key, ROTA_FIELD_ANY, i <= ROTA_RESULT};
    ROTA_TRY(rota_read_field_list(json, fields, loader->error));
    attention_step *self;
    ROTA_KEEP(loader, self, 1);
    rota_attention *attention = &self->attention;
    ROTA_TRY(read_masking(loader, masking, &attention->masking));
    ROTA_TRY(load_operands(loader, json, step, attention->views));
    ROTA_TRY(check_sizes(loader, attention->views));
    for (size_t i = 0; i < ROTA_ATTENTION_OPERANDS; i++)
        if (attention->views[i].strides)
            ROTA_TRY(check_operand(loader, attention->views, i));
    rota_attention_prepare(attention, NULL);
    rota_product_axes axes = {attention->views[ROTA_RESULT].type, attention->batch_axes, .parts = 1,
                              .skips = skips, .shared_workspace = attention->shared_workspace};
    ROTA_TRY(rota_load_live(loader, live, axes, step, &self->padding));
    rota_reserve_workspace(loader, attention->shared_workspace, attention->thread_workspace);
    step->workgroups = attention->most_tasks;
    step->detail = self;
    step->function = run_attention;
    return ROTA_OK;
}
