#include "store/journal.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/invariant.h"
#include "base/thread.h"
#include "program/compare.h"
#include "resident/hosting.h"
#include "store/database.h"
#include "store/replay.h"

#include <stdlib.h>

#define RETRY_NS 250000000

struct journal {
    void (*on_status_change)(void *context), (*on_news)(void *context);
    void *context, *news_context;
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t database_lock;
    database *database;
    batch *writing; /* the thread's own. It stays after a failure. */

    pthread_mutex_t lock; /* for all below */
    pthread_cond_t has_work, has_written;
    const rota_program *program; /* the database retains it */
    bool is_durable;
    batch *pending;
    batch *deferred; /* what has come since a gap began */
    uint64_t serial;
    uint64_t state_serial, stored_state_serial; /* of the last checkpoint: given, and synced */
    uint64_t changed_serial; /* the last that may have changed the shared state */
    uint64_t marked_serial;  /* no later call joins an earlier one's record */
    _Atomic uint64_t safe_serial;
    uint64_t flushes_asked, flushes_done;
    size_t call_bytes; /* since the last checkpoint */
    bool has_gap;      /* calls were dropped, so all that follows has to wait for a checkpoint */
    blob *run_input;
    rota_error fault, snapshot_fault;
    _Atomic bool has_fault;
    bool is_broken, is_writing, is_ending;

    batch batches[3];
};

static const rota_error no_memory = {ROTA_NO_MEMORY, "out of memory"};

static void tell_news(const journal *self) {
    if (self->on_news)
        self->on_news(self->news_context);
}

static void set_fault(journal *self, const rota_error *cause, bool breaks) {
    bool is_news = breaks || !self->has_fault;
    rota_error_set(&self->fault, ROTA_CLOSED, "its state cannot be stored: %s", cause->message);
    self->has_fault = true;
    self->is_broken |= breaks;
    pthread_cond_broadcast(&self->has_written);
    if (is_news)
        self->on_status_change(self->context);
    if (breaks)
        tell_news(self);
}

void journal_break(journal *self, const rota_error *cause) {
    pthread_mutex_lock(&self->lock);
    if (!self->is_broken)
        set_fault(self, cause, true);
    pthread_mutex_unlock(&self->lock);
}

/* Sessions that have ended stay in a batch until it is written. */
static bool is_long(const journal *self) {
    return self->call_bytes > rota_max(LONG_JOURNAL_BYTES, self->program->state.size) ||
           self->pending->sessions.count * sizeof(session) > LONG_JOURNAL_BYTES;
}

static void close_gap(journal *self) {
    batch *late = self->deferred;
    if (!add_to_batch(self->pending, &(state_change){.run_input = late->run_input,
                                                     .receipts = &late->receipts,
                                                     .replaces_receipts = late->replaces_receipts,
                                                     .placement = late->placement}))
        set_fault(self, &no_memory, true);
    clear_batch(late);
    self->has_gap = false;
}

/* A null state is in a snapshot already, and later calls may be pending. */
static void add_state(journal *self, blob *state, uint64_t serial) {
    batch *into = self->pending;
    replace_blob(&into->state, state);
    into->serial = rota_max(into->serial, serial);
    self->state_serial = into->state_serial = serial;
    self->call_bytes = 0;
    self->snapshot_fault.status = ROTA_OK;
    if (state)
        into->calls.size = 0;
    if (state && self->has_gap)
        close_gap(self);
}

/* While the disk fails, calls past LONG_JOURNAL_BYTES are dropped. */
static void add_call(journal *self, const applied_call *call) {
    self->has_gap |=
        !self->is_durable || (self->has_fault && self->pending->calls.size > LONG_JOURNAL_BYTES);
    if (self->has_gap)
        return;
    uint64_t hash = hash_outputs(&self->program->entries[call->entry], call);
    self->call_bytes +=
        add_call_to_batch(self->pending, call, self->serial, hash, self->marked_serial);
}

static bool is_urgent(const journal *self) {
    return self->pending->is_awaited || self->pending->calls.size >= EAGER_BYTES ||
           self->flushes_asked > self->flushes_done;
}

static void add_change(journal *self, const state_change *change) {
    bool was_long = is_long(self);
    if (change->state)
        add_state(self, change->state, self->serial);
    for (size_t i = 0; !change->state && i < change->call_count; i++)
        add_call(self, &change->calls[i]);
    if (change->run_input)
        replace_blob(&self->run_input, change->run_input);
    batch *into = self->has_gap ? self->deferred : self->pending;
    into->serial = self->serial;
    into->is_awaited |= change->is_awaited && self->is_durable;
    if (!add_to_batch(into, change) || self->pending->calls.has_failed) {
        set_fault(self, &no_memory, true);
    } else if (into->is_awaited && self->has_fault) {
        self->is_broken = true;
        self->on_status_change(self->context);
        tell_news(self);
    } else if (is_long(self) && !was_long) {
        self->on_status_change(self->context);
    }
}

