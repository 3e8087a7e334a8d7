#include "placement/message.h"

#include "base/checked.h"
#include "base/error.h"

#include <stdlib.h>
#include <string.h>

#define MAX_COUNT ((uint64_t)1 << 62) /* so that adding to a step never wraps */
#define SESSION_PIECE_BYTES ((size_t)8 << 20)
#define MAX_SESSION_PIECES 1024

typedef struct wire_receipt {
    client_id client;
    uint64_t sequence, step, fingerprint;
    uint32_t entry;
    uint8_t kind, status;
    uint8_t has_piece; /* a reply that is this update's state has none */
    uint8_t unused;
} wire_receipt;

_Static_assert(sizeof(wire_receipt) == 48, "on the wire");
_Static_assert(MAX_CLIENTS + MAX_SESSION_PIECES + 4 <= MAX_PIECES,
               "an update has a piece for each client");

static bool has_piece(const message *self, size_t index, size_t size) {
    return index < self->count && self->pieces[index]->size == size;
}

/* Null unless requests can name it. */
static const rota_entry *entry_at(const blob_sizes *sizes, uint32_t index) {
    return index < sizes->entry_count && !sizes->entries[index].is_stage ? &sizes->entries[index]
                                                                         : NULL;
}

static bool is_iterative(const rota_entry *entry) {
    return entry && entry->kind == ROTA_KIND_ITERATIVE;
}

static bool fits_entry(const rota_entry *entry, const blob *data) {
    return entry && rota_check_packed_inputs(entry, bytes_of(data), NULL) == ROTA_OK;
}

/* Calls */

static session_call session_of(const message *call) {
    uint16_t flags = call->head.flags;
    session_call read = {
        {call->head.id_size, flags & HAS_TEXT_ID}, flags & STARTS_SESSION, flags & ENDS_SESSION};
    memcpy(read.id.bytes, call->trailer, read.id.size);
    return read;
}

placed_input read_call(const message *call, const blob_sizes *sizes) {
    const message_head *head = &call->head;
    return (placed_input){head->client,
                          head->sequence,
                          head->input_kind,
                          head->input_kind == CALLS_ENTRY ? entry_at(sizes, head->entry) : NULL,
                          session_of(call),
                          head->fingerprint,
                          call->pieces[0],
                          head->flags & STREAMS,
                          .sent_after = head->base};
}

blob *write_call(message_head head, const placed_input *input) {
    const session_call *on = &input->session;
    head.flags |= (on->starts ? STARTS_SESSION : 0) | (on->ends ? ENDS_SESSION : 0) |
                  (on->id.is_text ? HAS_TEXT_ID : 0) | (input->streams ? STREAMS : 0);
    head.input_kind = (uint8_t)input->kind;
    head.id_size = on->id.size;
    head.entry = input->entry ? input->entry->index : 0;
    head.base = input->sent_after;
    head.client = input->client;
    head.sequence = input->sequence;
    head.fingerprint = input->fingerprint;
    blob *made = new_blob(sizeof head + head.id_size);
    if (made)
        memcpy(mempcpy(made->data, &head, sizeof head), on->id.bytes, head.id_size);
    return made;
}

static bool fits_session(const placed_input *input, const blob_sizes *sizes) {
    const session_call *on = &input->session;
    if (on->id.size)
        return sizes->has_sessions && input->kind != SETS_RUN_INPUT && is_valid_session_id(&on->id);
    bool uses_state = input->entry ? input->entry->reads_state || input->entry->writes_state
                                   : input->kind == EDITS_STATE;
    return !on->starts && !on->ends && !(sizes->has_sessions && uses_state);
}

static bool fits_call(const message *call, const blob_sizes *sizes) {
    if (call->count != 1 || call->head.input_kind > EDITS_STATE || call->head.sequence == 0)
        return false;
    placed_input input = read_call(call, sizes);
    if (!fits_session(&input, sizes) || (input.streams && !is_iterative(input.entry)))
        return false;
    if (input.kind == EDITS_STATE)
        return input.data->size == sizes->edit || input.data->size == 0;
    return fits_entry(input.kind == CALLS_ENTRY ? input.entry : sizes->main, input.data);
}

/* Updates */

static wire_receipt wire_receipt_at(const message *update, size_t index) {
    wire_receipt wire;
    memcpy(&wire, update->trailer + index * sizeof wire, sizeof wire);
    return wire;
}

static size_t run_input_index(const message *update) {
    return update->head.flags & HAS_STATE ? 1 : 0;
}

