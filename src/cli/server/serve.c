/* rota serve */
#include "server/serve.h"
#include "base/checked.h"
#include "cli/server/config.h"
#include "service/settings.h"
#include "service/sources.h"

#include <string.h>
#include <unistd.h>

static const own_option own_options[] = {
    {"config", "PATH", "a YAML file of these options, and of each program's settings"},
    {"watch", NULL, "load the programs and versions that come or change in the PATHs"},
    {"watch-interval", "SECONDS", "between looks at them (default: 2)"},
    {"port", "N", "where to listen, or 0 for any free port (default: 8000)"},
    {"grpc-port", "N", "also serve gRPC, on this port or with 0 on any free one"},
    {"host", "ADDRESS", "where to listen (default: 127.0.0.1); any other needs a token"},
    {"state-dir", "DIR", "what lasts a restart (default: ~/.local/state/rota)"},
    {"token-file", "PATH", "the token (default: ROTA_TOKEN, or one made in DIR/token)"},
    {"request-token-file", "PATH", "a second token, which allows requests but no control"},
    {"tls-cert", "PATH", "serve HTTPS with this chain of certificates, in PEM"},
    {"tls-key", "PATH", "its key, unless that is in the same file"},
    {"allow-host", "NAMES", "further names that clients call this server, with commas between"},
    {"max-body", "BYTES", "the largest body, also once inflated (default: 64M)"},
    {"max-connections", "N", "open at once (default: 16384)"},
    {"idle-timeout", "SECONDS", "for a whole request to come, or a reader to read (default: 60)"},
    {"snapshot", "SECONDS", "between checkpoints of state that has changed (default: 5)"},
    {"drain", "SECONDS", "for requests to finish at a stop, upgrade or SIGTERM (default: 30)"},
    {"reset", NULL, "start a program that is new or has changed from its initial state"},
    {"wasm-only", NULL, "run only WebAssembly, and refuse a program that has no such target"},
    {"etcd", "URLS", "join the fleet that this etcd keeps; commas go between its endpoints"},
    {"keys", "DIR", "this machine's key and the allow-list, as `rota keys` makes them"},
    {"machine", "NAME", "this machine's name in the fleet (default: the host's name)"},
    {"fleet", "NAME", "the fleet's name in etcd (default: default)"},
    {"peer-host", "ADDRESS", "where to listen for other machines (default: as --host)"},
    {"peer-port", "N", "its port (default: any free one)"},
    {"advertise", "HOST", "what they dial (default: --peer-host, or for 0.0.0.0 the host's name)"},
    {"lease", "SECONDS", "how long a silent machine stays a member (default: 2)"},
    {"etcd-ca", "PATH", "the certificates to trust for etcd"},
    {"etcd-cert", "PATH", "a certificate to show to etcd"},
    {"etcd-key", "PATH", "its key, unless that is in the same file"},
    {"etcd-user", "NAME", "log in to etcd as this user"},
    {"etcd-password-file", "PATH", "with this password"},
    SETTING_OPTIONS,
    {0},
};

/* The flags, over the config file. */
typedef struct choices {
    const options *flags;
    config file;
} choices;

static const char *value_of(const choices *given, const char *name) {
    const char *flag = own_value(given->flags, name);
    return flag ? flag : json_string_value(json_object_get(given->file.values, name));
}

static const char *value_or(const choices *given, const char *name, const char *usual) {
    return value_of(given, name) ? value_of(given, name) : usual;
}

typedef struct label {
    char text[320];
} label;

/* How a message names an option: as it was given. */
static label label_of(const choices *given, const char *name) {
    label made;
    json_int_t line = record_number(given->file.lines, name);
    if (own_value(given->flags, name) || line == UNNUMBERED)
        snprintf(made.text, sizeof made.text, "--%s", name);
    else
        snprintf(made.text, sizeof made.text, "%.256s, line %lld: %s",
                 own_value(given->flags, "config"), line, name);
    return made;
}

static rota_status check_goes_with(const choices *given, const char *name, const char *other,
                                   rota_error *error) {
    if (value_of(given, name) && !value_of(given, other))
        return rota_fail(error, ROTA_INVALID, "%s goes with --%s", label_of(given, name).text,
                         other);
    return ROTA_OK;
}

static rota_status number_of(const choices *given, const char *name, const char *usual,
                             double least, double most, double *number, rota_error *error) {
    return read_number(label_of(given, name).text, value_or(given, name, usual), least, most, true,
                       number, error);
}

static rota_status time_of(const choices *given, const char *name, const char *usual, double least,
                           double most, uint64_t *nanoseconds, rota_error *error) {
    double seconds;
    ROTA_TRY(read_seconds(label_of(given, name).text, value_or(given, name, usual), least, most,
                          &seconds, error));
    *nanoseconds = (uint64_t)(seconds * 1e9);
    return ROTA_OK;
}

