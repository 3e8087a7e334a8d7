/* The code of a kernel's tape. One that is accepted is then replayed, on memory of exact sizes. */
#include "program/tape.h"
#include "base/cpu.h"
#include "program/sources.h"
#include "program/survey.h"
#include "rig/programs.h"

enum {
    TEXT_BYTES = 64,
    OPERANDS = 4,
    REPLAY_NS = 2000000
};

/* The kernel is never run. Its operand of bytes is what one kernel hands to the next. */
static const char manifest_format[] =
    "{\"cpu\":{\"arch\":\"" ROTA_ARCH "\",\"features\":[]},"
    "\"code\":{\"text\":{\"offset\":0,\"size\":64},\"data\":{\"offset\":0,\"size\":0},"
    "\"imports\":[],\"relocations\":{\"offset\":0,\"size\":0},"
    "\"kernels\":{\"k\":{\"offset\":0,\"size\":9}}},"
    "\"sources\":{\"names\":[\"f.py\",\"\"],\"rows\":[0,1,1,1,1,0,0,2,1,1,1,0]},"
    "\"entries\":[{\"inputs\":[{\"name\":\"x\",\"type\":\"f64[8]\"},"
    "{\"name\":\"i\",\"type\":\"i32[16]\"}],\"outputs\":[{\"name\":\"y\",\"type\":\"f32[16]\"}],"
    "\"scratch\":[{\"name\":\"s\",\"type\":\"u8[64]\"}],"
    "\"steps\":[{\"op\":\"kernel\",\"kernel\":\"k\",\"inputs\":[\"x\",\"i\"],"
    "\"outputs\":[\"y\",\"s\"],\"source\":[1,0],\"tape\":{\"functions\":[\"log\",\"pow\"],"
    "\"locals\":24,\"code\":{\"offset\":64,\"size\":%zu}}}]}]}";

static void check_store(const rota_step *step, const rota_run *run, const rota_tape_store *store) {
    ensure(store->operand <= step->operand_count);
    ensure(store->kind == ROTA_NAN || store->kind == ROTA_INFINITY);
    ensure(store->maker <= rota_kernel_of(step)->tape->term_count);
    ensure(store->source < run->checked->program->sources.count);
}

static void replay(const rota_variant *variant) {
    const rota_step *step = variant->plan.steps;
    rota_kernel_arg args[OPERANDS];
    ensure(variant->operand_count == OPERANDS);
    for (size_t i = 0; i < OPERANDS; i++)
        args[i] =
            (rota_kernel_arg){exact_memory(variant->operands[i].size), variant->operands[i].size};
    rota_run run = {args, .shared_workspace = exact_memory(variant->shared_workspace),
                    .is_watched = true, .deadline = rota_after(REPLAY_NS), .checked = variant};
    rota_replay_tape(rota_kernel_of(step)->tape, step, &run, &(rota_handed_on){0}, check_store);
    free(run.shared_workspace);
    for (size_t i = 0; i < OPERANDS; i++) {
        for (size_t at = 0; at < args[i].size; at++)
            ensure(((const char *)args[i].data)[at] == 0);
        free(args[i].data);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char text[sizeof manifest_format + 20];
    rota_bytes manifest = {text, (size_t)snprintf(text, sizeof text, manifest_format, size)};
    char *section = exact_memory(TEXT_BYTES + size);
    memcpy(section + TEXT_BYTES, data, size);
    rota_file file = {.version = 1, .manifest = manifest, .data = {section, TEXT_BYTES + size}};
    rota_program *program;
    if (succeeds(rota_program_from_file(&file, ROTA_TO_INSPECT, &program, &error))) {
        accepted_count++;
        replay(program->variants.items[0]);
        rota_program_release(program);
    }
    free(section);
    return 0;
}

#define ADD_TAPE(...)                                                                              \
    add_seed((rota_bytes){(const char *)(const uint8_t[]){__VA_ARGS__},                            \
                          sizeof((const uint8_t[]){__VA_ARGS__})})

/* docs/file-format.md has the opcodes. */
void make_seeds(void) {
    /* The logarithms of four lanes, by repeats, stored as f32 */
    ADD_TAPE(7, 0, 0, 0, 168, 1, 1, 8, 0, 4, 0, 161, 0, 36, 10, 4, 161, 4, 2, 0, 0, 4, 170);
    /* 0 / 0, handed on in bytes, loaded again, raised to a power and chosen */
    ADD_TAPE(5, 0, 17, 1, 1, 4, 3, 1, 0, 1, 7, 3, 1, 0, 8, 1, 1, 2, 9, 4, 1, 2, 4, 2, 7, 0, 1);
    /* A loop that counts to 9 in a local, and loads and stores at that index */
    ADD_TAPE(0, 20, 5, 1, 5, 9, 2, 7, 4, 5, 0, 28, 1, 2, 3, 1, 14, 2, 4, 4, 4, 5, 0, 1, 7, 1, 0, 1,
             0, 36, 11, 1, 4, 2, 0, 3, 1);
    /* Each operator on two numbers, for each kind of type */
    static const uint8_t types[] = {1, 8, 18, 24, 36, 40};
    for (size_t i = 0; i < ROTA_COUNT(types); i++)
        for (uint8_t op = 14; op < 30; op += 2)
            ADD_TAPE(0, types[i], 6, 255, 255, 255, 255, 7, 5, 0, op, 2, 1, op + 1, 1, 3, 12, 1, 13,
                     1, 0, types[(i + op / 2) % ROTA_COUNT(types)], 10, 1, 4, 4, 0, 0, 1);
}
