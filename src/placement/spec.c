#include "placement/spec.h"

#include "base/checked.h"
#include "base/error.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_number(const char *word) {
    return *word && strspn(word, "0123456789") == strlen(word);
}

rota_status find_machine(const machine_names *names, const char *word, machine *found,
                         rota_error *error) {
    char known[300] = "none";
    size_t used = 0;
    for (machine each = 0; each < MAX_MACHINES; each++) {
        const char *name = names->of[each];
        if (*name && (is_number(word) ? strtoul(word, NULL, 10) == each : !strcmp(word, name))) {
            *found = each;
            return ROTA_OK;
        }
        if (*name && used < sizeof known)
            used += (size_t)snprintf(known + used, sizeof known - used, "%s%u %s", used ? ", " : "",
                                     each, name);
    }
    return rota_fail(error, ROTA_INVALID, "the fleet has no machine \"%.80s\" (machines: %s)", word,
                     known);
}

machine_set machines_in(const machine *list, size_t count) {
    machine_set set = 0;
    for (size_t i = 0; i < count; i++)
        set |= only(list[i]);
    return set;
}

static char *trimmed(char *text) {
    while (isspace((unsigned char)*text))
        text++;
    for (size_t length = strlen(text); length > 0 && isspace((unsigned char)text[length - 1]);)
        text[--length] = '\0';
    return text;
}

typedef struct entries {
    machine machines[MAX_MACHINES];
    size_t shares[MAX_MACHINES];
    size_t count, with_shares, total;
} entries;

static rota_status read_entry(char *text, const machine_names *names, entries *into,
                              rota_error *error) {
    if (into->count == MAX_MACHINES)
        return rota_fail(error, ROTA_LIMIT, "a spec has at most %d entries", MAX_MACHINES);
    const char *word = trimmed(strsep(&text, ":"));
    if (!*word)
        return rota_fail(error, ROTA_INVALID, "entry %zu of the spec names no machine",
                         into->count + 1);
    ROTA_TRY(find_machine(names, word, &into->machines[into->count], error));
    if (text && !is_number(text = trimmed(text)))
        return rota_fail(error, ROTA_INVALID, "\"%.40s\" after \"%s:\" is not a number of parts",
                         text, word);
    into->shares[into->count] = text ? strtoul(text, NULL, 10) : 1;
    into->total = rota_add_capped(into->total, into->shares[into->count++]);
    into->with_shares += text != NULL;
    return ROTA_OK;
}

static rota_status make_spec(const entries *given, unsigned part_count, spec *made,
                             rota_error *error) {
    bool has_repeats = count_machines(machines_in(given->machines, given->count)) < given->count;
    if (given->with_shares > 0 && given->with_shares < given->count)
        return rota_fail(error, ROTA_INVALID,
                         "give every machine a number of parts, as in a:3,b:1, or none");
    if (given->with_shares > 0 && given->total != part_count)
        return rota_fail(error, ROTA_INVALID, "the spec gives out %zu parts, and a frame has %u",
                         given->total, part_count);
    if (has_repeats && given->total != part_count)
        return rota_fail(error, ROTA_INVALID,
                         "a list with repeats needs one entry for each of the %u parts, not %zu",
                         part_count, given->count);
    made->kind = given->with_shares > 0 || has_repeats ? PER_PART : LISTED;
    for (size_t i = 0; i < given->count; i++)
        for (size_t share = 0; share < given->shares[i]; share++)
            made->machines[made->count++] = given->machines[i];
    return ROTA_OK;
}

rota_status parse_spec(const char *text, const machine_names *names, unsigned part_count,
                       spec *parsed, rota_error *error) {
    char copy[MAX_SPEC_BYTES + 1];
    if (snprintf(copy, sizeof copy, "%s", text) > MAX_SPEC_BYTES)
        return rota_fail(error, ROTA_LIMIT, "a spec has at most %d bytes", MAX_SPEC_BYTES);
    char *rest = trimmed(copy);
    *parsed = (spec){*rest ? MEASURED : ALL_MACHINES};
    if (!*rest || strcmp(rest, "auto") == 0)
        return ROTA_OK;
    entries given = {0};
    while (rest)
        ROTA_TRY(read_entry(strsep(&rest, ","), names, &given, error));
    return make_spec(&given, part_count, parsed, error);
}

/* A machine appears once, with the number of times that it was listed. */
static void gather_present(const spec *wanted, machine_set present, entries *into) {
    for (size_t i = 0; i < wanted->count; i++) {
        if (!is_among(wanted->machines[i], present))
            continue;
        const machine *earlier = memchr(into->machines, wanted->machines[i], into->count);
        size_t index = earlier ? (size_t)(earlier - into->machines) : into->count++;
        into->machines[index] = wanted->machines[i];
        into->shares[index]++;
        into->total++;
    }
    if (into->count > 0)
        return;
    EACH_MACHINE (each, present) {
        into->machines[into->count] = each;
        into->shares[into->count++] = 1;
        into->total++;
    }
}

void assign_parts(const spec *wanted, machine_set present, unsigned part_count,
                  machine *renderers) {
    if (wanted->kind == PER_PART && !(machines_in(wanted->machines, wanted->count) & ~present)) {
        memcpy(renderers, wanted->machines, part_count);
        return;
    }
    entries sharers = {0};
    gather_present(wanted, present, &sharers);
    size_t spare = part_count;
    for (size_t i = 0; i < sharers.count; i++)
        spare -= sharers.shares[i] = sharers.shares[i] * part_count / sharers.total;
    for (size_t i = 0; i < sharers.count; i++) {
        size_t run = sharers.shares[i] + (i < spare);
        memset(renderers, sharers.machines[i], run);
        renderers += run;
    }
}