static rota_status read_limits(const choices *given, serve_options *chosen, rota_error *error) {
    double numbers[4];
    ROTA_TRY(number_of(given, "port", "8000", 0, UINT16_MAX, &numbers[0], error));
    ROTA_TRY(number_of(given, "max-body", "64M", 1024, 0x1p31, &numbers[1], error));
    ROTA_TRY(number_of(given, "max-connections", "16384", 1, 100000, &numbers[2], error));
    ROTA_TRY(number_of(given, "grpc-port", "0", 0, UINT16_MAX, &numbers[3], error));
    ROTA_TRY(time_of(given, "idle-timeout", "60", 0.01, 1e6, &chosen->idle_ns, error));
    ROTA_TRY(time_of(given, "snapshot", "5", 0.01, 1e6, &chosen->service.snapshot_ns, error));
    ROTA_TRY(time_of(given, "drain", "30", 0.01, 1e6, &chosen->service.drain_ns, error));
    ROTA_TRY(time_of(given, "watch-interval", "2", 0.01, 1e6, &chosen->service.watch_ns, error));
    if (!value_of(given, "watch"))
        chosen->service.watch_ns = 0;
    chosen->port = (uint16_t)numbers[0];
    chosen->max_body = (size_t)numbers[1];
    chosen->max_connections = (size_t)numbers[2];
    chosen->has_grpc = value_of(given, "grpc-port") != NULL;
    chosen->grpc_port = (uint16_t)numbers[3];
    return ROTA_OK;
}

static rota_status check_has_no_fleet(const choices *given, rota_error *error) {
    const own_option *each = own_options;
    while (strcmp(each->name, "etcd") != 0)
        each++;
    for (; !is_setting(each->name); each++)
        ROTA_TRY(check_goes_with(given, each->name, "etcd", error));
    return ROTA_OK;
}

static rota_status choose_fleet(const choices *given, serve_options *chosen, rota_error *error) {
    static char host_name[HOST_NAME_MAX + 1];
    if (!value_of(given, "etcd"))
        return check_has_no_fleet(given, error);
    gethostname(host_name, sizeof host_name);
    double port;
    double lease;
    ROTA_TRY(number_of(given, "peer-port", "0", 0, UINT16_MAX, &port, error));
    ROTA_TRY(number_of(given, "lease", "2", 1, 3600, &lease, error));
    const char *host = value_or(given, "peer-host", chosen->host);
    bool is_everywhere = strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0;
    chosen->service.fleet =
        (fleet_options){{value_of(given, "etcd"), value_of(given, "etcd-ca"),
                         value_of(given, "etcd-cert"), value_of(given, "etcd-key"),
                         value_of(given, "etcd-user"), value_of(given, "etcd-password-file")},
                        value_or(given, "fleet", "default"),
                        value_or(given, "machine", host_name),
                        value_of(given, "keys"),
                        host,
                        value_or(given, "advertise", is_everywhere ? host_name : host),
                        (uint16_t)port,
                        (unsigned)lease};
    ROTA_TRY_IN(check_machine_name(chosen->service.fleet.fleet, error), error, "%s",
                label_of(given, "fleet").text);
    ROTA_TRY_IN(check_machine_name(chosen->service.fleet.name, error), error, "%s",
                label_of(given, "machine").text);
    if (!chosen->service.fleet.keys)
        return rota_fail(error, ROTA_INVALID,
                         "a fleet needs --keys DIR, which `rota keys DIR %s ...` makes",
                         chosen->service.fleet.name);
    return ROTA_OK;
}

static rota_status check_names_differ(json_t *paths, rota_error *error) {
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const char *name = record_text(json_array_get(paths, i), "name");
        for (size_t j = 0; *name && j < i; j++)
            if (strcmp(name, record_text(json_array_get(paths, j), "name")) == 0)
                return rota_fail(error, ROTA_INVALID, "two programs would be named \"%s\"", name);
    }
    return ROTA_OK;
}

/* The earlier one wins a name. */
static rota_status choose_paths(const choices *given, json_t *paths, rota_error *error) {
    for (size_t i = 0; i < given->flags->operand_count; i++)
        json_array_append_new(paths, describe_path(given->flags->operands[i], NULL));
    ROTA_TRY(check_names_differ(paths, error));
    const char *name;
    size_t index;
    json_t *each;
    json_object_foreach(given->file.programs, name, each) {
        if (json_object_get(each, "path"))
            json_array_append_new(paths, describe_path(record_text(each, "path"), name));
    }
    json_array_foreach(given->file.paths, index, each) {
        json_array_append_new(paths, describe_path(json_string_value(each), NULL));
    }
    return ROTA_OK;
}

