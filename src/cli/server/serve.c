/* rota serve */
#include "server/serve.h"
#include "cli/command.h"
#include "service/settings.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

static const own_option own_options[] = {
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
    {"reset", NULL, "start a PROGRAM that is new or has changed from its initial state"},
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

static rota_status number_of(const options *given, const char *name, const char *usual,
                             double least, double most, double *number, rota_error *error) {
    const char *text = own_value(given, name);
    char flag[32];
    snprintf(flag, sizeof flag, "--%s", name);
    return read_number(flag, text ? text : usual, least, most, least == floor(least), number,
                       error);
}

static rota_status read_limits(const options *given, serve_options *chosen, rota_error *error) {
    double numbers[7];
    ROTA_TRY(number_of(given, "port", "8000", 0, UINT16_MAX, &numbers[0], error));
    ROTA_TRY(number_of(given, "max-body", "64M", 1024, 0x1p31, &numbers[1], error));
    ROTA_TRY(number_of(given, "max-connections", "16384", 1, 100000, &numbers[2], error));
    ROTA_TRY(number_of(given, "idle-timeout", "60", 0.01, 1e6, &numbers[3], error));
    ROTA_TRY(number_of(given, "snapshot", "5", 0.01, 1e6, &numbers[4], error));
    ROTA_TRY(number_of(given, "drain", "30", 0.01, 1e6, &numbers[5], error));
    ROTA_TRY(number_of(given, "grpc-port", "0", 0, UINT16_MAX, &numbers[6], error));
    chosen->has_grpc = own_value(given, "grpc-port") != NULL;
    chosen->grpc_port = (uint16_t)numbers[6];
    chosen->port = (uint16_t)numbers[0];
    chosen->max_body = (size_t)numbers[1];
    chosen->max_connections = (size_t)numbers[2];
    chosen->idle_ns = (uint64_t)(numbers[3] * 1e9);
    chosen->service.snapshot_ns = (uint64_t)(numbers[4] * 1e9);
    chosen->service.drain_ns = (uint64_t)(numbers[5] * 1e9);
    return ROTA_OK;
}

static const char *value_or(const options *given, const char *name, const char *usual) {
    return own_value(given, name) ? own_value(given, name) : usual;
}

static rota_status check_has_no_fleet(const options *given, rota_error *error) {
    const own_option *each = own_options;
    while (strcmp(each->name, "etcd") != 0)
        each++;
    for (; !is_setting(each->name); each++)
        if (own_value(given, each->name))
            return rota_fail(error, ROTA_INVALID, "--%s goes with --etcd", each->name);
    return ROTA_OK;
}

static rota_status choose_fleet(const options *given, serve_options *chosen, rota_error *error) {
    static char host_name[HOST_NAME_MAX + 1];
    if (!own_value(given, "etcd"))
        return check_has_no_fleet(given, error);
    gethostname(host_name, sizeof host_name);
    double port;
    double lease;
    ROTA_TRY(number_of(given, "peer-port", "0", 0, UINT16_MAX, &port, error));
    ROTA_TRY(number_of(given, "lease", "2", 1, 3600, &lease, error));
    const char *host = value_or(given, "peer-host", chosen->host);
    bool is_everywhere = strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0;
    chosen->service.fleet =
        (fleet_options){{own_value(given, "etcd"), own_value(given, "etcd-ca"),
                         own_value(given, "etcd-cert"), own_value(given, "etcd-key"),
                         own_value(given, "etcd-user"), own_value(given, "etcd-password-file")},
                        value_or(given, "fleet", "default"),
                        value_or(given, "machine", host_name),
                        own_value(given, "keys"),
                        host,
                        value_or(given, "advertise", is_everywhere ? host_name : host),
                        (uint16_t)port,
                        (unsigned)lease};
    ROTA_TRY_IN(check_machine_name(chosen->service.fleet.fleet, error), error, "--fleet");
    ROTA_TRY_IN(check_machine_name(chosen->service.fleet.name, error), error, "--machine");
    if (!chosen->service.fleet.keys)
        return rota_fail(error, ROTA_INVALID,
                         "a fleet needs --keys DIR, which `rota keys DIR %s ...` makes",
                         chosen->service.fleet.name);
    return ROTA_OK;
}

static rota_status check_names_differ(const options *given, rota_error *error) {
    for (size_t i = 0; i < given->operand_count; i++)
        for (size_t j = 0; j < i; j++) {
            char names[2][NAME_MAX + 1];
            name_from_path(given->operands[i], names[0]);
            name_from_path(given->operands[j], names[1]);
            if (strcmp(names[0], names[1]) == 0)
                return rota_fail(error, ROTA_INVALID, "two programs would be named \"%s\"",
                                 names[0]);
        }
    return ROTA_OK;
}

static rota_status choose(const options *given, serve_options *chosen, char directory[PATH_MAX],
                          rota_error *error) {
    const char *key;
    json_t *value;
    json_object_foreach(given->own, key, value) {
        if (is_setting(key))
            json_object_set(chosen->service.settings, key, value);
    }
    if (json_object_size(chosen->service.settings) > 0 && given->operand_count == 0)
        return rota_fail(error, ROTA_INVALID, "--%s is a setting of a PROGRAM, and none was given",
                         json_object_iter_key(json_object_iter(chosen->service.settings)));
    if (chosen->tls_key && !chosen->tls_certificate)
        return rota_fail(error, ROTA_INVALID, "--tls-key goes with --tls-cert");
    settings named;
    ROTA_TRY(read_settings(chosen->service.settings, &named, error));
    if ((chosen->service.is_wasm_only = own_value(given, "wasm-only") != NULL))
        ROTA_TRY(hold_to_wasm(&named, error));
    ROTA_TRY(check_names_differ(given, error));
    if (!chosen->state_directory)
        ROTA_TRY(default_state_directory((char *)(chosen->state_directory = directory), error));
    ROTA_TRY(choose_fleet(given, chosen, error));
    return read_limits(given, chosen, error);
}

static exit_code run(const options *given) {
    serve_options chosen = {
        {given->operands, given->operand_count, json_object(), own_value(given, "reset") != NULL},
        own_value(given, "state-dir"),
        value_or(given, "host", "127.0.0.1"),
        0,
        own_value(given, "token-file"),
        own_value(given, "tls-cert"),
        own_value(given, "tls-key"),
        own_value(given, "allow-host"),
        own_value(given, "request-token-file")};
    char directory[PATH_MAX];
    rota_error error;
    exit_code code = EXIT_DONE;
    if (choose(given, &chosen, directory, &error) != ROTA_OK)
        code = report(EXIT_USAGE, &error);
    else if (serve(&chosen, &error) != ROTA_OK)
        code = report(error.status == ROTA_BAD_PROGRAM || error.status == ROTA_NOT_FOUND
                          ? EXIT_BAD_PROGRAM
                          : EXIT_FAILED,
                      &error);
    json_decref(chosen.service.settings);
    return code;
}

const command serve_command = {
    .name = "serve",
    .usage = "[PROGRAM...] [--port N] [--state-dir DIR]",
    .summary = "Serve programs over HTTP",
    .details = "It speaks the Open Inference Protocol, and has a dashboard at its address.\n"
               "A program's name is its file's stem. Programs that were loaded before come back\n"
               "from the state directory. The options from --backend on are for the PROGRAMs.\n",
    .option_letters = "",
    .own_options = own_options,
    .takes_inputs = true,
    .run = run,
};
