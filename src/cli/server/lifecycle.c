/* rota load, unload, start, stop and rollback */
#include "cli/server/client.h"
#include "cli/server/display.h"
#include "formats/contents.h"
#include "server/serve.h"
#include "service/settings.h"
#include "service/sources.h"

#include <stdlib.h>
#include <string.h>

/* The settings and --reset. */
static json_t *query_of(const options *given) {
    json_t *query = json_object();
    const char *key;
    json_t *value;
    json_object_foreach(given->own, key, value) {
        if (is_setting(key))
            json_object_set(query, key, value);
    }
    if (own_value(given, "reset"))
        json_object_set_new(query, "reset", json_string("true"));
    return query;
}

static exit_code change(client *server, const options *given, client_request asked,
                        exit_code if_refused) {
    asked.query = query_of(given);
    exit_code code = ask_server(server, &asked, if_refused);
    json_decref(asked.query);
    json_t *program = server->json;
    if (code == EXIT_DONE && json_object_get(program, "version"))
        print_change(program);
    else if (code == EXIT_DONE)
        printf("%s: forgotten\n", asked.name);
    if (code == EXIT_DONE && given->command == &load_command)
        print_models(program, "");
    return code;
}

/* The server would refuse them too, but only after the upload, and as it refuses a bad file. */
static rota_status check_settings(const options *given, rota_error *error) {
    json_t *chosen = json_object();
    const char *key;
    json_t *value;
    json_object_foreach(given->own, key, value) {
        if (is_setting(key) && json_string_length(value) > 0)
            json_object_set(chosen, key, value);
    }
    rota_status status = read_settings(chosen, &(settings){0}, error);
    json_decref(chosen);
    return status;
}

static exit_code load(client *server, const options *given) {
    const char *path = given->operands[0];
    const char *name = own_value(given, "name");
    char stem[NAME_MAX + 1];
    name_from_path(path, stem);
    client_request asked = {"PUT", "rota/programs", name ? name : stem};
    rota_error error;
    if (read_contents(path, &asked.body, &error) != ROTA_OK) {
        rota_error_prefix(&error, "%s", path);
        return report(EXIT_BAD_PROGRAM, &error);
    }
    exit_code code = change(server, given, asked, EXIT_BAD_PROGRAM);
    free((void *)asked.body.data);
    return code;
}

static exit_code run_load(const options *given) {
    rota_error error;
    if (strcmp(given->operands[0], "-") == 0 && !own_value(given, "name"))
        return misuse(&load_command, "a program from standard input needs --name");
    if (check_settings(given, &error) != ROTA_OK)
        return report(EXIT_USAGE, &error);
    return with_client(given, load);
}

static exit_code unload(client *server, const options *given) {
    const char *name = given->operands[0];
    client_request forgetting = {"DELETE", "rota/programs", name};
    client_request unloading = {"POST", "v2/repository/models", name, "unload"};
    return change(server, given, own_value(given, "forget") ? forgetting : unloading, EXIT_FAILED);
}

static exit_code run_unload(const options *given) {
    return with_client(given, unload);
}

/* The command's name is the route's. */
static exit_code act(client *server, const options *given) {
    client_request asked = {"POST", "rota/programs", given->operands[0], given->command->name};
    return change(server, given, asked, EXIT_FAILED);
}

static exit_code run_action(const options *given) {
    return with_client(given, act);
}

static const own_option load_options[] = {
    {"name", "NAME", "what the server calls it (default: the file's stem)"},
    {"reset", NULL, "start from the initial state"},
    SETTING_OPTIONS,
    ADDRESS_OPTIONS,
    {0},
};

const command load_command = {
    .name = "load",
    .usage = "PROGRAM [--name NAME] [--reset]",
    .summary = "Send a program to a server, or upgrade it",
    .details = "An upgrade keeps the state, and the settings that are not given.\n"
               "An empty setting, such as --memory=, goes back to its default.\n",
    .option_letters = "",
    .own_options = load_options,
    .run = run_load,
};

static const own_option unload_options[] = {
    {"forget", NULL, "also drop its files, settings and state"},
    ADDRESS_OPTIONS,
    {0},
};

const command unload_command = {
    .name = "unload",
    .usage = "NAME [--forget]",
    .summary = "Take a program off a server, and keep its state",
    .details = "",
    .option_letters = "",
    .own_options = unload_options,
    .run = run_unload,
};

const command start_command = {
    .name = "start",
    .usage = "NAME",
    .summary = "Start a served program that has stopped or failed",
    .details = "",
    .option_letters = "",
    .own_options = client_options,
    .run = run_action,
};

const command stop_command = {
    .name = "stop",
    .usage = "NAME",
    .summary = "Stop a served program, and keep its state",
    .details = "",
    .option_letters = "",
    .own_options = client_options,
    .run = run_action,
};

static const own_option rollback_options[] = {
    {"reset", NULL, "start from the initial state"},
    ADDRESS_OPTIONS,
    {0},
};

const command rollback_command = {
    .name = "rollback",
    .usage = "NAME [--reset]",
    .summary = "Go back to a served program's previous file",
    .details = "It keeps the state, and gets a new version number.\n",
    .option_letters = "",
    .own_options = rollback_options,
    .run = run_action,
};
