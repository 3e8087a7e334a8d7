#include "banks.h"

#define X "'inputs': [{'name': 'x', 'type': 'u32[]'}]"
#define OUT "{'name': 'out', 'type': 'u32[]'}"
#define BATCH "'batch': [1, 4],"
#define ROWS "'grid': ['rows'],"

static void write_reader(FILE *text, const char *name, const char *number, const char *output) {
    fprintf(text,
            ", {'name': '%s', " BATCH X ", 'outputs': [{'name': '%s', 'type': 'u32[]'}], 'steps': "
            "[{'op': 'kernel', 'kernel': 'add', " ROWS "'inputs': ['%s', 'x'], 'outputs': ['%s', "
            "'@mailbox']}]}",
            name, output, number, output);
}

static void write_iterative(FILE *text, const char *name, const char *kernel,
                            const char *operands) {
    fprintf(text,
            ", {'name': '%s', " BATCH "'max_steps': %d, 'member': [{'name': 'left', 'type': "
            "'u32[]'}, {'name': 'sum', 'type': 'u32[]'}]}, {'name': '%s.begin', " X ", 'steps': "
            "[{'op': 'kernel', 'kernel': 'begin', 'inputs': ['x'], 'outputs': ['left', 'sum']}]}, "
            "{'name': '%s.step', 'outputs': [" OUT
            ", {'name': 'done', 'type': 'bool[]'}], 'steps': "
            "[{'op': 'kernel', 'kernel': '%s', " ROWS "%s 'left', 'sum', 'out', 'done']}]}",
            name, MOST_STEPS, name, name, kernel, operands);
}

static void write_sized(FILE *text, bool is_batched, int bound) {
    fprintf(
        text,
        ", {'name': 'deposits', %s 'sizes': {'n': %d}, 'inputs': [{'name': 'x', 'type': "
        "'u32[n]'}], 'outputs': [{'name': 'out', 'type': 'u32[n]'}], 'steps': [{'op': 'kernel', "
        "'kernel': 'deposit_all', %s 'inputs': ['@sizes', 'x'], 'outputs': ['balance', 'out']}]}",
        is_batched ? BATCH : "", bound, is_batched ? ROWS : "");
}

rota_bytes build_bank(bank_options how) {
    char keys[8192];
    FILE *text = fmemopen(keys, sizeof keys, "w");
    fprintf(text,
            "{'sessions': %s, 'in_place': %s, 'state': [{'name': 'state.balance', 'id': 'balance', "
            "'type': 'u32[]'}, {'name': '%s', 'type': 'u32[%d]'}], 'entries': [{'name': '%s', %s " X
            ", 'outputs': [" OUT "], 'steps': [{'op': 'kernel', 'kernel': 'deposit', %s 'inputs': "
            "['rate', 'x'], 'outputs': ['balance', 'out']}]}",
            how.has_sessions ? "true" : "false", how.is_large ? "true" : "false",
            how.has_other_state ? "state.other" : "state.notes", how.is_large ? 8192 : 1,
            how.writer_name ? how.writer_name : "deposit", how.has_sessions ? BATCH : "",
            how.has_sessions ? ROWS : "");
    write_reader(text, "read", "balance", "out");
    write_reader(text, "quote", "rate", how.has_other_quote ? "price" : "out");
    write_iterative(text, "watch", "watch", "'inputs': ['balance'], 'outputs': [");
    write_iterative(text, "tick", "watch", "'inputs': ['rate'], 'outputs': [");
    if (how.has_sessions)
        write_iterative(text, "save", "save", "'outputs': ['balance',");
    for (int bound = 4; how.has_sizes && bound <= 64; bound *= 16)
        write_sized(text, how.has_sessions, bound);
    fputs("]}", text);
    assert_int_equal(fclose(text), 0);
    return rebuild(BANK, keys);
}

rota_session *open_account(const rota_program *program, uint32_t balance) {
    rota_session *session;
    assert_ok(rota_session_create(program, &session, &error));
    assert_ok(rota_session_set_state(session, program, NAMED_U32("balance", &balance), 1, &error));
    return session;
}

uint32_t balance_of(rota_session *session, const rota_program *program) {
    uint32_t balance = 0;
    assert_ok(rota_session_get_state(session, program, NAMED_U32("balance", &balance), 1, &error));
    return balance;
}
