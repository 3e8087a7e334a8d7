/* rota inspect */
#include "base/cpu.h"
#include "cli/inspect_entry.h"
#include "cli/listing.h"

#include <inttypes.h>
#include <string.h>

enum {
    SCREEN_LINES = 40,
    LEAST_LIST_LINES = 3,
};

static void print_needs(const rota_program *program) {
    if (program->arches) {
        fputs("targets    ", stdout);
        print_text(stdout, program->arches);
        puts("; what follows is of the one that this machine would take");
    }
    fputs("needs      ", stdout);
    print_text(stdout, program->arch);
    bool is_native = strcmp(program->arch, ROTA_ARCH) == 0;
    bool runs_here = is_native || rota_is_wasm(program);
    for (const char *at = program->features; *at; at += strspn(at, " ")) {
        char name[32];
        size_t length = strcspn(at, " ");
        snprintf(name, sizeof name, "%.*s", (int)length, at);
        fputc(' ', stdout);
        print_text(stdout, name);
        bool is_missing = is_native && !rota_cpu_has(name);
        fputs(is_missing ? " (missing)" : "", stdout);
        runs_here &= !is_missing;
        at += length;
    }
    puts(runs_here ? "" : ": this CPU cannot run it");
}

static void print_kind(const rota_program *program) {
    printf("kind       %s", rota_kind_name(program->kind));
    if (program->kind == ROTA_KIND_ITERATIVE)
        printf(", at most %" PRIu64 " steps", program->main->max_steps);
    if (program->kind == ROTA_KIND_FRAMES)
        printf(", %zu part%s", program->frames.part_count,
               program->frames.part_count == 1 ? "" : "s");
    fputc('\n', stdout);
    if (program->code.source.size > 0)
        printf("devices    %zu bytes of portable source\n", program->code.source.size);
    for (size_t i = 0; i < program->backends.count; i++) {
        rota_backend_choice choice = program->backends.items[i];
        printf("%s%s", i ? ", " : "back ends  ", rota_backend_name(choice.kind));
        if (choice.device >= 0)
            printf(":%d", choice.device);
        if (i + 1 == program->backends.count)
            putchar('\n');
    }
    if (program->place != ROTA_PLACE_LOCAL)
        printf("place      %s\n", rota_place_name(program->place));
}

/* Stages such as "main@4" have stacked ports, so a request's own are shown too. */
static bool shows_request(const rota_program *program) {
    bool has_stages = false;
    for (size_t i = 0; i < program->entry_count; i++)
        has_stages |= program->entries[i].is_stage;
    return has_stages && program->main && program->main->is_batched;
}

static void print_request(const rota_program *program, size_t most) {
    print_batch_sizes("batch", program->main);
    print_some_ports("takes", &program->main->inputs, most);
    print_some_ports("gives", &program->main->outputs, most);
}

static void print_total(const char *label, const rota_buffers *buffers) {
    size_t size = 0;
    for (size_t i = 0; i < buffers->count; i++)
        size += rota_stored_bytes(&buffers->items[i]).size;
    printf("%-10s %zu, %s\n", label, buffers->count, memory_text(size).text);
}

static void print_values(const rota_program *program, size_t most) {
    print_total("constants", &program->constants);
    if (program->params.count > 0)
        print_total("parameters", &program->params);
    print_some_ports("parameter", &program->params, most);
    if (program->prepare)
        print_total("prepared", &program->prepare->outputs);
}

static void print_state(const rota_program *program, size_t most) {
    print_some_ports("state", &program->state, most);
    if (program->in_place)
        puts("           updated in place: a failed call may leave it half changed");
    if (program->has_sessions)
        printf("sessions   each has its own state, of %s\n", memory_text(program->state.size).text);
}

/* A summary shows entries until they have filled a screen, and counts their `*lines`. Of the stages
 * that differ in their rows it shows the first, unless "main" stands for them. */