uint64_t journal_append(journal *self, const state_change *change) {
    pthread_mutex_lock(&self->lock);
    uint64_t serial = ++self->serial;
    if (!change->keeps_state)
        self->changed_serial = serial;
    bool was_urgent = is_urgent(self);
    if (!self->is_broken)
        add_change(self, change);
    if (!self->is_durable && !self->is_broken) {
        self->safe_serial = serial;
        tell_news(self);
    }
    bool wakes = !was_urgent && is_urgent(self);
    pthread_mutex_unlock(&self->lock);
    if (wakes)
        pthread_cond_signal(&self->has_work);
    return serial;
}

/* It lets go of the lock meanwhile. */
static rota_status write_batch(journal *self, rota_error *error) {
    bool probes = self->has_fault;
    self->is_writing = true;
    pthread_mutex_unlock(&self->lock);
    pthread_mutex_lock(&self->database_lock);
    rota_status status = probes ? database_probe(self->database, error) : ROTA_OK;
    if (status == ROTA_OK && self->writing->serial)
        status = database_write(self->database, self->writing, error);
    pthread_mutex_unlock(&self->database_lock);
    pthread_mutex_lock(&self->lock);
    self->is_writing = false;
    return status;
}

static void note_written(journal *self) {
    const batch *written = self->writing;
    self->stored_state_serial = rota_max(self->stored_state_serial, written->state_serial);
    if (self->is_durable && written->serial > self->safe_serial) {
        self->safe_serial = written->serial;
        tell_news(self);
    }
    clear_batch(self->writing);
    /* Until a checkpoint has closed a gap, no call could be made durable. */
    if (self->has_fault && !self->is_broken && !(self->has_gap && self->is_durable)) {
        self->has_fault = false;
        self->fault = (rota_error){0};
        self->on_status_change(self->context);
    }
}

static void write_next(journal *self) {
    bool is_retry = self->writing->serial;
    uint64_t flushes = is_retry ? self->flushes_done : self->flushes_asked;
    if (!is_retry) {
        batch *emptied = self->writing;
        self->writing = self->pending;
        self->pending = emptied;
    }
    rota_error error;
    if (write_batch(self, &error) == ROTA_OK) {
        note_written(self);
        self->flushes_done = flushes;
        pthread_cond_broadcast(&self->has_written);
        if (self->is_broken) { /* meanwhile */
            self->on_status_change(self->context);
            tell_news(self);
        }
    } else {
        self->flushes_done = self->flushes_asked;
        set_fault(self, &error,
                  self->is_broken || self->writing->is_awaited || self->pending->is_awaited);
    }
}

