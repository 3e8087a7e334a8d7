/* rota ps */
#include "cli/server/client.h"
#include "cli/server/display.h"
#include "cli/server/failure_view.h"
#include "cli/server/table.h"

static bool has_any_sessions(json_t *programs) {
    size_t index;
    json_t *each;
    json_array_foreach(programs, index, each) {
        if (json_object_get(each, "sessions"))
            return true;
    }
    return false;
}

static void print_programs(json_t *overview) {
    json_t *programs = json_object_get(overview, "programs");
    bool has_roles = json_is_true(json_object_get(json_object_get(overview, "server"), "in_fleet"));
    bool has_sessions = has_any_sessions(programs);
    json_t *table = json_array();
    add_program_row(table, NULL,
                    json_pack("[ssssssss*s*]", "CPU", "MEMORY", "REQUESTS", "FAILURES", "QUEUE",
                              "COMPUTE", "CRASHES", has_sessions ? "SESSIONS" : NULL,
                              has_roles ? "ROLE" : NULL));
    size_t index;
    json_t *each;
    json_array_foreach(programs, index, each) {
        plain_text role = field_text(each, "role");
        plain_text sessions = field_text(json_object_get(each, "sessions"), "count");
        add_program_row(
            table, each,
            json_pack("[osooooss*s*]", json_sprintf("%.2fs", field_number(each, "cpu_seconds")),
                      bytes_text(field_number(each, "memory_bytes")).text,
                      json_sprintf("%.0f", all_requests(each)),
                      json_sprintf("%.0f", count_failures(each)),
                      mean_time(each, NULL, "queue_seconds"),
                      mean_time(each, NULL, "compute_seconds"), field_text(each, "crashes").text,
                      has_sessions ? sessions.text : NULL, has_roles ? role.text : NULL));
    }
    print_table(stdout, table, has_sessions ? PROGRAM_SIDES "rrrrrrrr" : PROGRAM_SIDES "rrrrrrr");
    json_decref(table);
    json_array_foreach(programs, index, each) {
        print_models(each, "\n");
        if (json_string_length(json_object_get(each, "reason")) > 0)
            printf("\n%s: %s\n", field_text(each, "name").text, field_text(each, "reason").text);
        if (json_is_false(json_object_get(each, "durable")))
            printf("\n%s: not durable, so a kill loses its latest calls\n",
                   field_text(each, "name").text);
    }
    print_failure_summaries(stdout, overview, "\n");
}

static exit_code list(client *server, const options *given) {
    rota_error error;
    if (fetch_programs(server, 0, &error) != ROTA_OK)
        return report_foreign(EXIT_FAILED, &error);
    if (given->json) {
        print_json(stdout, server->json, JSON_INDENT(2));
        fputc('\n', stdout);
    } else {
        print_programs(server->json);
    }
    return EXIT_DONE;
}

static exit_code run(const options *given) {
    return with_client(given, list);
}

const command ps_command = {
    .name = "ps",
    .usage = "[--json]",
    .summary = "List a server's programs",
    .details = "QUEUE and COMPUTE are the mean times of the requests that have succeeded.\n"
               "`rota failures` lists more than the latest failure.\n",
    .option_letters = "j",
    .own_options = client_options,
    .run = run,
};
