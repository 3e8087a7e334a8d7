/* rota keys */
#include "fleet/keys.h"

#include "cli/command.h"

static void print_outcome(const char *directory, const char *name, key_outcome outcome) {
    static const char *const texts[] = {
        [KEY_MADE] = "made, and listed",
        [KEY_LISTED] = "already there; kept, and now listed",
        [KEY_KEPT] = "already there and listed; nothing changed",
        [KEY_ELSEWHERE] = "not here, but already listed; for a new key, remove its line first",
    };
    print_text(stdout, directory);
    printf("/%s" SECRET_KEY_SUFFIX ": %s\n", name, texts[outcome]);
}

static exit_code run(const options *given) {
    const char *directory = given->operands[0];
    rota_error error;
    if (given->operand_count < 2)
        return misuse(given->command, "NAME is missing");
    for (size_t i = 1; i < given->operand_count; i++)
        if (check_machine_name(given->operands[i], &error) != ROTA_OK)
            return report(EXIT_USAGE, &error);
    for (size_t i = 1; i < given->operand_count; i++) {
        key_outcome outcome;
        if (make_machine_key(directory, given->operands[i], &outcome, &error) != ROTA_OK)
            return report(EXIT_FAILED, &error);
        print_outcome(directory, given->operands[i], outcome);
    }
    fputs("Copy to each machine its own NAME" SECRET_KEY_SUFFIX ", which is secret, and ", stdout);
    print_text(stdout, directory);
    puts("/" ALLOW_LIST_FILE ".");
    return EXIT_DONE;
}

const command keys_command = {
    .name = "keys",
    .usage = "DIR NAME...",
    .summary = "Make the keys with which a fleet's machines know one another",
    .details = "Each machine gets a secret key, DIR/NAME.key, and a line in DIR/allowed. A key is\n"
               "never replaced. To revoke a machine, remove its line on the other machines.\n",
    .option_letters = "",
    .takes_inputs = true,
    .run = run,
};