static void *write_on(void *argument) {
    journal *self = argument;
    pthread_mutex_lock(&self->lock);
    for (rota_deadline retry_at = ROTA_NO_WAIT; !self->is_ending;) {
        bool is_asked = self->flushes_asked > self->flushes_done;
        bool is_due = self->has_fault ? rota_has_passed(retry_at) : is_urgent(self);
        if (!self->is_broken && (is_asked || is_due)) {
            write_next(self);
            retry_at = rota_after(RETRY_NS);
        } else if (self->has_fault && !self->is_broken) {
            struct timespec moment = rota_timespec(retry_at);
            pthread_cond_clockwait(&self->has_work, &self->lock, CLOCK_MONOTONIC, &moment);
        } else {
            pthread_cond_wait(&self->has_work, &self->lock);
        }
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

rota_status journal_flush(journal *self, rota_error *error) {
    pthread_mutex_lock(&self->lock);
    uint64_t flush = ++self->flushes_asked;
    pthread_cond_signal(&self->has_work);
    while (self->flushes_done < flush && !self->is_broken)
        pthread_cond_wait(&self->has_written, &self->lock);
    rota_status status =
        self->has_fault ? rota_fail(error, ROTA_SYSTEM, "%s", self->fault.message) : ROTA_OK;
    pthread_mutex_unlock(&self->lock);
    return status;
}

uint64_t journal_mark(journal *self, blob *state) {
    pthread_mutex_lock(&self->lock);
    uint64_t mark = self->marked_serial = ++self->serial;
    if (!self->is_broken && (self->has_gap || state->size <= ROTA_SMALL_STATE_BYTES))
        add_state(self, state, mark);
    pthread_mutex_unlock(&self->lock);
    return mark;
}

static bool is_latest(const journal *self, uint64_t mark) {
    return mark > self->state_serial && !self->is_broken;
}

rota_status journal_checkpoint(journal *self, blob *state, uint64_t mark, rota_error *error) {
    pthread_mutex_lock(&self->lock);
    bool is_needed = is_latest(self, mark);
    pthread_mutex_unlock(&self->lock);
    if (is_needed) {
        rota_status status = database_write_snapshot(self->database, state, mark, error);
        pthread_mutex_lock(&self->lock);
        if (status != ROTA_OK)
            rota_error_set(&self->snapshot_fault, ROTA_CLOSED, "no checkpoint can be stored: %s",
                           error->message);
        else if ((is_needed = is_latest(self, mark)))
            add_state(self, NULL, mark);
        pthread_mutex_unlock(&self->lock);
        ROTA_TRY(status);
        if (!is_needed)
            database_remove_snapshot(self->database, mark);
    }
    return journal_flush(self, error);
}

uint64_t journal_safe_serial(journal *self) {
    return self->safe_serial;
}

bool journal_has_fault(journal *self) {
    return self->has_fault;
}

void journal_watch(journal *self, void (*on_news)(void *context), void *context) {
    pthread_mutex_lock(&self->lock);
    self->on_news = on_news;
    self->news_context = context;
    pthread_mutex_unlock(&self->lock);
}

journal_status journal_get_status(journal *self) {
    if (!self)
        return (journal_status){0};
    pthread_mutex_lock(&self->lock);
    bool has_new_state =
        has_shared_state(self->program) && self->changed_serial > self->stored_state_serial;
    bool is_dirty = has_new_state || self->pending->serial || self->writing->serial;
    /* The calls of a write that is under way may yet be stored, and must not be refused. */
    journal_status status = {
        self->fault, self->snapshot_fault, self->is_broken && !self->is_writing,
        is_dirty,    has_new_state,        is_long(self)};
    pthread_mutex_unlock(&self->lock);
    return status;
}

blob *journal_run_input(journal *self) {
    pthread_mutex_lock(&self->lock);
    blob *input = retain_blob(self->run_input);
    pthread_mutex_unlock(&self->lock);
    return input;
}

void journal_set_program(journal *self, journal_program version) {
    pthread_mutex_lock(&self->database_lock);
    pthread_mutex_lock(&self->lock);
    ROTA_ASSERT(!self->pending->serial);
    if (!rota_same_ports(run_inputs_of(self->program), run_inputs_of(version.program), NULL))
        replace_blob(&self->run_input, NULL);
    self->program = version.program;
    self->is_durable = version.is_durable;
    self->safe_serial = self->serial;
    database_set_program(self->database, version);
    pthread_mutex_unlock(&self->lock);
    pthread_mutex_unlock(&self->database_lock);
}

rota_status journal_recover(journal *self, rota_resident *resident, session_table *sessions,
                            rota_error *error) {
    pthread_mutex_lock(&self->database_lock);
    rota_status status = replay_into(resident, sessions, self->database, error);
    pthread_mutex_unlock(&self->database_lock);
    return status;
}

rota_status journal_read_extras(journal *self, state_extras *extras, rota_error *error) {
    *extras = (state_extras){0};
    open_ledger(&extras->receipts, KEPT_REPLY_BYTES);
    pthread_mutex_lock(&self->database_lock);
    rota_status status = database_read_extras(self->database, extras, error);
    pthread_mutex_unlock(&self->database_lock);
    return status;
}

void clear_extras(state_extras *extras) {
    replace_blob(&extras->run_input, NULL);
    replace_blob(&extras->placement, NULL);
    clear_ledger(&extras->receipts);
}

static rota_status start(journal *self, const journal_options *options, rota_error *error) {
    ROTA_TRY(database_open(options, &self->database, &self->serial, &self->state_serial, error));
    self->safe_serial = self->changed_serial = self->marked_serial = self->serial;
    self->stored_state_serial = self->state_serial;
    ROTA_TRY(database_read_run_input(self->database, &self->run_input, error));
    rota_error cause;
    if (database_begin(self->database, &cause) != ROTA_OK)
        set_fault(self, &cause, false);
    ROTA_TRY(rota_thread_start(&self->thread, "rota-journal", write_on, self, error));
    self->has_thread = true;
    return ROTA_OK;
}

rota_status journal_open(const journal_options *options, journal **opened, rota_error *error) {
    journal *self = *opened = malloc(sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    *self = (journal){.on_status_change = options->on_status_change,
                      .context = options->context,
                      .database_lock = PTHREAD_MUTEX_INITIALIZER,
                      .writing = &self->batches[0],
                      .lock = ROTA_BRIEF_LOCK,
                      .has_work = PTHREAD_COND_INITIALIZER,
                      .has_written = PTHREAD_COND_INITIALIZER,
                      .program = options->version.program,
                      .is_durable = options->version.is_durable,
                      .pending = &self->batches[1],
                      .deferred = &self->batches[2],
                      .fault = options->fault,
                      .has_fault = options->fault.status != ROTA_OK};
    for (size_t i = 0; i < ROTA_COUNT(self->batches); i++)
        open_batch(&self->batches[i]);
    rota_status status = start(self, options, error);
    if (status != ROTA_OK) {
        journal_close(self);
        *opened = NULL;
    }
    return status;
}

void journal_close(journal *self) {
    if (!self)
        return;
    if (self->has_thread) {
        pthread_mutex_lock(&self->lock);
        self->is_ending = true;
        pthread_cond_signal(&self->has_work);
        pthread_mutex_unlock(&self->lock);
        pthread_join(self->thread, NULL);
    }
    database_close(self->database);
    for (size_t i = 0; i < ROTA_COUNT(self->batches); i++)
        close_batch(&self->batches[i]);
    release_blob(self->run_input);
    free(self);
}
