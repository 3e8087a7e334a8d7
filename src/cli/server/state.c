/* rota state */
#include "base/checked.h"
#include "cli/server/display.h"
#include "cli/server/download.h"
#include "cli/server/tensors.h"
#include "formats/contents.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *file_of(const options *given) {
    return given->operand_count > 2 ? given->operands[2] : "-";
}

static void set_key(const client_request *asked, const char *key, const char *value) {
    if (value)
        json_object_set_new(asked->query, key, json_string_nocheck(value));
}

static exit_code save(client *server, const options *given, client_request asked) {
    asked.gives_bytes = true;
    set_key(&asked, "format", format_for_path(file_of(given)));
    return download(server, &asked, file_of(given));
}

/* The server answers 400 both to a wrong snapshot and to a program that is placed. */
static bool is_placed(client *server, const char *name) {
    client_request asked = {"GET", "rota/programs", name, "placement"};
    return send_request(server, &asked, &(rota_error){0}) == ROTA_OK &&
           json_array_size(json_object_get(server->json, "members")) > 0;
}

static exit_code restore(client *server, const options *given, client_request asked) {
    set_key(&asked, "whole", "true");
    set_key(&asked, "start", own_value(given, "session") ? "true" : NULL);
    rota_error error;
    if (read_contents(file_of(given), &asked.body, &error) != ROTA_OK) {
        rota_error_prefix(&error, "%s", file_of(given));
        return report(EXIT_BAD_INPUT, &error);
    }
    exit_code code = ask_server(server, &asked, EXIT_BAD_INPUT);
    if (code == EXIT_BAD_INPUT && !own_value(given, "session") && is_placed(server, asked.name))
        code = EXIT_FAILED;
    free((void *)asked.body.data);
    return code;
}

static exit_code get(client *server, const options *given, client_request asked) {
    set_key(&asked, "name", given->operand_count > 2 ? given->operands[2] : NULL);
    return print_served_values(server, asked);
}

static exit_code set(client *server, const options *given, client_request asked) {
    return send_values(server, asked, given->operands + 2, given->operand_count - 2);
}

static exit_code just_ask(client *server, const options *given, client_request asked) {
    (void)given;
    return ask_server(server, &asked, EXIT_FAILED);
}

/* An id is any text, so it is printed as JSON. */
static exit_code list(client *server, const options *given, client_request asked) {
    (void)given;
    TRY_EXIT(ask_server(server, &asked, EXIT_FAILED));
    size_t index;
    json_t *each;
    json_array_foreach(json_object_get(server->json, "sessions"), index, each) {
        if (json_is_true(json_object_get(each, "is_number")))
            fputs(field_text(each, "id").text, stdout);
        else
            print_json(stdout, json_object_get(each, "id"), JSON_ENCODE_ANY);
        printf("  idle for %.0f s\n", field_number(each, "idle_seconds"));
    }
    return EXIT_DONE;
}

enum {
    NO_FILE = -1
};

static const struct state_action {
    const char *word, *method, *route;
    exit_code (*act)(client *server, const options *given, client_request asked);
    size_t least, most; /* operands after NAME */
    int usual_file;     /* the descriptor that stands in for FILE */
    bool takes_session, needs_session;
} actions[] = {
    {"save", "GET", "state", save, 0, 1, STDOUT_FILENO, true},
    {"restore", "PUT", "state", restore, 0, 1, STDIN_FILENO, true},
    {"reset", "POST", "reset", just_ask, 0, 0, NO_FILE},
    {"get", "GET", "state", get, 0, 1, NO_FILE, true},
    {"set", "PUT", "state", set, 1, SIZE_MAX, NO_FILE, true},
    {"sessions", "GET", "sessions", list, 0, 0, NO_FILE},
    {"end", "DELETE", "sessions", just_ask, 0, 0, NO_FILE, true, true},
};

static const struct state_action *action_of(const options *given) {
    for (size_t i = 0; given->operand_count > 0 && i < ROTA_COUNT(actions); i++)
        if (strcmp(given->operands[0], actions[i].word) == 0)
            return &actions[i];
    return NULL;
}

static exit_code use_server(client *server, const options *given) {
    const struct state_action *chosen = action_of(given);
    client_request asked = {chosen->method, "rota/programs", given->operands[1], chosen->route,
                            json_object()};
    set_key(&asked, "session", own_value(given, "session"));
    exit_code code = chosen->act(server, given, asked);
    json_decref(asked.query);
    return code;
}

static exit_code run(const options *given) {
    const struct state_action *chosen = action_of(given);
    if (!chosen)
        return misuse(&state_command,
                      "save, restore or reset must come first, or get, set, sessions or end");
    if (given->operand_count < 2 + chosen->least)
        return misuse(&state_command,
                      given->operand_count < 2 ? "NAME is missing" : "VALUES are missing");
    if (given->operand_count - 2 > chosen->most)
        return misuse(&state_command, "unexpected argument \"%s\"",
                      given->operands[2 + chosen->most]);
    if (own_value(given, "session") ? !chosen->takes_session : chosen->needs_session)
        return misuse(&state_command, "%s %s --session", chosen->word,
                      chosen->needs_session ? "needs" : "is for all sessions, and takes no");
    if (chosen->usual_file != NO_FILE && strcmp(file_of(given), "-") == 0 &&
        isatty(chosen->usual_file))
        return misuse(&state_command, "a snapshot is binary, so give a FILE or a pipe");
    return with_client(given, use_server);
}

static const own_option state_options[] = {
    {"session", "ID", "one session's state: a number, or text"},
    ADDRESS_OPTIONS,
    {0},
};

const command state_command = {
    .name = "state",
    .usage = "save|restore|reset|get|set|sessions|end NAME [...]",
    .summary = "Save, restore, read or set a served program's state",
    .details = "\n"
               "  save NAME [FILE]      as .safetensors, .npz or .json, or else as a snapshot\n"
               "  restore NAME [FILE]   all of it, from any of those\n"
               "  reset NAME            to the initial state, with no sessions\n"
               "  get NAME [PIECE]      as JSON\n"
               "  set NAME VALUES...    any pieces, from files or PIECE=VALUE\n"
               "  sessions NAME         lists them\n"
               "  end NAME --session ID\n\n"
               "With no FILE, it goes to standard output, or comes from standard input.\n",
    .option_letters = "",
    .own_options = state_options,
    .takes_inputs = true,
    .run = run,
};
