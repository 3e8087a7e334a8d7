#include "cli/profile.h"

#include "base/checked.h"
#include "cli/command.h"

enum {
    FEW = 3 /* shapes on a side, or other lines */
};

static void print_operands(const rota_variant *variant, const rota_step *step, bool written,
                           size_t most) {
    size_t count = 0;
    for (uint32_t i = 0; i < step->operand_count; i++) {
        const rota_operand *operand = &variant->operands[step->first_operand + i];
        if (operand->is_written == written && count++ < most)
            printf("%s%s",
                   count > 1 ? ", "
                   : written ? " -> "
                             : "  ",
                   rota_type_text(operand->view.type).text);
    }
    if (count > most)
        printf(" and %zu more", count - most);
}

static void print_lines(const rota_program *program, const rota_step *step, size_t most) {
    fputs("  ", stdout);
    print_text(stdout, rota_source_text(rota_step_source(program, step, 0)).text);
    size_t others = rota_step_line_count(program, step) - 1;
    for (size_t i = 0; i < rota_min(others, most); i++) {
        rota_source other = rota_step_source(program, step, 1 + i);
        fputs(i ? ", " : ", with ", stdout);
        print_text(stdout, other.file);
        printf(":%u", other.line);
    }
    if (others > most)
        printf(" and %zu more", others - most);
}

/* A step that has a source goes by its operation, since its name is one that XLA made up. */
static const char *name_of(const rota_program *program, const rota_step *step) {
    const rota_kernel_detail *kernel = rota_kernel_of(step);
    if (step->source_count == 0)
        return step->name;
    if (kernel && kernel->shares)
        return "of straight-line code";
    /* These do many things. Any other op says what it does. */
    static const char *const general[] = {"kernel",  "fusion",  "elementary", "cumulative",
                                          "extreme", "pooling", "lapack"};
    for (size_t i = 0; i < ROTA_COUNT(general); i++)
        if (strcmp(step->op, general[i]) == 0)
            return rota_step_source(program, step, 0).operation;
    return "";
}

void print_step(const rota_variant *variant, const rota_step *step, bool is_whole) {
    const char *name = name_of(variant->program, step);
    size_t most = is_whole ? SIZE_MAX : FEW;
    printf("%s%s", step->op, *name ? " " : "");
    print_text(stdout, name);
    print_operands(variant, step, false, most);
    print_operands(variant, step, true, most);
    if (step->source_count > 0)
        print_lines(variant->program, step, most);
}
