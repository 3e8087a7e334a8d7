/* rota params, for a served program. */
#include "cli/params.h"
#include "cli/server/display.h"
#include "cli/server/download.h"
#include "cli/server/tensors.h"

static exit_code act(client *server, const options *given, client_request asked) {
    if (given->operand_count > 1) {
        asked.method = "PUT";
        TRY_EXIT(send_values(server, asked, given->operands + 1, given->operand_count - 1));
        print_change(server->json);
        return EXIT_DONE;
    }
    if (!given->output)
        return (given->json ? print_served_values : print_served_types)(server, asked);
    asked.gives_bytes = true;
    json_object_set_new(asked.query, "format", json_string(format_for_path(given->output)));
    return download(server, &asked, given->output);
}

static exit_code use_server(client *server, const options *given) {
    client_request asked = {"GET", "rota/programs", given->operands[0], "params", json_object()};
    exit_code code = act(server, given, asked);
    json_decref(asked.query);
    return code;
}

static exit_code run(const options *given) {
    bool names_server = own_value(given, "server") || own_value(given, "state-dir");
    if (!names_server && is_program_path(given->operands[0]))
        return run_params_on_file(given);
    if ((given->operand_count > 1) + (given->output != NULL) + given->json > 1)
        return misuse(given->command,
                      "for a served program, give only one of VALUES, -o and --json");
    if (given->output && !format_for_path(given->output))
        return misuse(given->command, "-o must end in .safetensors, .npz or .json");
    return with_client(given, use_server);
}

const command served_params_command = {
    .name = "params",
    .usage = PARAMS_USAGE,
    .summary = PARAMS_SUMMARY,
    .details = PARAMS_HELP
    "\nPROGRAM may also be the name of a served program. VALUES then make its next\n"
    "version, which `rota rollback` takes back.\n",
    .option_letters = "oj",
    .own_options = client_options,
    .takes_inputs = true,
    .run = run,
};
