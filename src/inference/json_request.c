/* Describes a request that came as JSON: the protocol's own, or the plain one of "generate". Any
 * field that may be left out may be null too. */
#include "inference/rules.h"

#include <ctype.h>
#include <inttypes.h>

enum {
    FEW_PORTS = 8 /* are described on the stack */
};

typedef struct reader {
    inference *request;
    given_request given;
    rota_bytes binary; /* what no input has taken yet */
    size_t data_bytes; /* of the lists that are tensors */
    bool null_is_nan;  /* in all inputs */
    rota_error *error;
} reader;

static inline const json_node *field(const json_node *object, const char *key) {
    const json_node *found = node_get(object, key);
    return node_is(found, 'n') ? NULL : found;
}

/* An id is taken only in digits, since a number that was rounded could be another client's. */
static bool read_whole(const json_node *value, uint64_t *number) {
    for (size_t i = 0; is_text(value->key, "sequence_id") && i < value->text.size; i++)
        if (!isdigit((unsigned char)value->text.data[i]))
            return false;
    return read_json_tensor(value, (rota_tensor){{ROTA_U64}, number}, NULL) == ROTA_OK;
}

static given_parameter parameter_of(const json_node *member) {
    given_parameter given = {member->key, OTHER_VALUE, node_is(member, 't'), member->string};
    if (node_is(member, '"'))
        given.kind = TEXT_VALUE;
    else if (node_is(member, 't') || node_is(member, 'f'))
        given.kind = TRUTH_VALUE;
    else if (read_whole(member, &given.number))
        given.kind = WHOLE_VALUE;
    return given;
}

/* MLServer's codecs for NumPy and pandas write NaN as null. Others write infinity so too. */
static bool names_nan_codec(const given_parameter *given) {
    return is_text(given->key, "content_type") &&
           (is_text(given->text, "np") || is_text(given->text, "pd"));
}

static const json_node *skip_nulls(const json_node *member) {
    while (node_is(member, 'n'))
        member = member->next;
    return member;
}

static rota_status first_parameter(const reader *self, const json_node *parameters,
                                   const json_node **first) {
    *first = parameters ? skip_nulls(parameters->first) : NULL;
    if (parameters && !node_is(parameters, '{'))
        return refuse(self->error, "\"parameters\" must be an object");
    return ROTA_OK;
}

static rota_status read_own_fields(reader *self, const json_node *id, const json_node *parameters) {
    if (id && !id->string.data)
        return refuse(self->error, "\"id\" must be a string");
    self->given.id = node_string(id);
    const json_node *each;
    ROTA_TRY(first_parameter(self, parameters, &each));
    for (; each; each = skip_nulls(each->next)) {
        given_parameter given = parameter_of(each);
        self->null_is_nan |= names_nan_codec(&given);
        ROTA_TRY(set_request_parameter(self->request, &given, self->error));
    }
    return ROTA_OK;
}

static rota_status take_binary(reader *self, const given_parameter *size, given_input *input) {
    if (size->kind != WHOLE_VALUE)
        return refuse(self->error, "\"binary_data_size\" must be a whole number, 0 or more");
    if (size->number > self->binary.size)
        return refuse(self->error, "it needs %" PRIu64 " bytes, and only %zu follow the JSON",
                      size->number, self->binary.size);
    input->form = IN_BYTES;
    input->bytes = (rota_bytes){self->binary.data, size->number};
    self->binary = (rota_bytes){self->binary.data + size->number, self->binary.size - size->number};
    return ROTA_OK;
}

static rota_status read_dims(const reader *self, const json_node *shape, given_input *input) {
    int64_t rank = node_is(shape, '[') ? (int64_t)shape->count : -1;
    input->rank = (size_t)rank;
    if (rank < 0 || (rank <= MAX_GIVEN_RANK &&
                     read_json_tensor(shape, (rota_tensor){{ROTA_I64, 1, &rank}, input->dims},
                                      NULL) != ROTA_OK))
        return refuse(self->error, "it needs a \"shape\" that is a list of whole numbers");
    return ROTA_OK;
}

static void take_json(reader *self, const json_node *json, given_form form, given_input *input) {
    input->form = form;
    input->json = json;
    input->dtype = 0;
    input->null_is_nan = self->null_is_nan;
    self->data_bytes += node_is(json, '[') ? json->text.size : 0;
}

static rota_status read_input(reader *self, const json_node *json, given_input *input) {
    input->datatype = node_string(node_get(json, "datatype"));
    ROTA_TRY(read_dims(self, node_get(json, "shape"), input));
    take_json(self, field(json, "data"), IN_JSON_DATA, input);
    const json_node *each;
    ROTA_TRY(first_parameter(self, field(json, "parameters"), &each));
    for (; each; each = skip_nulls(each->next)) {
        given_parameter given = parameter_of(each);
        input->null_is_nan |= names_nan_codec(&given);
        ROTA_TRY(is_text(given.key, "binary_data_size")
                     ? take_binary(self, &given, input)
                     : check_input_parameter(&given, self->error));
    }
    if ((input->form == IN_BYTES) == (input->json != NULL))
        return refuse(self->error, "it needs either a list of \"data\", or a binary_data_size");
    return ROTA_OK;
}

