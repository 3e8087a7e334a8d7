#include "cli/profile.h"

#include "base/checked.h"
#include "cli/command.h"

#include <stdlib.h>

enum {
    FEW = 3 /* shapes on a side, or other lines */
};

static int longer_first(const source_time *a, const source_time *b) {
    return (b->nanoseconds > a->nanoseconds) - (b->nanoseconds < a->nanoseconds);
}

static int line_order(rota_source a, rota_source b) {
    int order = strcmp(a.file, b.file);
    return order ? order : (a.line > b.line) - (a.line < b.line);
}

static int scope_order(rota_source a, rota_source b) {
    return strcmp(a.scope, b.scope);
}

static int by_line(const void *a, const void *b) {
    int order = line_order(((const source_time *)a)->source, ((const source_time *)b)->source);
    return order ? order : longer_first(a, b);
}

static int by_scope(const void *a, const void *b) {
    int order = scope_order(((const source_time *)a)->source, ((const source_time *)b)->source);
    return order ? order : longer_first(a, b);
}

static int by_time(const void *a, const void *b) {
    int order = longer_first(a, b);
    return order ? order : by_line(a, b);
}

/* Straight-line code is shared out by its counts of terms. Any other step goes to its first line.
 */
static size_t share_out(step_time time, source_time *parts) {
    const rota_step *step = time.step;
    const rota_kernel_detail *kernel = rota_kernel_of(step);
    const int64_t *terms = kernel ? kernel->terms : NULL;
    size_t count = terms ? step->source_count : rota_min(step->source_count, 1);
    double total = 0;
    for (size_t i = 0; terms && i < count; i++)
        total += (double)terms[i];
    for (size_t i = 0; i < count; i++)
        parts[i] = (source_time){rota_step_source(time.variant->program, step, i),
                                 time.nanoseconds * (terms ? (double)terms[i] / total : 1),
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
        part_count += share_out(steps[i], parts + part_count);
    qsort(parts, part_count, sizeof *parts, by == BY_LINE ? by_line : by_scope);
    *count = 0;
    for (size_t i = 0; i < part_count; i++) {
        source_time *last = *count ? &parts[*count - 1] : NULL;
        if (last &&
            (by == BY_LINE ? line_order : scope_order)(last->source, parts[i].source) == 0) {
            last->nanoseconds += parts[i].nanoseconds;
            last->is_estimate |= parts[i].is_estimate;
        } else if (by == BY_LINE || *parts[i].source.scope) {
            parts[(*count)++] = parts[i];
        }
    }
    qsort(parts, *count, sizeof *parts, by_time);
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

bool is_first_of_line(const rota_program *program, const rota_step *step, size_t index) {
    rota_source source = rota_step_source(program, step, index);
    for (size_t i = 0; i < index; i++)
        if (line_order(rota_step_source(program, step, i), source) == 0)
            return false;
    return true;
}

static void print_lines(const rota_program *program, const rota_step *step, size_t most) {
    fputs("  ", stdout);
    print_text(stdout, rota_source_text(rota_step_source(program, step, 0)).text);
    size_t count = 0;
    for (size_t i = 1; i < step->source_count; i++)
        if (is_first_of_line(program, step, i) && count++ < most) {
            rota_source other = rota_step_source(program, step, i);
            fputs(count > 1 ? ", " : ", with ", stdout);
            print_text(stdout, other.file);
            printf(":%u", other.line);
        }
    if (count > most)
        printf(" and %zu more", count - most);
}

/* A step that has a source goes by its operation, since its name is one that XLA made up. */
static const char *name_of(const rota_program *program, const rota_step *step) {
    const rota_kernel_detail *kernel = rota_kernel_of(step);
    if (step->source_count == 0)
        return step->name;
    if (kernel && kernel->terms)
        return "of straight-line code";
    const char *operation = rota_step_source(program, step, 0).operation;
    return step->plan_count > 0 || strcmp(operation, step->op) == 0 ? "" : operation;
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
