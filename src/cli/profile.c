#include "cli/profile.h"

#include "base/checked.h"
#include "cli/command.h"

#include <stdlib.h>

enum {
    FEW = 3 /* shapes on a side, or other lines */
};

static int line_order(rota_source a, rota_source b) {
    int order = strcmp(a.file, b.file);
    return order ? order : (a.line > b.line) - (a.line < b.line);
}

static rota_source library_of(rota_source source) {
    return (rota_source){source.library, .line = source.library_line};
}

static int by_source(const void *left, const void *right) {
    rota_source a = ((const source_time *)left)->source;
    rota_source b = ((const source_time *)right)->source;
    int order = line_order(a, b);
    order = order ? order : line_order(library_of(a), library_of(b));
    return order ? order : strcmp(a.scope, b.scope);
}

static int longer_first(const void *left, const void *right) {
    double a = ((const source_time *)left)->nanoseconds;
    double b = ((const source_time *)right)->nanoseconds;
    return a != b ? (b > a) - (b < a) : by_source(left, right);
}

/* What a grouping tells apart. */
static rota_source key_of(rota_source source, grouping by) {
    if (by == BY_SCOPE)
        return (rota_source){"", source.scope, "", ""};
    bool has_library = by == BY_LIBRARY_LINE;
    return (rota_source){source.file, "",
                         "",          has_library ? source.library : "",
                         source.line, has_library ? source.library_line : 0};
}

/* Straight-line code is shared out by the cost of its terms. Any other step goes to its first line.
 */
static size_t share_out(step_time time, grouping by, source_time *parts) {
    const rota_step *step = time.step;
    const rota_kernel_detail *kernel = rota_kernel_of(step);
    const int64_t *shares = kernel ? kernel->shares : NULL;
    size_t count = shares ? step->source_count : rota_min(step->source_count, 1);
    double total = 0;
    for (size_t i = 0; shares && i < count; i++)
        total += (double)shares[i];
    for (size_t i = 0; i < count; i++)
        parts[i] = (source_time){key_of(rota_step_source(time.variant->program, step, i), by),
                                 time.nanoseconds * (shares ? (double)shares[i] / total : 1),
                                 step->source_count > 1};
    return count;
}

source_time *sum_times(const step_time *steps, size_t step_count, grouping by, size_t *count) {
    size_t part_count = 0;
    for (size_t i = 0; i < step_count; i++)
        part_count += steps[i].step->source_count;
    source_time *parts = calloc(part_count + 1, sizeof *parts);
    if (!parts)
        return NULL;
    part_count = 0;
    for (size_t i = 0; i < step_count; i++)
        part_count += steps[i].runs > 0 ? share_out(steps[i], by, parts + part_count) : 0;
    qsort(parts, part_count, sizeof *parts, by_source);
    *count = 0;
    for (size_t i = 0; i < part_count; i++) {
        source_time *last = *count ? &parts[*count - 1] : NULL;
        if (last && by_source(last, &parts[i]) == 0) {
            last->nanoseconds += parts[i].nanoseconds;
            last->is_estimate |= parts[i].is_estimate;
        } else if (by != BY_SCOPE || *parts[i].source.scope) {
            parts[(*count)++] = parts[i];
        }
    }
    qsort(parts, *count, sizeof *parts, longer_first);
    return parts;
}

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
