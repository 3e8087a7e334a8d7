/* rota inspect */
#include "base/cpu.h"
#include "cli/command.h"
#include "cli/walk.h"

#include <inttypes.h>
#include <string.h>

static rota_text in_units(size_t bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024 && unit < 4; unit++)
        amount /= 1024;
    rota_text words;
    snprintf(words.text, sizeof words.text, "%.*f %s", unit > 0, amount, units[unit]);
    return words;
}

static void print_ports(const char *label, const rota_buffers *buffers) {
    for (size_t i = 0; i < buffers->count; i++) {
        printf("%-10s ", label);
        print_text(stdout, buffers->items[i].port.name);
        printf(": %s\n", rota_type_text(buffers->items[i].port.type).text);
    }
}

static void print_needs(const rota_program *program) {
    fputs("needs      ", stdout);
    print_text(stdout, program->arch);
    bool runs_here = strcmp(program->arch, ROTA_ARCH) == 0;
    for (const char *at = program->features; *at; at += strspn(at, " ")) {
        char name[32];
        size_t length = strcspn(at, " ");
        snprintf(name, sizeof name, "%.*s", (int)length, at);
        fputc(' ', stdout);
        print_text(stdout, name);
        fputs(rota_cpu_has(name) ? "" : " (missing)", stdout);
        runs_here = runs_here && rota_cpu_has(name);
        at += length;
    }
    puts(runs_here ? "" : ": this CPU cannot run it");
}

static void print_kind(const rota_program *program) {
    const rota_entry *batching = program->main;
    printf("kind       %s", rota_kind_name(program->kind));
    if (program->kind == ROTA_KIND_ITERATIVE)
        printf(", at most %" PRIu64 " steps", batching->max_steps);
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

static void print_batching(const rota_entry *batching) {
    if (!batching || !batching->is_batched)
        return;
    fputs("batch      ", stdout);
    for (size_t i = 0; i < batching->batch_count; i++)
        printf("%s%zu", i ? ", " : "", batching->batch[i]);
    puts(batching->is_invariant ? "; invariant" : "");
    print_ports("takes", &batching->inputs);
    print_ports("gives", &batching->outputs);
}

typedef struct listing {
    const rota_variant *entry;
    bool has_marks;
} listing;

static void print_operands(const rota_variant *entry, const rota_step *step, bool written) {
    const char *separator = written ? " -> " : "  ";
    for (uint32_t i = 0; i < step->operand_count; i++) {
        const rota_operand *operand = &entry->operands[step->first_operand + i];
        if (operand->is_written != written)
            continue;
        printf("%s%s", separator, rota_type_text(operand->view.type).text);
        separator = ", ";
    }
}

static void print_step(void *context, const rota_step *step, unsigned depth) {
    listing *self = context;
    printf("  %c %*s%s%s", step->outside ? '*' : ' ', (int)(4 * depth), "", step->op,
           *step->name ? " " : "");
    print_text(stdout, step->name);
    print_operands(self->entry, step, false);
    print_operands(self->entry, step, true);
    if (step->workgroups > 1)
        printf("  (up to %" PRIu64 " workgroups)", step->workgroups);
    if (step->outside) {
        fputs("  calls ", stdout);
        print_text(stdout, step->outside);
        self->has_marks = true;
    }
    fputc('\n', stdout);
}

static void print_plan_label(void *context, const rota_step *owner, uint32_t index,
                             unsigned depth) {
    (void)context;
    int indent = (int)(4 * depth + 6);
    if (strcmp(owner->op, "conditional") == 0)
        printf("%*sbranch %" PRIu32 ":\n", indent, "", index);
    else if (owner->plan_count == 2)
        printf("%*s%s:\n", indent, "", index == 0 ? "test" : "body");
}

static void print_program(const rota_program *program) {
    printf("file       %s, format version %" PRIu32 "\nmade by    ",
           in_units(program->file.contents.size).text, program->file.version);
    print_text(stdout, program->producer);
    fputc('\n', stdout);
    print_needs(program);
    printf("code       %s\n", in_units(program->code.size).text);
    printf("constants  %zu, %s\n", program->constants.count,
           in_units(program->constants.size).text);
    print_kind(program);
    print_batching(program->main);
    print_ports("state", &program->state);
    if (program->in_place)
        puts("           updated in place: a failed call may leave it half changed");

    listing list = {0};
    for (size_t i = 0; i < program->listed_count; i++) {
        const rota_entry *entry = &program->entries[i];
        const rota_variant *variant = list.entry = entry->variants.items[0];
        fputs("\nentry ", stdout);
        print_text(stdout, entry->name);
        fputc('\n', stdout);
        print_ports("  input", &entry->inputs);
        print_ports("  output", &entry->outputs);
        printf("  scratch  %s\n  steps    %zu\n",
               in_units(variant->scratch.size + variant->shared_workspace).text,
               variant->step_count);
        walk_steps(variant, &(step_visitor){print_step, print_plan_label, &list});
    }
    puts(list.has_marks ? "\n* calls outside code, which may allocate, lock or make system calls."
                        : "\nNo step allocates, locks or makes a system call of its own.");
}

static exit_code inspect(const options *given) {
    rota_error error;
    rota_file file;
    rota_program *program = NULL;
    if (rota_file_open(given->operands[0], &file, &error) ||
        rota_program_from_file(&file, ROTA_TO_INSPECT, &program, &error)) {
        rota_error_prefix(&error, "%s", given->operands[0]);
        return report(EXIT_BAD_PROGRAM, &error);
    }
    if (given->json)
        printf("%.*s\n", (int)program->file.manifest.size, program->file.manifest.data);
    else
        print_program(program);
    rota_program_release(program);
    return EXIT_DONE;
}

const command inspect_command = {
    .name = "inspect",
    .usage = "PROGRAM",
    .summary = "Show what a program takes, gives, needs and does",
    .details = "None of its code is run. With --json, the manifest is printed.\n",
    .option_letters = "j",
    .run = inspect,
};