static bool is_shown(const rota_program *program, size_t index, size_t most, size_t *lines) {
    const rota_entry *entry = &program->entries[index];
    bool is_repeat = index > 0 && entry->is_stage && strchr(entry->name, '@') &&
                     (strchr(entry[-1].name, '@') || entry - 1 == program->main);
    if (most < SIZE_MAX && (is_repeat || *lines >= SCREEN_LINES))
        return false;
    *lines += entry_lines(entry, most);
    return true;
}

static size_t count_lines(const rota_program *program, size_t most) {
    size_t lines = 10 + port_lines(&program->params, most) + port_lines(&program->state, most);
    if (shows_request(program))
        lines += 1 + port_lines(&program->main->inputs, most) +
                 port_lines(&program->main->outputs, most);
    size_t of_entries = 0;
    for (size_t i = 0; i < program->listed_count; i++)
        is_shown(program, i, most, &of_entries);
    return lines + of_entries;
}

/* The most lines that each list may take, if all is to fit on a screen. */
static size_t fit_screen(const rota_program *program) {
    size_t most = SCREEN_LINES;
    while (most > LEAST_LIST_LINES && count_lines(program, most) > SCREEN_LINES)
        most--;
    return most;
}

static rota_status print_entries(const rota_program *program, size_t most, rota_error *error) {
    enum {
        NAMES_SHOWN = 8
    };
    for (size_t i = 0, lines = 0; i < program->listed_count; i++)
        if (is_shown(program, i, most, &lines))
            ROTA_TRY(print_entry(&program->entries[i], most, error));
    size_t others = 0;
    for (size_t i = 0, lines = 0; i < program->listed_count; i++)
        if (!is_shown(program, i, most, &lines) && others++ < NAMES_SHOWN) {
            fputs(others > 1 ? ", " : "\nother entries: ", stdout);
            print_text(stdout, program->entries[i].name);
        }
    if (others > NAMES_SHOWN)
        printf(" and %zu more", others - NAMES_SHOWN);
    fputs(others ? "\n" : "", stdout);
    return ROTA_OK;
}

static rota_status print_program(const rota_program *program, size_t most, rota_error *error) {
    printf("file       %s, format version %" PRIu32 "\nmade by    ",
           memory_text(program->file.contents.size).text, program->file.version);
    print_text(stdout, program->producer);
    fputc('\n', stdout);
    print_needs(program);
    printf("code       %s\n", memory_text(program->code.size).text);
    print_values(program, most);
    print_kind(program);
    if (shows_request(program))
        print_request(program, most);
    print_state(program, most);
    ROTA_TRY(print_entries(program, most, error));
    bool has_marks = false;
    for (size_t i = 0; i < program->listed_count; i++)
        has_marks |= program->entries[i].calls_outside;
    puts(has_marks ? "\n* calls outside code, which may allocate, lock or make system calls."
                   : "\nNo step allocates, locks or makes a system call of its own.");
    if (most < SIZE_MAX && count_lines(program, SIZE_MAX) > SCREEN_LINES)
        puts("This is a summary, and its shares are estimates. --all lists every port and step.");
    return ROTA_OK;
}

static exit_code inspect(const options *given) {
    rota_program *program;
    if (open_to_inspect(given->operands[0], &program) != EXIT_DONE)
        return EXIT_BAD_PROGRAM;
    rota_error error;
    rota_status status = ROTA_OK;
    if (given->json)
        printf("%.*s\n", (int)program->file.manifest.size, program->file.manifest.data);
    else
        status = print_program(program, own_value(given, "all") ? SIZE_MAX : fit_screen(program),
                               &error);
    rota_program_release(program);
    return status ? report(EXIT_FAILED, &error) : EXIT_DONE;
}

static const own_option inspect_options[] = {
    {"all", NULL, "list every port, entry and step, rather than fit a screen"},
    {0},
};

const command inspect_command = {
    .name = "inspect",
    .usage = "PROGRAM",
    .summary = "Show what a program takes, gives, needs and does",
    .details = "None of its code is run. With --json, the manifest is printed.\n",
    .option_letters = "j",
    .own_options = inspect_options,
    .run = inspect,
};
