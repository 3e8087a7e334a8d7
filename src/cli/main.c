/* The `rota` command: chooses a subcommand and reads its options. */
#include "base/checked.h"
#include "cli/command.h"
#include "cli/params.h"
#include "formats/reserve.h"

#include <rota/pool.h>

#include <ctype.h>
#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef ROTA_SERVER
#define PARAMS_COMMAND served_params_command
#else
#define PARAMS_COMMAND params_command
#endif

static const command *const commands[] = {
    &run_command,      &inspect_command, &bench_command,        &PARAMS_COMMAND,   &header_command,
    &build_command,    &devices_command, &try_variants_command,
#ifdef ROTA_SERVER
    &serve_command,    &load_command,    &unload_command,       &start_command,    &stop_command,
    &rollback_command, &ps_command,      &top_command,          &failures_command, &call_command,
    &state_command,    &trace_command,   &keys_command,         &fleet_command,    &place_command,
#endif
};

enum {
    MOST_OWN_OPTIONS = 64,
    FIRST_OWN_OPTION = 256
};

static const struct option_help {
    const char *name;
    char letter;
    const char *value, *help;
} known_options[] = {
    {"output", 'o', "PATH", "where to write"},
    {"entry", 'e', "NAME", "the entry to call (default: main, or the only one)"},
    {"threads", 't', "N", "threads to use (default: the CPUs that this process may use)"},
    {"timeout", 'T', "SECONDS", "stop the call, between steps, after this long"},
    {"max-steps", 'm', "N", "fail an iterative request after this many steps"},
    {"seconds", 's', "SECONDS", "how long to measure (default: 1)"},
    {"calls", 'n', "N", "measure exactly this many calls instead"},
    {"json", 'j', NULL, "print JSON"},
    {"help", 'h', NULL, "show this help"},
};

void print_text(FILE *stream, const char *text) {
    for (; *text; text++)
        if (iscntrl((unsigned char)*text))
            fprintf(stream, "\\x%02x", *text);
        else
            fputc(*text, stream);
}

exit_code report(exit_code code, const rota_error *error) {
    fputs("rota: ", stderr);
    print_text(stderr, error->message);
    fputc('\n', stderr);
    return code;
}

static void print_overview(FILE *stream) {
    fputs("Usage: rota COMMAND ...\n\n"
          "Runs compiled compute kernels. A program is one file, which Python's rota.export makes\n"
          "from a JAX function, and `rota build` from C.\n\n",
          stream);
    for (size_t i = 0; i < ROTA_COUNT(commands); i++)
        if (commands[i]->summary)
            fprintf(stream, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\n`rota COMMAND --help` says more, and `rota --version` gives the version.\n\n"
          "Exit codes: 0 done, 1 the call or the build failed, 2 wrong usage,\n"
          "            3 the program cannot be loaded, 4 an input is wrong.\n",
          stream);
}

static bool takes(const command *self, int letter) {
    return letter == 'h' || strchr(self->option_letters, letter);
}

static void print_help(const command *self) {
    printf("Usage: rota %s %s\n\n", self->name, self->usage);
    if (self->summary)
        printf("%s.\n", self->summary);
    puts(self->details);
    char form[32];
    for (const own_option *own = self->own_options; own && own->name; own++) {
        snprintf(form, sizeof form, "%s %s", own->name, own->value ? own->value : "");
        printf("      --%-21s %s\n", form, own->help);
    }
    for (size_t i = 0; i < ROTA_COUNT(known_options); i++) {
        const struct option_help *option = &known_options[i];
        snprintf(form, sizeof form, "%s %s", option->name, option->value ? option->value : "");
        if (takes(self, option->letter))
            printf("  -%c, --%-*s %s\n", option->letter, self->own_options ? 21 : 17, form,
                   option->help);
    }
}

exit_code misuse(const command *self, const char *format, ...) {
    rota_error error;
    va_list args;
    va_start(args, format);
    vsnprintf(error.message, sizeof error.message, format, args);
    va_end(args);
    report(EXIT_USAGE, &error);
    if (self)
        fprintf(stderr, "Usage: rota %s %s\n", self->name, self->usage);
    else
        print_overview(stderr);
    return EXIT_USAGE;
}

static exit_code set_option(const command *self, int letter, const char *text, options *given) {
    const struct option_help *option = known_options;
    while (option->letter != letter)
        option++;
    if (letter == 'o' || letter == 'e') {
        *(letter == 'o' ? &given->output : &given->entry) = text;
        return *text ? EXIT_DONE : misuse(self, "--%s needs a name", option->name);
    }
    char *end = NULL;
    double number = strtod(text, &end);
    bool is_count = letter == 't' || letter == 'n' || letter == 'm';
    double most = letter == 't' ? ROTA_MAX_THREADS : 1e8;
    if (*end || !(number > 0 && number <= most) || (is_count && number != floor(number)))
        return misuse(self, "--%s needs a %snumber above 0 and at most %.0f, not \"%s\"",
                      option->name, is_count ? "whole " : "", most, text);
    if (letter == 't')
        given->threads = (unsigned)number;
    else if (is_count)
        *(letter == 'n' ? &given->calls : &given->max_steps) = (size_t)number;
    else
        *(letter == 'T' ? &given->timeout : &given->seconds) = number;
    return EXIT_DONE;
}

static void set_own_option(const char *name, const char *text, options *given) {
    if (!json_object_get(given->repeated, name))
        json_object_set_new(given->repeated, name, json_array());
    json_object_set_new(given->own, name, json_string_nocheck(text));
    json_array_append(json_object_get(given->repeated, name), json_object_get(given->own, name));
}

