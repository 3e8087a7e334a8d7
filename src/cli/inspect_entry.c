#include "cli/inspect_entry.h"

#include "base/checked.h"
#include "cli/listing.h"
#include "cli/walk.h"

#include <inttypes.h>
#include <string.h>

typedef struct listing {
    const rota_variant *variant;
    bool has_marks;
} listing;

static void print_operands(const rota_variant *variant, const rota_step *step, bool written) {
    const char *separator = written ? " -> " : "  ";
    for (uint32_t i = 0; i < step->operand_count; i++) {
        const rota_operand *operand = &variant->operands[step->first_operand + i];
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
    print_operands(self->variant, step, false);
    print_operands(self->variant, step, true);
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

static bool print_steps(const char *label, const rota_entry *entry, rota_variants all) {
    listing list = {choose_shown(all)};
    printf("  %-8s %zu", label, list.variant->step_count);
    if (all.count > 1)
        print_variant_name(entry, list.variant);
    putchar('\n');
    walk_steps(list.variant, &(step_visitor){print_step, print_plan_label, &list});
    for (size_t i = 0; !list.has_marks && i < all.count; i++)
        if ((list.has_marks = all.items[i]->calls_outside)) {
            fputs("  * a step of another variant", stdout);
            print_variant_name(entry, all.items[i]);
            putchar('\n');
        }
    return list.has_marks;
}

static size_t most_scratch(rota_variants all) {
    size_t most = 0;
    for (size_t i = 0; i < all.count; i++)
        most = rota_max(most, all.items[i]->scratch.size + all.items[i]->shared_workspace);
    return most;
}

bool print_entry(const rota_entry *entry) {
    fputs("\nentry ", stdout);
    print_text(stdout, entry->name);
    putchar('\n');
    print_ports("  input", &entry->inputs);
    print_ports("  output", &entry->outputs);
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
    bool has_marks = entry->begins.count > 0 && print_steps("begin", entry, entry->begins);
    return print_steps("steps", entry, entry->variants) || has_marks;
}
