/* rota params */
#include "cli/params.h"

#include "cli/arguments.h"
#include "cli/listing.h"
#include "cli/outputs.h"
#include "program/params.h"

#include <rota/params.h>

#include <sys/stat.h>

bool is_program_path(const char *operand) {
    const char *dot = strrchr(operand, '.');
    struct stat facts;
    return strchr(operand, '/') || (dot && strcmp(dot, ".rota") == 0) ||
           (stat(operand, &facts) == 0 && S_ISREG(facts.st_mode));
}

static rota_status write_program(const rota_program *program, const tensor_set *values,
                                 const char *path, rota_error *error) {
    rota_pages pages;
    size_t size;
    ROTA_TRY(rota_file_with_params(program, values->items, values->count, &pages, &size, error));
    rota_status status = rota_file_replace(path, (rota_bytes){pages.data, size}, error);
    rota_pages_unmap(&pages);
    if (status == ROTA_OK)
        printf("Replaced %zu of %zu parameters.\n", values->count, program->params.count);
    return status;
}

/* All of them, in the program's order, with `changes` in place of its own values. */
static rota_status gather_values(const rota_program *program, const tensor_set *changes,
                                 tensor_set *all, rota_error *error) {
    ROTA_TRY(make_whole_tensor_set(all, error));
    ROTA_TRY(rota_program_get_params(program, all->items, all->count, error));
    for (size_t i = 0; i < changes->count; i++) {
        const char *name = changes->items[i].name;
        all->items[find_port_name(all->names, name, strlen(name))] = changes->items[i];
    }
    return ROTA_OK;
}

/* With a null `path`, it prints them. */
static rota_status write_values(const rota_program *program, const tensor_set *changes,
                                const char *path, rota_error *error) {
    tensor_set all = {&program->params, "params"};
    rota_status status = gather_values(program, changes, &all, error);
    if (status == ROTA_OK && path)
        status = write_tensor_file(path, all.items, all.count, error);
    else if (status == ROTA_OK)
        print_tensors(all.items, all.count);
    tensor_set_free(&all);
    return status;
}

static exit_code list(const rota_program *program) {
    print_ports(NULL, &program->params);
    if (program->params.count == 0)
        fputs("rota: the program has no parameters\n", stderr);
    return EXIT_DONE;
}

static exit_code use_program(const rota_program *program, tensor_set *values,
                             const options *given) {
    rota_error error;
    for (size_t i = 1; i < given->operand_count; i++)
        if (read_tensor_argument(values, given->operands[i], &error))
            return report(EXIT_BAD_INPUT, &error);
    if (!given->output && !given->json)
        return list(program);
    bool makes_program = given->output && !tensor_format_of_path(given->output);
    return (makes_program ? write_program(program, values, given->output, &error)
                          : write_values(program, values, given->output, &error))
               ? report(EXIT_FAILED, &error)
               : EXIT_DONE;
}

exit_code run_params_on_file(const options *given) {
    bool has_values = given->operand_count > 1;
    if (given->output && given->json)
        return misuse(given->command, "give -o or --json, not both");
    if (has_values && !given->output && !given->json)
        return misuse(given->command, "-o is missing: it names the new program, and may be %s",
                      given->operands[0]);
    if (!has_values && given->output && !tensor_format_of_path(given->output))
        return misuse(given->command,
                      "give VALUES for a new program, or an -o that ends in .safetensors or .npz");
    rota_program *program;
    if (open_to_inspect(given->operands[0], &program) != EXIT_DONE)
        return EXIT_BAD_PROGRAM;
    tensor_set values = {&program->params, "params"};
    exit_code code = use_program(program, &values, given);
    tensor_set_free(&values);
    rota_program_release(program);
    return code;
}

const command params_command = {
    .name = "params",
    .usage = PARAMS_USAGE,
    .summary = PARAMS_SUMMARY,
    .details = PARAMS_HELP,
    .option_letters = "oj",
    .takes_inputs = true,
    .run = run_params_on_file,
};
