/* rota failures */
#include "cli/server/client.h"
#include "cli/server/display.h"
#include "cli/server/failure_view.h"

enum {
    NOT_FOUND = 404
};

/* The list stays newest first. */
static void add_recent(json_t *list, json_t *described) {
    size_t index;
    json_t *each;
    json_array_foreach(json_object_get(json_object_get(described, "failures"), "recent"), index,
                       each) {
        size_t at = json_array_size(list);
        while (at > 0 &&
               field_number(json_array_get(list, at - 1), "time") < field_number(each, "time"))
            at--;
        json_array_insert(list, at, each);
    }
}

static client_request request_for(const char *name) {
    return (client_request){"GET", "rota/programs", name};
}

/* The overview has only each program's newest. One may be unloaded meanwhile. */
static rota_status gather_all(client *server, json_t *list, rota_error *error) {
    ROTA_TRY(fetch_programs(server, 0, error));
    add_recent(list, json_object_get(server->json, "server"));
    json_t *programs = json_incref(json_object_get(server->json, "programs")), *each;
    rota_status status = ROTA_OK;
    for (size_t i = 0; status == ROTA_OK && (each = json_array_get(programs, i)); i++) {
        client_request asked = request_for(json_string_value(json_object_get(each, "name")));
        if (field_number(json_object_get(each, "failures"), "total") == 0)
            continue;
        if ((status = send_request(server, &asked, error)) == ROTA_OK)
            add_recent(list, server->json);
        else if (server->http_status == NOT_FOUND)
            status = ROTA_OK;
    }
    json_decref(programs);
    return status;
}

static exit_code gather(client *server, const options *given, json_t *list) {
    rota_error error;
    if (given->operand_count == 0)
        return gather_all(server, list, &error) ? report_foreign(EXIT_FAILED, &error) : EXIT_DONE;
    client_request asked = request_for(given->operands[0]);
    exit_code code = ask_server(server, &asked, EXIT_FAILED);
    add_recent(list, server->json);
    return code;
}

static exit_code show(client *server, const options *given) {
    json_t *list = json_array();
    exit_code code = gather(server, given, list);
    if (code == EXIT_DONE && given->json) {
        print_json(stdout, list, JSON_INDENT(2));
        fputc('\n', stdout);
    } else if (code == EXIT_DONE) {
        print_failure_table(list);
    }
    json_decref(list);
    return code;
}

static exit_code run(const options *given) {
    if (given->operand_count > 1)
        return misuse(&failures_command, "unexpected argument \"%s\"", given->operands[1]);
    return with_client(given, show);
}

const command failures_command = {
    .name = "failures",
    .usage = "[NAME] [--json]",
    .summary = "List a server's recent failures, or one program's",
    .details = "The newest is first, and repeats are one line. A MODEL of \"-\" means that the\n"
               "request reached no program.\n",
    .option_letters = "j",
    .own_options = client_options,
    .takes_inputs = true,
    .run = run,
};
