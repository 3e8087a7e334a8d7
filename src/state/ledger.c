#include "state/ledger.h"

#include "base/checked.h"
#include "base/error.h"

#include <inttypes.h>
#include <stdlib.h>

static size_t bucket_of(client_id client) {
    return rota_mix(client.words[0] ^ rota_mix(client.words[1])) % LEDGER_BUCKETS;
}

void open_ledger(ledger *self, size_t most_bytes) {
    *self = (ledger){.most_bytes = most_bytes};
    TAILQ_INIT(&self->lines);
}

static void drop_reply(ledger *self, ledger_line *line) {
    if (self->first_with_reply == line)
        self->first_with_reply = TAILQ_NEXT(line, link);
    self->bytes -= line->receipt.reply ? line->receipt.reply->size : 0;
    replace_blob(&line->receipt.reply, NULL);
    line->receipt.kind = NO_REPLY;
}

static void remove_line(ledger *self, ledger_line *line) {
    drop_reply(self, line);
    TAILQ_REMOVE(&self->lines, line, link);
    LIST_REMOVE(line, in_bucket);
    self->count--;
    free(line);
}

void clear_ledger(ledger *self) {
    for (ledger_line *line = TAILQ_FIRST(&self->lines), *next; line; line = next) {
        next = TAILQ_NEXT(line, link);
        remove_line(self, line);
    }
}

static ledger_line *find_line(const ledger *self, client_id client) {
    ledger_line *line;
    LIST_FOREACH(line, &self->buckets[bucket_of(client)], in_bucket) {
        if (is_same_client(line->receipt.client, client))
            break;
    }
    return line;
}

const receipt *find_receipt(const ledger *self, client_id client) {
    const ledger_line *line = find_line(self, client);
    return line ? &line->receipt : NULL;
}

uint64_t fingerprint_of(const rota_entry *entry, const rota_sizes *sizes, const session_id *id) {
    uint64_t hash = 0;
    for (const char *letter = entry->name; *letter; letter++)
        hash = rota_mix(hash + (unsigned char)*letter);
    for (size_t i = 0; i < entry->size_count; i++)
        hash = rota_mix(hash + (uint64_t)sizes->of[i]);
    return hash_session_id(id, hash) | 1;
}

rota_status check_repeat(const receipt *found, uint64_t sequence, uint64_t fingerprint,
                         bool sets_run_input, rota_error *error) {
    if (found->sequence > sequence)
        return rota_fail(error, ROTA_INVALID,
                         "sequence %" PRIu64 " comes too late: its client has got to %" PRIu64,
                         sequence, found->sequence);
    if (!sets_run_input && found->fingerprint && found->fingerprint != fingerprint)
        return rota_fail(error, ROTA_INVALID,
                         "sequence %" PRIu64 " was a call of another entry, session or size: each "
                         "call needs a number of its own",
                         sequence);
    if (found->kind == REPLY_FAILURE)
        return rota_fail(error, found->status, "%.*s", (int)found->reply->size, found->reply->data);
    if (found->status != ROTA_OK)
        return rota_fail(error, found->status, "the call failed");
    if (sets_run_input && found->kind != NO_REPLY)
        return rota_fail(error, ROTA_INVALID,
                         "sequence %" PRIu64
                         " was a call's: the inputs of runs need a number of their own",
                         sequence);
    if (!sets_run_input && found->kind == NO_REPLY)
        return rota_fail(error, ROTA_LIMIT,
                         "the input was applied, but its reply is no longer kept; or this number "
                         "set the inputs of runs");
    return ROTA_OK;
}

bool reserve_lines(spare_lines *spares, size_t count) {
    for (*spares = (spare_lines){0}; count > 0; count--) {
        ledger_line *line = malloc(sizeof *line);
        if (!line) {
            free_lines(spares);
            return false;
        }
        TAILQ_NEXT(line, link) = spares->first;
        spares->first = line;
    }
    return true;
}

void free_lines(spare_lines *spares) {
    for (ledger_line *line; (line = spares->first); free(line))
        spares->first = TAILQ_NEXT(line, link);
}

void write_receipt(ledger *self, spare_lines *spares, const receipt *written) {
    ledger_line *former = find_line(self, written->client);
    if (former || self->count == MAX_CLIENTS)
        remove_line(self, former ? former : TAILQ_FIRST(&self->lines));
    ledger_line *line = spares->first;
    spares->first = TAILQ_NEXT(line, link);
    line->receipt = *written;
    self->bytes += retain_blob(written->reply) ? written->reply->size : 0;
    self->count++;
    TAILQ_INSERT_TAIL(&self->lines, line, link);
    LIST_INSERT_HEAD(&self->buckets[bucket_of(written->client)], line, in_bucket);
    if (!self->first_with_reply)
        self->first_with_reply = line;
    while (self->bytes > self->most_bytes && self->first_with_reply != line)
        drop_reply(self, self->first_with_reply);
}

bool may_have_forgotten(const ledger *self, uint64_t step) {
    return self->count == MAX_CLIENTS && TAILQ_FIRST(&self->lines)->receipt.step > step;
}

const ledger_line *lines_after(const ledger *self, uint64_t step, size_t *count) {
    const ledger_line *first = NULL;
    *count = 0;
    for (const ledger_line *line = TAILQ_LAST(&self->lines, ledger_lines);
         line && line->receipt.step > step; line = TAILQ_PREV(line, ledger_lines, link)) {
        first = line;
        ++*count;
    }
    return first;
}