static size_t first_session_piece(const message *update) {
    return run_input_index(update) + (update->head.flags & HAS_RUN_INPUT ? 1 : 0);
}

static size_t first_reply(const message *update) {
    return first_session_piece(update) + update->head.session_pieces;
}

blob *state_in(const message *update) {
    return update->head.flags & HAS_STATE ? update->pieces[0] : NULL;
}

blob *run_input_in(const message *update) {
    return update->head.flags & HAS_RUN_INPUT ? update->pieces[run_input_index(update)] : NULL;
}

bool fits_program(const receipt *kept, const blob_sizes *sizes) {
    if (kept->status > ROTA_CRASHED || !kept->reply)
        return kept->status <= ROTA_CRASHED && kept->kind == NO_REPLY;
    const rota_entry *entry = entry_at(sizes, kept->entry);
    switch (kept->kind) {
    case REPLY_OUTPUTS:
        return !kept->status && entry && rota_may_be_outputs(entry, kept->reply->size);
    case REPLY_STATE:
        return !kept->status && sizes->part_count > 0 && kept->reply->size == sizes->state;
    case REPLY_FAILURE:
        return kept->status && kept->reply->size < sizeof((rota_error *)0)->message;
    default:
        return false;
    }
}

static bool fits_receipts(const message *update, const blob_sizes *sizes) {
    const message_head *head = &update->head;
    size_t replies = update->count - first_reply(update);
    size_t piece = 0;
    uint64_t earliest = head->base + 1;
    for (size_t i = 0; i < head->receipt_count; i++) {
        if (wire_receipt_at(update, i).has_piece && piece == replies)
            return false;
        receipt each = read_receipt(update, i, &piece);
        if (each.step < earliest || each.step > head->step || !fits_program(&each, sizes))
            return false;
        earliest = each.step;
    }
    return piece == replies;
}

static bool fits_update(const message *update, const blob_sizes *sizes) {
    const message_head *head = &update->head;
    unsigned whole = sizes->has_sessions ? HAS_ALL_SESSIONS : HAS_STATE;
    unsigned foreign = (HAS_ALL_SESSIONS | HAS_STATE) & ~whole;
    if (update->count < first_reply(update) || head->base >= head->step || head->flags & foreign ||
        head->session_pieces > (sizes->has_sessions ? MAX_SESSION_PIECES : 0) ||
        (head->base == 0 && !(head->flags & whole)) ||
        (head->flags & BEGINS_FRAME && (sizes->part_count == 0 || !state_in(update))))
        return false;
    return (!state_in(update) || state_in(update)->size == sizes->state) &&
           (run_input_in(update) ? fits_entry(sizes->main, run_input_in(update))
                                 : head->base > 0 || !sizes->main) &&
           fits_receipts(update, sizes);
}

receipt read_receipt(const message *update, size_t index, size_t *piece) {
    wire_receipt wire = wire_receipt_at(update, index);
    blob *reply = wire.has_piece             ? update->pieces[first_reply(update) + (*piece)++]
                  : wire.kind == REPLY_STATE ? state_in(update)
                                             : NULL;
    return (receipt){wire.client, wire.sequence, wire.step,  wire.kind,
                     wire.status, reply,         wire.entry, wire.fingerprint};
}

rota_status read_sessions(const message *update, const blob_sizes *sizes, session_table *into,
                          rota_error *error) {
    for (size_t i = first_session_piece(update); i < first_reply(update); i++)
        ROTA_TRY(
            decode_sessions(into, (rota_bytes){update->pieces[i]->data, update->pieces[i]->size},
                            sizes->session, !(update->head.flags & HAS_ALL_SESSIONS), 0, error));
    return ROTA_OK;
}

static void add_piece(piece_list *to, blob *piece) {
    to->items[to->count++] = retain_blob(piece);
}

void clear_pieces(piece_list *self) {
    for (size_t i = 0; i < self->count; i++)
        release_blob(self->items[i]);
    free(self->items);
    *self = (piece_list){0};
}

/* Encodes up to `count` sessions, from `*next` on. Null if memory has run out. */
static blob *write_session_piece(const session **next, size_t count, size_t state_size) {
    session_table some;
    open_sessions(&some);
    bool has_room = true;
    for (; has_room && *next && some.count < count; *next = TAILQ_NEXT(*next, link))
        has_room = put_session(&some, &(*next)->id, (*next)->state, 0) != NULL;
    blob *piece = has_room ? encode_sessions(&some, state_size) : NULL;
    clear_sessions(&some);
    return piece;
}