/* One more than there are ports is enough to be refused by its name. */
static rota_status make_room(reader *self, size_t *count) {
    *count = rota_min(*count, self->request->entry->inputs.count + 1);
    if (*count > FEW_PORTS)
        KEEP(self->request, self->given.inputs, *count, self->error);
    return ROTA_OK;
}

static rota_status read_inputs(reader *self, const json_node *list) {
    if (!node_is(list, '[') && (list || self->request->entry->inputs.count > 0))
        return refuse(self->error, "the body needs a list of \"inputs\"");
    size_t count = list ? list->count : 0;
    ROTA_TRY(make_room(self, &count));
    const json_node *each = list ? list->first : NULL;
    for (; self->given.input_count < count; each = each->next) {
        given_input *input = &self->given.inputs[self->given.input_count++];
        if (!(input->name = node_string(node_get(each, "name"))).data)
            return refuse(self->error, "each input needs a \"name\"");
        ROTA_TRY_IN(read_input(self, each, input), self->error, "input \"%.*s\"",
                    SHOWN(input->name));
    }
    return ROTA_OK;
}

static rota_status read_outputs(reader *self, const json_node *list, given_output *outputs) {
    size_t most = self->request->entry->outputs.count;
    if (!node_is(list, '[') || list->count > most)
        return refuse(self->error, "\"outputs\" must be a list of at most the program's %zu", most);
    if (list->count > FEW_PORTS)
        KEEP(self->request, outputs, list->count, self->error);
    self->given.outputs = outputs;
    self->given.output_count = list->count;
    const json_node *output = list->first, *each;
    for (size_t i = 0; i < list->count; i++, output = output->next) {
        outputs[i] = (given_output){node_string(node_get(output, "name"))};
        if (!outputs[i].name.data)
            return refuse(self->error, "each output needs a \"name\"");
        ROTA_TRY(first_parameter(self, field(output, "parameters"), &each));
        for (; each; each = skip_nulls(each->next)) {
            given_parameter given = parameter_of(each);
            ROTA_TRY(set_output_parameter(&outputs[i], &given, self->error));
        }
    }
    return ROTA_OK;
}

/* An input of that name comes first. */
static bool is_own_field(const rota_entry *entry, const json_node *member, const char *key) {
    bool is_own = is_text(member->key, key);
    for (size_t i = 0; is_own && i < entry->inputs.count; i++)
        is_own = strcmp(entry->inputs.items[i].port.name, key) != 0;
    return is_own;
}

static rota_status read_plain(reader *self, const json_node *body) {
    const rota_entry *entry = self->request->entry;
    const json_node *id = NULL, *parameters = NULL;
    size_t room = body->count;
    ROTA_TRY(make_room(self, &room));
    for (const json_node *each = body->first; each; each = each->next) {
        bool is_null = node_is(each, 'n');
        if (is_own_field(entry, each, "id")) {
            id = is_null ? NULL : each;
        } else if (is_own_field(entry, each, "parameters")) {
            parameters = is_null ? NULL : each;
        } else if (self->given.input_count < room &&
                   !(is_null && is_own_field(entry, each, "outputs"))) {
            given_input *input = &self->given.inputs[self->given.input_count++];
            input->name = each->key;
            take_json(self, each, IN_JSON_VALUE, input);
        }
    }
    return read_own_fields(self, id, parameters);
}

rota_status read_json_request(inference *self, const json_outline *outline, rota_bytes binary,
                              bool may_be_plain, rota_error *error) {
    given_input few_inputs[FEW_PORTS];
    given_output few_outputs[FEW_PORTS];
    reader in = {self, {.inputs = few_inputs}, binary, .error = error};
    const json_node *body = outline->root, *inputs = node_get(body, "inputs");
    bool lists_objects = node_is(inputs, '[') && inputs->first;
    self->is_plain = may_be_plain && !lists_objects && (self->entry->inputs.count > 0 || !inputs);
    if (self->is_plain) {
        ROTA_TRY(read_plain(&in, body));
    } else {
        const json_node *outputs = field(body, "outputs");
        ROTA_TRY(read_own_fields(&in, field(body, "id"), field(body, "parameters")));
        ROTA_TRY(read_inputs(&in, node_is(inputs, 'n') ? NULL : inputs));
        if (outputs)
            ROTA_TRY(read_outputs(&in, outputs, few_outputs));
    }
    ROTA_TRY(inference_apply(self, &in.given, error));
    if (in.binary.size > 0)
        return refuse(error, "%zu bytes after the JSON belong to no input", in.binary.size);
    return outline_check_size(outline, in.data_bytes);
}
