/* rota header */
#include "cli/c_text.h"
#include "cli/header_source.h"
#include "cli/listing.h"

#include <ctype.h>
#include <sys/stat.h>

/* Such as "policy" for "out/policy.h". */
static c_name name_of_file(const char *path) {
    const char *base = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *dot = strrchr(base, '.');
    c_name word = c_spelling(base, dot ? (size_t)(dot - base) : strlen(base));
    const char *text = word.text + (word.text[0] == '_');
    c_name name;
    int length = snprintf(name.text, MOST_HEADER_NAME_BYTES + 1, "%s%s",
                          isalpha((unsigned char)text[0]) ? "" : "program_", text);
    if (length > MOST_HEADER_NAME_BYTES)
        length = MOST_HEADER_NAME_BYTES;
    if (name.text[length - 1] == '_')
        name.text[length - 1] = '\0';
    return name;
}

static bool is_prefix(const char *name) {
    size_t length = strlen(name);
    return isalpha((unsigned char)name[0]) && length <= MOST_HEADER_NAME_BYTES &&
           name[length - 1] != '_' && strcmp(c_spelling(name, length).text, name) == 0;
}

static bool is_same_file(const char *path, const char *other) {
    struct stat a;
    struct stat b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static rota_status write_header(const rota_program *program, const char *name, const options *given,
                                rota_error *error) {
    buffer text = {0};
    rota_status status = add_header(&text, program, name, own_value(given, "embed"), error);
    if (status == ROTA_OK && given->output)
        status = rota_file_replace(given->output, (rota_bytes){text.data, text.size}, error);
    else if (status == ROTA_OK)
        fwrite(text.data, 1, text.size, stdout);
    buffer_free(&text);
    return status;
}

static exit_code run(const options *given) {
    const char *path = given->operands[0];
    c_name usual = name_of_file(given->output ? given->output : path);
    const char *name = own_value(given, "name") ? own_value(given, "name") : usual.text;
    if (!is_prefix(name))
        return misuse(given->command,
                      "--name needs a letter, and then letters and digits with single underscores "
                      "between, up to %d in all, not \"%s\"",
                      MOST_HEADER_NAME_BYTES, name);
    if (strcmp(name, "rota") == 0 || strcmp(name, "rota_program") == 0)
        return misuse(given->command, "names that begin with %s_ are Rota's own: give --name",
                      name);
    if (given->output && is_same_file(path, given->output))
        return misuse(given->command, "-o names the program itself");
    rota_program *program;
    TRY_EXIT(open_to_inspect(path, &program));
    rota_error error;
    rota_status status = write_header(program, name, given, &error);
    rota_program_release(program);
    return status == ROTA_OK ? EXIT_DONE : report(EXIT_FAILED, &error);
}

const command header_command = {
    .name = "header",
    .usage = "PROGRAM [-o HEADER]",
    .summary = "Write a header for C and C++, with a program's ports as structs",
    .details = "Each entry gets a struct for its inputs, one for its outputs, and a function.\n"
               "NAME_load refuses a file whose ports differ. Without -o it prints the header.\n",
    .option_letters = "o",
    .own_options =
        (const own_option[]){
            {"name", "NAME", "what its names begin with (default: the header's own name)"},
            {"embed", NULL, "put the file in the header too, for NAME_load_embedded"},
            {0}},
    .run = run,
};
