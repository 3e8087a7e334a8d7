/* Placement specs. One that is accepted gives every part to a machine that is present, whichever
 * those are, and survives etcd. */
#include "fleet/records.h"
#include "rig/fuzz.h"

static const machine_names names = {{"a", "b", [5] = "gpu-1", [63] = "z"}};

static void check_assignment(const spec *parsed, machine_set present, unsigned parts) {
    machine *renderers = memset(exact_memory(parts), NO_MACHINE, parts);
    assign_parts(parsed, present, parts, renderers);
    machine_set named = machines_in(parsed->machines, parsed->count) & present;
    for (unsigned part = 0; part < parts; part++)
        ensure(is_among(renderers[part], named ? named : present));
    free(renderers);
}

static void check_record(const spec *parsed, unsigned parts) {
    wish read;
    json_t *json = write_wish(
        &(wish){1, ROTA_PLACE_SPLIT, *parsed, {.place = ROTA_PLACE_SPLIT, (uint8_t)parts}});
    ensure(read_wish(json, 1, &read));
    ensure(read.spec.kind == parsed->kind && read.spec.count == parsed->count &&
           memcmp(read.spec.machines, parsed->machines, parsed->count) == 0);
    json_decref(json);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const unsigned part_counts[] = {1, 4, ROTA_MAX_PARTS};
    static const machine_set presences[] = {UINT64_MAX, 1, 2 | 4, 1 | 32, (machine_set)1 << 63};
    char *text = as_text(data, size);
    for (size_t i = 0; i < ROTA_COUNT(part_counts); i++) {
        spec parsed;
        if (!succeeds(parse_spec(text, &names, part_counts[i], &parsed, &error)))
            continue;
        ensure(parsed.count <= MAX_MACHINES);
        for (size_t entry = 0; entry < parsed.count; entry++)
            ensure(parsed.machines[entry] < MAX_MACHINES && *names.of[parsed.machines[entry]]);
        for (size_t j = 0; j < ROTA_COUNT(presences); j++)
            check_assignment(&parsed, presences[j], part_counts[i]);
        check_record(&parsed, part_counts[i]);
        accepted_count++;
    }
    free(text);
    return 0;
}

void make_seeds(void) {
    static const char *const specs[] = {
        "", "auto", "a", "a, b ,63", "0,1,1,5", "a:3,gpu-1:1", "z:0,b:16,a:16"};
    for (size_t i = 0; i < ROTA_COUNT(specs); i++)
        add_quoted_seed("%s", specs[i]);
}