/* A flag goes before the program's section, which may be null, and that before the file's top. */
static rota_status merge_settings(const choices *given, json_t *section, json_t *merged,
                                  rota_error *error) {
    json_t *layers[] = {given->file.values, section, given->flags->own}, *value;
    const char *key;
    for (size_t i = 0; i < ROTA_COUNT(layers); i++)
        json_object_foreach(layers[i], key, value) {
            if (is_setting(key))
                json_object_set(merged, key, value);
        }
    settings read;
    ROTA_TRY(read_settings(merged, &read, error));
    return value_of(given, "wasm-only") ? hold_to_wasm(&read, error) : ROTA_OK;
}

static rota_status choose_programs(const choices *given, service_options *chosen,
                                   rota_error *error) {
    ROTA_TRY(choose_paths(given, chosen->paths, error));
    bool has_paths = json_array_size(chosen->paths) > 0;
    ROTA_TRY(merge_settings(given, NULL, chosen->settings, error));
    const char *name = json_object_iter_key(json_object_iter(chosen->settings));
    if (name && !has_paths && json_object_size(given->file.programs) == 0)
        return rota_fail(error, ROTA_INVALID, "%s is a setting of a program, and none was given",
                         label_of(given, name).text);
    if (value_of(given, "watch") && !has_paths)
        return rota_fail(error, ROTA_INVALID, "%s needs a directory or a file to look at",
                         label_of(given, "watch").text);
    json_t *section;
    json_object_foreach(given->file.programs, name, section) {
        json_t *merged = json_object();
        json_object_set_new(chosen->own_settings, name, merged);
        ROTA_TRY_IN(merge_settings(given, section, merged, error), error, "%s", name);
    }
    return ROTA_OK;
}

static rota_status choose(choices *given, serve_options *chosen, char directory[PATH_MAX],
                          rota_error *error) {
    if ((chosen->service.config = own_value(given->flags, "config")))
        ROTA_TRY(read_config(chosen->service.config, own_options, &given->file, error));
    chosen->service.resets = value_of(given, "reset") != NULL;
    chosen->service.is_wasm_only = value_of(given, "wasm-only") != NULL;
    chosen->host = value_or(given, "host", "127.0.0.1");
    chosen->token_file = value_of(given, "token-file");
    chosen->request_token_file = value_of(given, "request-token-file");
    chosen->tls_certificate = value_of(given, "tls-cert");
    chosen->tls_key = value_of(given, "tls-key");
    chosen->allowed_hosts = value_of(given, "allow-host");
    ROTA_TRY(check_goes_with(given, "tls-key", "tls-cert", error));
    ROTA_TRY(choose_programs(given, &chosen->service, error));
    if (own_value(given->flags, "watch-interval"))
        ROTA_TRY(check_goes_with(given, "watch-interval", "watch", error));
    if (!(chosen->state_directory = value_of(given, "state-dir")))
        ROTA_TRY(default_state_directory((char *)(chosen->state_directory = directory), error));
    ROTA_TRY(choose_fleet(given, chosen, error));
    return read_limits(given, chosen, error);
}

static exit_code run(const options *flags) {
    choices given = {flags};
    serve_options chosen = {{json_array(), json_object(), json_object()}};
    char directory[PATH_MAX];
    rota_error error;
    exit_code code = EXIT_DONE;
    if (choose(&given, &chosen, directory, &error) != ROTA_OK)
        code = report(EXIT_USAGE, &error);
    else if (serve(&chosen, &error) != ROTA_OK)
        code = report(error.status == ROTA_BAD_PROGRAM || error.status == ROTA_NOT_FOUND
                          ? EXIT_BAD_PROGRAM
                          : EXIT_FAILED,
                      &error);
    json_decref(chosen.service.paths);
    json_decref(chosen.service.settings);
    json_decref(chosen.service.own_settings);
    clear_config(&given.file);
    return code;
}

const command serve_command = {
    .name = "serve",
    .usage = "[PATH...] [--config PATH] [--port N] [--state-dir DIR]",
    .summary = "Serve programs over HTTP and gRPC",
    .details = "It speaks the Open Inference Protocol, and has a dashboard at its address.\n"
               "A PATH is a program, named by its file's stem, or a directory of NAME.rota or\n"
               "NAME/VERSION/model.rota, whose highest version serves. Programs that were loaded\n"
               "before come back from the state directory. The options from --backend on are for\n"
               "the programs of the PATHs. Flags override the config file.\n",
    .option_letters = "",
    .own_options = own_options,
    .takes_inputs = true,
    .run = run,
};
