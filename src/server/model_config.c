#include "server/model_config.h"

#include "base/checked.h"
#include "base/tensor.h"
#include "formats/port_names.h"
#include "inference/datatype.h"
#include "service/settings.h"
#include "store/models.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#define DELAY "max_queue_delay_microseconds"
#define IDLE "max_sequence_idle_microseconds"

#define refuse(path, error, format, ...)                                                           \
    rota_fail(error, ROTA_INVALID, "config: \"%s\" " format, path, ##__VA_ARGS__)

static json_t *configure_ports(const rota_buffers *ports, uint32_t scalar_rank) {
    json_t *list = json_array();
    for (size_t i = 0; i < ports->count; i++) {
        wire_type wire = declared_wire(&ports->items[i].port, NO_ROWS);
        bool is_widened = widen_scalar(&wire, ports->items[i].port.type, scalar_rank);
        json_array_append_new(list, json_pack("{ss so so so*}", "name", ports->items[i].port.name,
                                              "data_type", json_sprintf("TYPE_%s", wire.name),
                                              "dims", wire_shape(&wire), "reshape",
                                              is_widened ? json_pack("{s[]}", "shape") : NULL));
    }
    return list;
}

static json_t *microseconds(uint64_t nanoseconds) {
    json_int_t rounded = (json_int_t)((nanoseconds + 500) / 1000);
    return rounded ? json_integer(rounded) : NULL;
}

static json_t *configure_batching(json_t *given, const settings *chosen) {
    json_t *queue = json_object_get(given, "queue")
                        ? json_pack("{sI}", "max_queue_size", (json_int_t)chosen->batcher.capacity)
                        : NULL;
    return json_pack("{so* so*}", DELAY, microseconds(chosen->batcher.linger_ns),
                     "default_queue_policy", queue);
}

/* Triton's "oldest" strategy is the one that batches the calls of different sequences. */
static json_t *configure_sequences(const deployment *serving, const settings *chosen) {
    size_t most = most_sessions(&serving->session_limits, serving->program->state.size);
    return json_pack("{so* s{sI so*}}", IDLE, microseconds(serving->session_limits.idle_ns),
                     "oldest", "max_candidate_sequences", (json_int_t)most, DELAY,
                     microseconds(chosen->batcher.linger_ns));
}

json_t *make_model_config(const model *of, const char *name, const rota_entry *entry) {
    const deployment *serving = of->deployment;
    json_t *given = json_object_get(of->record, "settings");
    settings chosen;
    read_settings(given, &chosen, &(rota_error){0});
    uint32_t batch = chosen.batcher.most_active ? chosen.batcher.most_active : serving->capacity;
    bool needs_session = serving->program->has_sessions && entry->reads_state;
    return json_pack(
        "{ss ss ss sI so so so* so*}", "name", name, "platform", "rota", "backend", "rota",
        "max_batch_size", (json_int_t)(entry->is_batched ? rota_min(batch, serving->capacity) : 0),
        "input", configure_ports(&entry->inputs, serving->scalar_rank), "output",
        configure_ports(&entry->outputs, serving->scalar_rank), "dynamic_batching",
        entry->is_batched && !needs_session ? configure_batching(given, &chosen) : NULL,
        "sequence_batching", needs_session ? configure_sequences(serving, &chosen) : NULL);
}

typedef enum key_role {
    SETTING,   /* a number, where 0 asks for nothing unless it is a delay */
    SETTINGS,  /* Rota's own, by name */
    GROUP,     /* of further keys */
    GROUPS,    /* a list of those */
    DESCRIBES, /* `check_model_config` reads it */
    RUNTIME,
    ONE,
    UNUSED, /* Triton's, and taken only when it asks for nothing */
} key_role;

static const struct known_key {
    const char *path;
    key_role role;
    const char *text; /* a setting's name, or else what to do instead */
    double unit, least, most;
} known_keys[] = {
    {"name", DESCRIBES},
    {"platform", RUNTIME},
    {"backend", RUNTIME},
    {"max_batch_size", SETTING, "batch", 1, 0, ROTA_MAX_BATCH},
    {"parameters", SETTINGS},
    {"input", GROUPS},
    {"input.name", DESCRIBES},
    {"input.data_type", DESCRIBES},
    {"input.dims", DESCRIBES},
    {"input.reshape", DESCRIBES},
    {"input.format", UNUSED},
    {"input.optional", UNUSED},
    {"input.allow_ragged_batch", UNUSED},
    {"input.is_shape_tensor", UNUSED},
    {"input.is_non_linear_format_io", UNUSED},
    {"output", GROUPS},
    {"output.name", DESCRIBES},
    {"output.data_type", DESCRIBES},
    {"output.dims", DESCRIBES},
    {"output.reshape", DESCRIBES},
    {"output.label_filename", UNUSED},
    {"output.is_shape_tensor", UNUSED},
    {"output.is_non_linear_format_io", UNUSED},
    {"dynamic_batching", GROUP},
    {"dynamic_batching." DELAY, SETTING, "linger", 1e6, 0, 60e6},
    {"dynamic_batching.preferred_batch_size", UNUSED, "batch sizes are chosen at export"},
    {"dynamic_batching.preserve_ordering", UNUSED},
    {"dynamic_batching.priority_levels", UNUSED, "any request may have a priority from 1 to 1000"},
    {"dynamic_batching.default_priority_level", UNUSED},
    {"dynamic_batching.priority_queue_policy", UNUSED},
    {"dynamic_batching.default_queue_policy", GROUP},
    {"dynamic_batching.default_queue_policy.max_queue_size", SETTING, "queue", 1, 0,
     ROTA_MAX_CAPACITY},
    {"dynamic_batching.default_queue_policy.timeout_action", UNUSED},
    {"dynamic_batching.default_queue_policy.allow_timeout_override", UNUSED},
    {"dynamic_batching.default_queue_policy.default_timeout_microseconds", UNUSED,
     "give each request a timeout"},
    {"sequence_batching", GROUP},
    {"sequence_batching." IDLE, SETTING, "session-idle", 1e6, 1000, 1e15},
    {"sequence_batching.control_input", UNUSED},
    {"sequence_batching.state", UNUSED, "state is declared at export"},
    {"sequence_batching.iterative_sequence", UNUSED},
    {"sequence_batching.direct", UNUSED, "use \"oldest\""},
    {"sequence_batching.oldest", GROUP},
    {"sequence_batching.oldest.max_candidate_sequences", SETTING, "sessions", 1, 0, MAX_SESSIONS},
    {"sequence_batching.oldest." DELAY, SETTING, "linger", 1e6, 0, 60e6},
    {"sequence_batching.oldest.preferred_batch_size", UNUSED, "batch sizes are chosen at export"},
    {"sequence_batching.oldest.preserve_ordering", UNUSED},
    {"version_policy", GROUP},
    {"version_policy.latest", GROUP},
    {"version_policy.latest.num_versions", ONE},
    {"model_transaction_policy", GROUP},
    {"model_transaction_policy.decoupled", DESCRIBES},
    {"instance_group", UNUSED, "give the settings \"backend\" and \"threads\" in \"parameters\""},
    {"optimization", UNUSED},
    {"response_cache", UNUSED},
    {"model_warmup", UNUSED},
    {"batch_input", UNUSED},
    {"batch_output", UNUSED},
    {"runtime", UNUSED},
    {"default_model_filename", UNUSED},
    {"cc_model_filenames", UNUSED},
    {"metric_tags", UNUSED},
};

/* Whether `given` is `key`, as it is or in camel case. */
static bool is_key(const char *given, const char *key) {
    for (; *given; given++, key++) {
        if (*key == '_' && isupper((unsigned char)*given) && tolower(*given) == key[1])
            key++;
        else if (*given != *key)
            return false;
    }
    return !*key;
}

static json_t *field(json_t *object, const char *key) {
    const char *given;
    json_t *value;
    json_object_foreach(object, given, value) {
        if (is_key(given, key) && !json_is_null(value))
            return value;
    }
    return NULL;
}

/* NaN if it is not a whole number. */
static double whole_number(json_t *value) {
    char *end = NULL;
    const char *text = json_string_value(value);
    double number = text ? strtod(text, &end) : json_number_value(value);
    bool is_number = text ? end != text && !*end : json_is_number(value);
    return is_number && number == floor(number) ? number : NAN;
}

static bool has_text(json_t *value, const char *text) {
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

/* Whether it has only protobuf's defaults. */
static bool asks_nothing(json_t *value) {
    const char *key;
    json_t *member;
    json_object_foreach(value, key, member) {
        if (!asks_nothing(member))
            return false;
    }
    return json_is_object(value) || json_is_null(value) || json_is_false(value) ||
           (json_is_array(value) && json_array_size(value) == 0) || whole_number(value) == 0 ||
           has_text(value, "") || has_text(value, "FORMAT_NONE") || has_text(value, "REJECT");
}

/* Takes over `text`. */
static rota_status add_setting(json_t *wanted, const char *path, const char *name, json_t *text,
                               rota_error *error) {
    json_t *other = json_object_get(wanted, name);
    bool disagrees = other && !json_equal(other, text);
    json_object_set_new(wanted, name, text);
    return disagrees ? refuse(path, error, "sets \"%s\", which is given another value too", name)
                     : ROTA_OK;
}

static rota_status read_setting(const struct known_key *key, json_t *value, json_t *present,
                                json_t *wanted, rota_error *error) {
    double number = whole_number(value);
    if (number != 0 && !(number >= key->least && number <= key->most))
        return refuse(key->path, error, "must be a whole number from %.0f to %.0f", key->least,
                      key->most);
    if (number == whole_number(present) || (number == 0 && strcmp(key->text, "linger") != 0))
        return ROTA_OK;
    return add_setting(wanted, key->path, key->text,
                       number ? json_sprintf("%.15g", number / key->unit) : json_string(""), error);
}

static rota_status read_own_settings(json_t *parameters, json_t *wanted, rota_error *error) {
    if (!json_is_object(parameters))
        return refuse("parameters", error, "must be an object");
    const char *name;
    json_t *value;
    json_object_foreach(parameters, name, value) {
        json_t *text = json_object_size(value) == 1 ? field(value, "string_value") : value;
        if (!is_setting(name))
            return refuse("parameters", error, "has \"%s\", which is not a setting", name);
        if (!json_is_string(text))
            return refuse("parameters", error, "needs {\"string_value\": \"...\"} for \"%s\"",
                          name);
        ROTA_TRY(add_setting(wanted, "parameters", name, json_incref(text), error));
    }
    return ROTA_OK;
}

static rota_status read_group(const char *path, json_t *group, json_t *present, json_t *wanted,
                              rota_error *error);

static rota_status read_key(const struct known_key *key, json_t *value, json_t *present,
                            json_t *wanted, rota_error *error) {
    switch (key->role) {
    case SETTING:
        return read_setting(key, value, present, wanted, error);
    case SETTINGS:
        return read_own_settings(value, wanted, error);
    case GROUP:
        return read_group(key->path, value, present, wanted, error);
    case GROUPS:
        for (size_t i = 0; i < json_array_size(value); i++)
            ROTA_TRY(read_group(key->path, json_array_get(value, i), NULL, wanted, error));
        return json_is_array(value) ? ROTA_OK : refuse(key->path, error, "must be a list");
    case RUNTIME:
        return has_text(value, "rota") || has_text(value, "")
                   ? ROTA_OK
                   : refuse(key->path, error, "must be \"rota\", or be left out");
    case ONE:
        return whole_number(value) == 1
                   ? ROTA_OK
                   : refuse(key->path, error, "must be 1, since one version serves at a time");
    case UNUSED:
        return asks_nothing(value) ? ROTA_OK
                                   : refuse(key->path, error, "is not supported: %s",
                                            key->text ? key->text : "leave it out");
    default:
        return ROTA_OK;
    }
}

static rota_status read_group(const char *path, json_t *group, json_t *present, json_t *wanted,
                              rota_error *error) {
    if (!json_is_object(group))
        return *path ? refuse(path, error, "must be an object")
                     : rota_fail(error, ROTA_INVALID, "the config must be a JSON object");
    const char *name;
    json_t *value;
    json_object_foreach(group, name, value) {
        char inner[200];
        int start = snprintf(inner, sizeof inner, "%s%s", path, *path ? "." : "");
        snprintf(inner + start, sizeof inner - (size_t)start, "%s", name);
        const struct known_key *key = known_keys, *end = key + ROTA_COUNT(known_keys);
        while (key < end && !is_key(inner, key->path))
            key++;
        if (key == end || strchr(name, '.'))
            return refuse(inner, error, "is not supported: leave it out");
        if (!json_is_null(value))
            ROTA_TRY(read_key(key, value, field(present, key->path + start), wanted, error));
    }
    return ROTA_OK;
}

/* Sets a bit for each rank that the ports give a scalar. */
static unsigned find_scalar_ranks(json_t *ports) {
    unsigned ranks = 0;
    for (size_t i = 0; i < json_array_size(ports); i++) {
        json_t *port = json_array_get(ports, i);
        json_t *dims = field(port, "dims"), *reshape = field(port, "reshape");
        if (json_is_array(dims) && json_array_size(dims) == 0)
            ranks |= 1 << 0;
        else if (reshape && json_array_size(field(reshape, "shape")) == 0)
            ranks |= 1 << 1;
    }
    return ranks;
}

/* `present` is null if it is not known. */
static rota_status read_scalar_rank(json_t *config, const uint32_t *present, json_t *wanted,
                                    rota_error *error) {
    unsigned ranks =
        find_scalar_ranks(field(config, "input")) | find_scalar_ranks(field(config, "output"));
    if (ranks == (1 << 0 | 1 << 1))
        return refuse("reshape", error, "must be given for all scalars or for none");
    if (ranks == 0 || (present && ranks == 1U << *present))
        return ROTA_OK;
    return add_setting(wanted, "dims", "scalar-rank", json_string(ranks == 1 << 1 ? "1" : ""),
                       error);
}

/* A request of `max_batch_size` rows has to fit in the queue, whose size Triton gives in
 * requests. */
static void fit_queue(json_t *config, uint32_t capacity, json_t *wanted) {
    json_t *policy = field(field(config, "dynamic_batching"), "default_queue_policy");
    double rows = whole_number(field(config, "max_batch_size"));
    double asked = whole_number(field(policy, "max_queue_size"));
    if (asked > 0 ? rows > asked : rows > capacity && !json_object_get(wanted, "queue"))
        json_object_set_new(wanted, "queue", json_sprintf("%.0f", rows));
}

rota_status read_model_config(json_t *config, json_t *present, json_t *kept, json_t *wanted,
                              rota_error *error) {
    ROTA_TRY(read_group("", config, present, wanted, error));
    settings before;
    read_settings(kept, &before, &(rota_error){0});
    fit_queue(config, before.batcher.capacity, wanted);
    return read_scalar_rank(config, present ? &before.scalar_rank : NULL, wanted, error);
}

static bool has_dims(json_t *dims, const wire_type *own) {
    bool is_same = json_is_array(dims) && json_array_size(dims) == own->rank;
    for (uint32_t axis = 0; is_same && axis < own->rank; axis++)
        is_same = whole_number(json_array_get(dims, axis)) == (double)own->dims[axis];
    return is_same;
}

/* Triton spells a scalar as [1], with a reshape to nothing. */
static rota_status check_port(const char *what, json_t *given, const rota_port *port,
                              rota_error *error) {
    wire_type own = declared_wire(port, NO_ROWS);
    json_t *type = field(given, "data_type"), *dims = field(given, "dims");
    json_t *reshape = field(given, "reshape"), *shape = field(reshape, "shape");
    char type_name[16];
    snprintf(type_name, sizeof type_name, "TYPE_%s", own.name);
    if (type && !has_text(type, type_name))
        return refuse(what, error, "\"%s\" has the \"data_type\" %s in the program", port->name,
                      type_name);
    if (dims && !has_dims(dims, &own) &&
        !(own.rank == 0 && has_dims(dims, &(wire_type){.rank = 1, .dims = {1}})))
        return refuse(what, error, "\"%s\" has the \"dims\" %s in the program", port->name,
                      strchr(rota_type_text(wire_tensor_type(&own)).text, '['));
    if (own.rank == 0 && json_array_size(dims) > 0 && !reshape && strcmp(what, "output") == 0)
        return refuse(what, error,
                      "\"%s\" is a scalar, so the \"dims\" [1] need \"reshape\": {\"shape\": []}",
                      port->name);
    if (reshape && !(shape ? has_dims(shape, &own) : own.rank == 0))
        return refuse(what, error, "\"%s\" has a \"reshape\" to another shape than the program's",
                      port->name);
    return ROTA_OK;
}

static rota_status check_ports(const char *what, json_t *config, const rota_buffers *ports,
                               rota_error *error) {
    json_t *list = field(config, what);
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *given = json_array_get(list, i), *name = field(given, "name");
        size_t at = 0;
        while (at < ports->count && !has_text(name, ports->items[at].port.name))
            at++;
        if (at == ports->count)
            return refuse(what, error, "has the \"name\" \"%.100s\", and the program's are: %s",
                          json_is_string(name) ? json_string_value(name) : "",
                          list_port_names(ports).text);
        ROTA_TRY(check_port(what, given, &ports->items[at].port, error));
    }
    return ROTA_OK;
}

static rota_status check_entry(json_t *config, const rota_entry *entry, rota_error *error) {
    json_t *rows = field(config, "max_batch_size");
    if (rows && entry->is_batched && whole_number(rows) == 0)
        return refuse("max_batch_size", error,
                      "is 0, but the program is batched: 1 turns batching off");
    if (!entry->is_batched && (whole_number(rows) > 0 || field(config, "dynamic_batching")))
        return refuse(whole_number(rows) > 0 ? "max_batch_size" : "dynamic_batching", error,
                      "needs a program that was exported with batch sizes");
    if (json_is_true(field(field(config, "model_transaction_policy"), "decoupled")) &&
        entry->kind != ROTA_KIND_ITERATIVE)
        return refuse("model_transaction_policy.decoupled", error, "needs an iterative program");
    ROTA_TRY(check_ports("input", config, &entry->inputs, error));
    return check_ports("output", config, &entry->outputs, error);
}

rota_status check_model_config(json_t *config, const rota_program *program, const char *name,
                               rota_error *error) {
    if (field(config, "sequence_batching") && !program->has_sessions)
        return refuse("sequence_batching", error,
                      "needs a program that was exported with sessions=True");
    json_t *given = field(config, "name");
    const char *model_name = !given || has_text(given, "") ? name : json_string_value(given);
    const rota_entry *entry = model_name ? entry_of_model(program, name, model_name) : NULL;
    if (entry)
        return check_entry(config, entry, error);
    if (!model_name || strcmp(model_name, name) != 0)
        return refuse("name", error, "must be \"%s\", or one of its models", name);
    if (json_array_size(field(config, "input")) || json_array_size(field(config, "output")))
        return refuse("name", error, "must say which of the program's models has these ports");
    return ROTA_OK;
}