static void write_receipts(const ledger_line *line, const blob *state, char *at, piece_list *to) {
    for (; line; line = TAILQ_NEXT(line, link)) {
        const receipt *each = &line->receipt;
        wire_receipt wire = {each->client,
                             each->sequence,
                             each->step,
                             each->fingerprint,
                             each->entry,
                             (uint8_t)each->kind,
                             (uint8_t)each->status,
                             each->reply && each->reply != state};
        at = mempcpy(at, &wire, sizeof wire);
        if (wire.has_piece)
            add_piece(to, each->reply);
    }
}

bool write_update(message_head head, const update_contents *given, const blob_sizes *sizes,
                  piece_list *made) {
    size_t receipt_count;
    const ledger_line *line = lines_after(given->receipts, head.base, &receipt_count);
    size_t per_piece = SESSION_PIECE_BYTES / encoded_sessions_size(1, sizes->session) + 1;
    size_t session_pieces = (given->sessions->count + per_piece - 1) / per_piece;
    *made = (piece_list){calloc(receipt_count + session_pieces + 3, sizeof *made->items)};
    blob *first = made->items ? new_blob(sizeof head + receipt_count * sizeof(wire_receipt)) : NULL;
    if (!first)
        return false;
    head.receipt_count = (uint32_t)receipt_count;
    head.session_pieces = (uint32_t)session_pieces;
    head.flags |= (given->state ? HAS_STATE : 0) | (given->run_input ? HAS_RUN_INPUT : 0);
    made->items[made->count++] = first;
    if (given->state)
        add_piece(made, given->state);
    if (given->run_input)
        add_piece(made, given->run_input);
    for (const session *next = TAILQ_FIRST(&given->sessions->all); next;)
        if (!(made->items[made->count++] = write_session_piece(&next, per_piece, sizes->session)))
            return false;
    write_receipts(line, given->state, mempcpy(first->data, &head, sizeof head), made);
    return true;
}

/* Any message */

static bool fits_frame(const message *frame, const blob_sizes *sizes) {
    if (sizes->part_count == 0)
        return sizes->main && frame->count == 1 && has_piece(frame, 0, sizes->main->outputs.size);
    for (size_t i = 0; i < sizes->part_count; i++)
        if (!has_piece(frame, i, sizes->part))
            return false;
    return frame->count == sizes->part_count;
}

static bool fits_output(const message *output, const blob_sizes *sizes) {
    const rota_entry *entry = entry_at(sizes, output->head.entry);
    return is_iterative(entry) && output->count == 1 &&
           rota_may_be_outputs(entry, output->pieces[0]->size);
}

static bool fits(const message *self, const blob_sizes *sizes) {
    switch (self->head.kind) {
    case SAYS_CALL:
        return fits_call(self, sizes);
    case SAYS_UPDATE:
        return fits_update(self, sizes);
    case SAYS_PART:
        return self->count == 1 && has_piece(self, 0, sizes->part) &&
               self->head.part < sizes->part_count;
    case SAYS_OUTPUT:
        return fits_output(self, sizes);
    case SAYS_FRAME:
        return fits_frame(self, sizes);
    default:
        return self->count == 0 && self->head.kind >= SAYS_MARK && self->head.kind <= SAYS_WITHDRAW;
    }
}

bool read_head(blob *const *pieces, size_t count, message_head *head) {
    if (count == 0 || pieces[0]->size < sizeof *head)
        return false;
    memcpy(head, pieces[0]->data, sizeof *head);
    return true;
}

rota_status read_message(blob *const *pieces, size_t count, const blob_sizes *sizes, message *read,
                         rota_error *error) {
    message_head head;
    if (!read_head(pieces, count, &head) || head.step > MAX_COUNT ||
        head.receipt_count > (head.kind == SAYS_UPDATE ? MAX_CLIENTS : 0) ||
        head.id_size > (head.kind == SAYS_CALL ? MAX_SESSION_ID : 0) ||
        pieces[0]->size != sizeof head + head.receipt_count * sizeof(wire_receipt) + head.id_size)
        return rota_fail(error, ROTA_INVALID, "a message has a damaged head");
    *read = (message){head, pieces[0]->data + sizeof head, pieces + 1, count - 1};
    if (!fits(read, sizes))
        return rota_fail(error, ROTA_INVALID, "a message of kind %u does not fit the program",
                         head.kind);
    return ROTA_OK;
}
