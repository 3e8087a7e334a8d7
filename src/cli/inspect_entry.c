#include "cli/inspect_entry.h"

#include "base/checked.h"
#include "cli/listing.h"
#include "cli/profile.h"
#include "program/cost.h"
#include "program/walk.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    LINES_SHOWN = 8
};

typedef struct listing {
    const rota_variant *variant;
    bool is_whole, has_marks;
} listing;

static void list_step(void *context, const rota_step *step, unsigned depth) {
    listing *self = context;
    printf("  %c %*s", step->outside ? '*' : ' ', (int)(4 * depth), "");
    print_step(self->variant, step, self->is_whole);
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

void print_batch_sizes(const char *label, const rota_entry *entry) {
    if (!entry->is_batched)
        return;
    printf("%-10s ", label);
    for (size_t i = 0; i < entry->batch_count; i++)
        printf("%s%zu", i ? ", " : "", entry->batch[i]);
    puts(entry->is_invariant ? "; invariant" : "");
}

/* The least size that a variant is compiled at, above `below`; or 0. */
static int32_t next_rung(rota_variants all, size_t size, int32_t below) {
    int32_t next = 0;
    for (size_t i = 0; i < all.count; i++) {
        int32_t rung = all.items[i]->most.of[size];
        if (rung > below && (next == 0 || rung < next))
            next = rung;
    }
    return next;
}

static void print_size(const rota_entry *entry, size_t size) {
    rota_variants all = entry->begins.count ? entry->begins : entry->variants;
    bool is_exact = true;
    for (size_t i = 0; i < all.count; i++)
        is_exact &= all.items[i]->least.of[size] == all.items[i]->most.of[size];
    fputs("  size     ", stdout);
    print_text(stdout, entry->size_names[size]);
    printf(" up to %d, %s", entry->bounds.of[size], is_exact ? "only at" : "compiled at");
    const char *separator = " ";
    for (int32_t rung = 0; (rung = next_rung(all, size, rung)) != 0; separator = ", ")
        printf("%s%d", separator, rung);
    putchar('\n');
}

/* The dearest for one request: the others differ from it mostly in their shapes. */
static const rota_variant *choose_shown(rota_variants all) {
    const rota_variant *shown = all.items[0];
    for (size_t i = 1; i < all.count && all.items[i]->rows == shown->rows; i++)
        if (all.items[i]->cost >= shown->cost)
            shown = all.items[i];
    return shown;
}

static void print_variant_name(const rota_entry *entry, const rota_variant *variant) {
    const char *separator = ", at ";
    if (variant->rows > 0) {
        printf("%s%zu row%s", separator, variant->rows, variant->rows == 1 ? "" : "s");
        separator = ", ";
    }
    for (size_t i = 0; i < variant->size_count; i++, separator = ", ") {
        fputs(separator, stdout);
        print_text(stdout, entry->size_names[i]);
        printf(" = %d", variant->most.of[i]);
    }
}

/* The steps that do work of their own, with the loader's estimate of their time. */
typedef struct estimate {
    const rota_variant *variant;
    rota_timed_step *steps;
    size_t count;
    double runs[ROTA_MAX_NESTING + 2]; /* of a step at each depth */
} estimate;

static void add_estimate(void *context, const rota_step *step, unsigned depth) {
    estimate *self = context;
    rota_plan alone = {0};
    rota_add_step_cost(self->variant, step, &alone);
    double inside = 0;
    for (uint32_t i = 0; i < step->plan_count; i++)
        inside += step->plans[i].cost;
    double runs = self->runs[depth];
    if (step->plan_count > 0)
        self->runs[depth + 1] = inside > 0 ? runs * alone.cost / inside : 0;
    else
        self->steps[self->count++] =
            (rota_timed_step){self->variant, step, runs * alone.cost, runs};
}

static int by_op(const void *a, const void *b) {
    return strcmp(((const rota_timed_step *)a)->step->op, ((const rota_timed_step *)b)->step->op);
}

/* Such as "3 copy, 12 kernel". Returns the first step that calls outside code, or null. */
static const rota_step *print_op_counts(const estimate *all) {
    const rota_step *marked = NULL;
    for (size_t i = 0; !marked && i < all->count; i++)
        marked = all->steps[i].step->outside ? all->steps[i].step : NULL;
    qsort(all->steps, all->count, sizeof *all->steps, by_op);
    for (size_t first = 0, end = 0; first < all->count; first = end) {
        while (end < all->count && by_op(&all->steps[first], &all->steps[end]) == 0)
            end++;
        printf("%s%zu %s", first ? ", " : "    ", end - first, all->steps[first].step->op);
    }
    putchar('\n');
    return marked;
}

static rota_status print_costly_lines(const estimate *all, size_t most, rota_error *error) {
    size_t count;
    rota_source_time *lines = rota_sum_times(all->steps, all->count, ROTA_BY_LIBRARY_LINE, &count);
    if (!lines)
        return rota_fail_memory(error);
    double total = 1e-9;
    for (size_t i = 0; i < all->count; i++)
        total += all->steps[i].nanoseconds;
    for (size_t i = 0; i < rota_min(count, most); i++) {
        printf("    about %2.0f%%  ", 100 * lines[i].nanoseconds / total);
        print_text(stdout, rota_source_text(lines[i].source).text);
        putchar('\n');
    }
    free(lines);
    return ROTA_OK;
}

/* In place of the steps; or after them, if straight-line code hides where their time goes. */
static rota_status print_summary(listing *list, size_t most, bool counts_ops, rota_error *error) {
    estimate all = {list->variant, calloc(list->variant->step_count + 1, sizeof(rota_timed_step)),
                    .runs = {1}};
    if (!all.steps)
        return rota_fail_memory(error);
    rota_walk_steps(list->variant, &(rota_step_visitor){.step = add_estimate, .context = &all});
    bool is_wanted = counts_ops;
    for (size_t i = 0; i < all.count; i++) {
        const rota_kernel_detail *kernel = rota_kernel_of(all.steps[i].step);
        is_wanted |= kernel && kernel->shares;
    }
    const rota_step *marked = counts_ops ? print_op_counts(&all) : NULL;
    if (marked)
        list_step(list, marked, 0);
    rota_status status = is_wanted ? print_costly_lines(&all, most, error) : ROTA_OK;
    free(all.steps);
    return status;
}

static rota_status print_steps(const char *label, const rota_entry *entry, rota_variants all,
                               size_t most, rota_error *error) {
    listing list = {choose_shown(all), .is_whole = most == SIZE_MAX};
    size_t count = list.variant->step_count;
    printf("  %-8s %zu", label, count);
    if (all.count > 1)
        print_variant_name(entry, list.variant);
    putchar('\n');
    if (count <= most)
        rota_walk_steps(list.variant, &(rota_step_visitor){list_step, print_plan_label, &list});
    size_t room = count <= most ? most - count : most - 1;
    ROTA_TRY(print_summary(&list, list.is_whole ? room : rota_min(room, LINES_SHOWN), count > most,
                           error));
    for (size_t i = 0; !list.has_marks && i < all.count; i++)
        if ((list.has_marks = all.items[i]->calls_outside)) {
            fputs("  * a step of another variant", stdout);
            print_variant_name(entry, all.items[i]);
            putchar('\n');
        }
    return ROTA_OK;
}

static size_t step_lines(rota_variants all, size_t most) {
    if (all.count == 0)
        return 0;
    size_t count = choose_shown(all)->step_count;
    return 1 + rota_min(count <= most ? count + LINES_SHOWN : 2 + LINES_SHOWN, most);
}

size_t entry_lines(const rota_entry *entry, size_t most) {
    return 5 + entry->size_count + port_lines(&entry->inputs, most) +
           port_lines(&entry->outputs, most) + step_lines(entry->begins, most) +
           step_lines(entry->variants, most);
}

static size_t most_scratch(rota_variants all) {
    size_t most = 0;
    for (size_t i = 0; i < all.count; i++)
        most = rota_max(most, all.items[i]->scratch.size + all.items[i]->shared_workspace);
    return most;
}

rota_status print_entry(const rota_entry *entry, size_t most, rota_error *error) {
    fputs("\nentry ", stdout);
    print_text(stdout, entry->name);
    putchar('\n');
    print_some_ports("  input", &entry->inputs, most);
    print_some_ports("  output", &entry->outputs, most);
    for (size_t i = 0; i < entry->size_count; i++)
        print_size(entry, i);
    print_batch_sizes("  batch", entry);
    if (entry->kind == ROTA_KIND_ITERATIVE)
        printf("  iterates at most %" PRIu64 " steps\n", entry->max_steps);
    if (rota_keeps_state(entry->program))
        printf("  state    %s\n", entry->writes_state  ? "written"
                                  : entry->reads_state ? "only read"
                                                       : "not used");
    if (entry->variants.count + entry->begins.count > 1)
        printf("  variants %zu\n", entry->variants.count + entry->begins.count);
    printf("  scratch  %s\n",
           memory_text(rota_max(most_scratch(entry->begins), most_scratch(entry->variants))).text);
    if (entry->begins.count > 0)
        ROTA_TRY(print_steps("begin", entry, entry->begins, most, error));
    return print_steps("steps", entry, entry->variants, most, error);
}
