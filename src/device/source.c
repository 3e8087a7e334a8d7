#include "device/source.h"

#include "base/error.h"
#include "base/stream.h"

#include <stdio.h>
#include <string.h>

static const char common[] = {
#include "common.inc"
    0};

#define VALUE(name)                                                                                \
    { #name, name }
#define WORD(name, field)                                                                          \
    { "ROTA_" #name, offsetof(rota_shared_block, field) }
#define FIELD(name, type, field)                                                                   \
    { "ROTA_" #name, offsetof(type, field) }
#define SIZE(name, type)                                                                           \
    { "ROTA_" #name, sizeof(type) }

/* Devices get these from the host's own structs, so the two cannot disagree. */
static const struct {
    const char *name;
    size_t value;
} constants[] = {
    VALUE(ROTA_OK),
    VALUE(ROTA_FAILED),
    VALUE(ROTA_CANCELLED),
    VALUE(ROTA_CLOSED),
    VALUE(ROTA_CRASHED),
    VALUE(ROTA_CONTINUE),
    VALUE(ROTA_DONE),
    VALUE(ROTA_ERROR),
    VALUE(ROTA_RUNNING),
    VALUE(ROTA_MAX_COUNTERS),
    VALUE(ROTA_MAX_TARGETS),
    VALUE(ROTA_ITSELF),
    VALUE(ROTA_ASK_STOP),
    VALUE(ROTA_ASK_START),
    VALUE(ROTA_WISH_MASK),
    VALUE(ROTA_BLOCK_CELLS),
    VALUE(ROTA_BLOCK_SLOTS),
    VALUE(ROTA_SLOT_BITS),
    VALUE(ROTA_TRACE_LENGTH),
    VALUE(ROTA_STEP_ENTRY),
    VALUE(ROTA_CELL_IS_RUN),
    VALUE(ROTA_CELL_HAS_NO_UNDO),
    VALUE(ROTA_CELL_IS_STEP),
    VALUE(ROTA_CELL_HAS_SESSION),
    WORD(SHUTDOWN, host.orders.shutdown),
    WORD(WANTED_STATE, host.orders.wanted_state),
    WORD(SEEN_REQUEST, host.orders.seen_request),
    WORD(HEED_WITHDRAWN, host.heeds[0].withdrawn),
    WORD(HEED_CANCEL, host.heeds[0].cancel),
    WORD(CELLS, host.cells),
    WORD(ONLINE, worker.presence.online),
    WORD(HALTED_NODES, worker.presence.halted),
    WORD(IS_SPOILED, worker.presence.is_spoiled),
    WORD(POLLER_LEAVE, worker.poller.leave),
    WORD(POLLER_CLOCK, worker.poller.clock),
    WORD(HEAD, worker.head),
    WORD(COMPLETIONS, worker.completions),
    WORD(TRACED, worker.traced),
    WORD(REQUESTS, worker.mailbox.requests),
    WORD(FAULT_CLAIMS, worker.fault.claims),
    WORD(FAULT_STATUS, worker.fault.status),
    WORD(FAULT_NODE, worker.fault.node),
    WORD(FAULT_TICKET, worker.fault.ticket),
    WORD(FAULT_MESSAGE, worker.fault.message),
    WORD(ANSWERS, worker.answers),
    WORD(NODES, worker.nodes),
    WORD(TRACE, worker.trace),
    WORD(MESSAGES, worker.messages),
    FIELD(CELL_SLOT, rota_cell, slot),
    FIELD(CELL_ENTRY, rota_cell, entry),
    FIELD(CELL_FLAGS, rota_cell, flags),
    FIELD(CELL_LENGTH, rota_cell, length),
    FIELD(CELL_SEQUENCE, rota_cell, sequence),
    FIELD(CELL_ARGUMENT, rota_cell, argument),
    FIELD(ANSWER_STATUS, rota_answer, status),
    FIELD(ANSWER_LENGTH, rota_answer, length),
    FIELD(ANSWER_CPU, rota_answer, cpu),
    FIELD(TRACE_TICKET, rota_trace_words, ticket),
    FIELD(TRACE_ENTRY, rota_trace_words, entry),
    FIELD(TRACE_STATUS, rota_trace_words, status),
    FIELD(TRACE_BEGAN, rota_trace_words, began),
    FIELD(TRACE_ENDED, rota_trace_words, ended),
    FIELD(ROW_HANDLE, rota_step_row, handle),
    FIELD(ROW_STEPS, rota_step_row, steps),
    FIELD(ROW_VERDICT, rota_step_row, verdict),
    FIELD(ROW_STATUS, rota_step_row, status),
    FIELD(ROW_WAS_REPLAYED, rota_step_row, was_replayed),
    SIZE(ROW_PORTS, rota_step_row),
    SIZE(HEED_SIZE, rota_heed),
    SIZE(CELL_SIZE, rota_cell),
    SIZE(ANSWER_SIZE, rota_answer),
    SIZE(NODE_SIZE, rota_node_words),
    SIZE(TRACE_SIZE, rota_trace_words),
    SIZE(TEXT_SIZE, rota_block_text),
};

static rota_status check_names(const translation *script, rota_error *error) {
    static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
    for (size_t i = 0; i < script->kernel_count; i++)
        if (script->kernels[i][strspn(script->kernels[i], letters)])
            return rota_fail(error, ROTA_BAD_PROGRAM, "\"%s\" is no name for a kernel",
                             script->kernels[i]);
    return ROTA_OK;
}

rota_status compose_source(const device_driver *driver, const rota_program *program,
                           const translation *script, unsigned lanes, bool is_live, char **source,
                           rota_error *error) {
    ROTA_TRY(check_names(script, error));
    size_t size;
    FILE *text = rota_open_memory_stream(source, &size);
    if (!text)
        return rota_fail_memory(error);
    fprintf(text, "#define ROTA_LANES %uU\n%s", lanes, is_live ? "#define ROTA_IS_LIVE\n" : "");
    for (size_t i = 0; i < ROTA_COUNT(constants); i++)
        fprintf(text, "#define %s %zuU\n", constants[i].name, constants[i].value);
    fputs(driver->dialect, text);
    fputs(common, text);
    if (program->code.source.size > 0)
        fwrite(program->code.source.data, 1, program->code.source.size, text);
    fputs("\n#line 1 \"program.json\"\n"
          "ROTA_FUNCTION void rota_dispatch(uint64_t number, rota_work *work) {\n",
          text);
    /* Each has a barrier of its own. If its branches met only at one that other paths share, PoCL
     * would send every lane the way that the first went. */
    for (size_t i = 0; i < script->kernel_count; i++)
        fprintf(text, "    %sif (number == %zu) { rota_kernel_%s(work); ROTA_BARRIER(); }\n",
                i ? "else " : "", i, script->kernels[i]);
    fputs("}\n", text);
    return ferror(text) | fclose(text) ? rota_fail_memory(error) : ROTA_OK;
}