static bool is_negative_number(const char *text) {
    return text[0] == '-' && (isdigit((unsigned char)text[1]) || strcmp(text, "-Infinity") == 0);
}

/* Operands are gathered at the front of `argv`, over arguments that have been read. */
static exit_code run(const command *self, json_t *own, json_t *repeated, int argc, char **argv) {
    struct option longs[ROTA_COUNT(known_options) + MOST_OWN_OPTIONS + 1] = {0};
    char letters[2 * ROTA_COUNT(known_options) + 3] = "-:";
    int count = 0;
    for (const own_option *each = self->own_options; each && each->name; each++, count++)
        longs[count] =
            (struct option){each->name, each->value != NULL, NULL, FIRST_OWN_OPTION + count};
    for (size_t i = 0, used = 2; i < ROTA_COUNT(known_options); i++) {
        const struct option_help *option = &known_options[i];
        if (!takes(self, option->letter))
            continue;
        longs[count++] = (struct option){option->name, option->value != NULL, NULL, option->letter};
        letters[used++] = option->letter;
        if (option->value)
            letters[used++] = ':';
    }
    options given = {.command = self, .own = own, .repeated = repeated, .operands = argv};
    /* The first call fixes getopt's mode, which must not wait on what the arguments are. */
    getopt_long(1, argv, letters, longs, NULL);
    for (int letter = 0; optind < argc;) {
        if (letter == -1 || is_negative_number(argv[optind])) {
            given.operands[given.operand_count++] = argv[optind++];
            continue;
        }
        const char *word = argv[optind];
        letter = getopt_long(argc, argv, letters, longs, NULL);
        if (letter == 'h') {
            print_help(self);
            return EXIT_DONE;
        }
        if (letter == '?' || letter == ':')
            return misuse(self, letter == '?' ? "unknown option %s" : "%s needs a value", word);
        if (letter == 1)
            given.operands[given.operand_count++] = optarg;
        else if (letter >= FIRST_OWN_OPTION)
            set_own_option(longs[letter - FIRST_OWN_OPTION].name, optarg ? optarg : "", &given);
        else if (letter == 'j')
            given.json = true;
        else if (letter != -1 && set_option(self, letter, optarg, &given) != EXIT_DONE)
            return EXIT_USAGE;
    }
    size_t needed = isupper((unsigned char)*self->usage) != 0;
    if (given.operand_count < needed)
        return misuse(self, "%.*s is missing", (int)strcspn(self->usage, " "), self->usage);
    if (given.operand_count > needed && !self->takes_inputs)
        return misuse(self, "unexpected argument \"%s\"", given.operands[needed]);
    if (self == &build_command && !given.output)
        return misuse(self, "-o PROGRAM is missing");
    return self->run(&given);
}

static const command *find_command(const char *name) {
    for (size_t i = 0; i < ROTA_COUNT(commands); i++)
        if (strcmp(commands[i]->name, name) == 0)
            return commands[i];
    return NULL;
}

/* The server's commands are in rota-server, beside this file. Returns if there is none. */
static void hand_over(char **argv) {
#ifdef ROTA_SERVER
    (void)argv;
#else
    static const char suffix[] = "-server";
    char path[PATH_MAX + sizeof suffix];
    if (realpath("/proc/self/exe", path)) {
        memcpy(path + strlen(path), suffix, sizeof suffix);
        execv(path, argv);
    }
#endif
}

/* The server's `params` takes a file too, so only the plain case of that need stay here. */
static bool may_be_for_served_params(int argc, char **argv) {
    if (strcmp(argv[1], "help") == 0)
        return argc > 2 && strcmp(argv[2], "params") == 0;
    bool may_be = argc < 3 || !is_program_path(argv[2]);
    for (int i = 2; i < argc; i++)
        may_be |= strncmp(argv[i], "--s", 3) == 0; /* --server or --state-dir */
    return may_be && strcmp(argv[1], "params") == 0;
}

static const char *hint_for(const char *unknown) {
    if (strcmp(unknown, "export") == 0 || strcmp(unknown, "compile") == 0)
        return ": in Python, rota.export takes a function, and `python -m rota compile` StableHLO";
    return find_command("serve") ? ""
                                 : ". The server's commands need rota-server beside this file, "
                                   "which a build with ROTA_SERVER=OFF leaves out";
}

static exit_code choose(int argc, char **argv) {
    if (argc < 2 || !find_command(argv[1]) || may_be_for_served_params(argc, argv))
        hand_over(argv);
    if (argc < 2)
        return misuse(NULL, "a command is missing");
    const char *word = argv[1];
    if (strcmp(word, "--version") == 0) {
        printf("rota %s\n", rota_version());
        return EXIT_DONE;
    }
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
        if (argc > 2 && find_command(argv[2]))
            print_help(find_command(argv[2]));
        else
            print_overview(stdout);
        return EXIT_DONE;
    }
    const command *chosen = find_command(word);
    if (!chosen)
        return misuse(NULL, "unknown command \"%s\"%s", word, hint_for(word));
    json_t *own = json_object();
    json_t *repeated = json_object();
    exit_code code = run(chosen, own, repeated, argc - 1, argv + 1);
    json_decref(repeated);
    json_decref(own);
    return code;
}

int main(int argc, char **argv) {
    json_set_alloc_funcs(sure_malloc, free);
    exit_code code = choose(argc, argv);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return (int)code;
    rota_error error;
    rota_error_set_errno(&error, "cannot write the output");
    return (int)report(EXIT_FAILED, &error);
}
