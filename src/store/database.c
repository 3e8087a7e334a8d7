#include "store/database.h"

#include "base/checked.h"
#include "formats/contents.h"
#include "resident/hosting.h"
#include "store/snapshot.h"
#include "store/sqlite_memory.h"
#include "store/synced.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    PROBE_BYTES = 64 << 10,
    PRUNE_EVERY = 4096, /* receipts */
    IN_USE_OFFSET = 71  /* of the low byte of "application_id", in SQLite's header */
};

/* The keys of `facts`, which are on the disk. */
typedef enum fact {
    FACT_STATE = 1, /* null if it is in a snapshot, whose name ends in the row's serial */
    FACT_RUN_INPUT = 2,
    FACT_PLACEMENT = 3,
    FACT_PROBE = 4,
    FACT_COMMITS = 5, /* their count is its `type` */
} fact;

/* An exclusive lock spares the shared-memory file. A short log is soon written over in place, which
 * is quicker to sync than growth, and needs no more room. */
static const char settings[] = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
                               "PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 128;"
                               "PRAGMA journal_size_limit = 4194304; PRAGMA temp_store = MEMORY;";

/* Every table begins with the same four columns. `type` is a hash of what gives `value` its
 * meaning, and `checksum` guards `value`, as SQLite does not. */
#define COLUMNS "serial INTEGER, type INTEGER, checksum INTEGER, value BLOB"
static const char schema[] =
    "BEGIN;"
    "CREATE TABLE facts (" COLUMNS ", key INTEGER PRIMARY KEY);"
    "CREATE TABLE calls (" COLUMNS ", repeats INTEGER, output_hash INTEGER);"
    "CREATE TABLE receipts (" COLUMNS ", client BLOB PRIMARY KEY, sequence INTEGER, kind INTEGER,"
    "  status INTEGER) WITHOUT ROWID;"
    "PRAGMA user_version = 1;";

typedef enum statement {
    BEGIN,
    COMMIT,
    PUT_FACT,
    PUT_CALL,
    PUT_RECEIPT,
    DROP_CALLS,
    GET_FACT,
    GET_CALLS,
    GET_RECEIPTS,
    GET_SERIALS,
    STATEMENTS
} statement;

static const char *const texts[STATEMENTS] = {
    [BEGIN] = "BEGIN",
    [COMMIT] = "COMMIT",
    [PUT_FACT] = "REPLACE INTO facts VALUES (?, ?, ?, ?, ?)",
    [PUT_CALL] = "INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?)",
    [PUT_RECEIPT] = "REPLACE INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
    [DROP_CALLS] = "DELETE FROM calls WHERE serial <= ?",
    [GET_FACT] = "SELECT * FROM facts WHERE key = ?",
    [GET_CALLS] = "SELECT * FROM calls ORDER BY rowid",
    [GET_RECEIPTS] = "SELECT * FROM receipts ORDER BY serial",
    [GET_SERIALS] =
        ("SELECT (SELECT max(serial) FROM calls), (SELECT max(serial) FROM facts),"
         " (SELECT serial FROM facts WHERE key = 1), (SELECT type FROM facts WHERE key = 5)"),
};

struct database {
    store *store;
    digest id;
    sqlite3 *sql;
    sqlite3_stmt *statements[STATEMENTS];
    rota_program *program;
    uint64_t state_type, input_type, output_type, file_type;
    uint64_t state_serial;
    uint64_t commits;
    synced_count synced;
    size_t unpruned_count, unpruned_bytes;
    bool is_in_use;
};

uint64_t hash_tensors(const rota_buffers *ports, const char *data) {
    uint64_t hash = 0;
    for (const rota_buffer *each = ports->items; each < ports->items + ports->count; each++)
        hash = XXH3_64bits_withSeed(data + each->offset, each->size, hash);
    return hash;
}

static uint64_t hash_ports(const rota_buffers *ports) {
    uint64_t hash = 0;
    for (size_t i = 0; i < ports->count; i++) {
        const rota_port *port = &ports->items[i].port;
        hash = XXH3_64bits_withSeed(port->name, strlen(port->name), hash + port->type.dtype);
        hash = XXH3_64bits_withSeed(port->type.dims, port->type.rank * sizeof(int64_t), hash);
    }
    return hash;
}

void database_set_program(database *self, journal_program version) {
    rota_program_retain(version.program);
    rota_program_release(self->program);
    self->program = version.program;
    self->state_type = hash_ports(&self->program->state);
    self->input_type = hash_ports(&self->program->main->inputs);
    self->output_type = hash_ports(&self->program->main->outputs);
    self->file_type = XXH3_64bits(version.file, strlen(version.file));
}

static store_path path_of(const database *self, const char *ending) {
    char name[sizeof self->id + 32];
    snprintf(name, sizeof name, "%s%s", self->id.text, ending);
    return path_in_store(self->store, "state", name);
}

/* Serial 0 is the snapshot that the journal began from, if it had one. */
static store_path snapshot_path(const database *self, uint64_t serial) {
    char ending[24] = "";
    if (serial)
        snprintf(ending, sizeof ending, ".%" PRIu64, serial);
    return path_of(self, ending);
}

static rota_status check(const database *self, int outcome, rota_error *error) {
    int code = outcome & 0xFF;
    if (code == SQLITE_OK || code == SQLITE_DONE || code == SQLITE_ROW)
        return ROTA_OK;
    if (code == SQLITE_NOMEM)
        return rota_fail_memory(error);
    int cause =
        code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? sqlite3_system_errno(self->sql) : 0;
    return rota_fail(error,
                     code == SQLITE_CORRUPT || code == SQLITE_NOTADB ? ROTA_INVALID : ROTA_SYSTEM,
                     "%s: %s", path_of(self, ".db").text,
                     code == SQLITE_FULL ? "No space left on device"
                     : cause             ? strerror(cause)
                                         : sqlite3_errstr(outcome));
}

static rota_status run_text(database *self, const char *text, rota_error *error) {
    return check(self, sqlite3_exec(self->sql, text, NULL, NULL, NULL), error);
}

static rota_status run(database *self, statement which, rota_error *error) {
    int outcome = sqlite3_step(self->statements[which]);
    sqlite3_reset(self->statements[which]);
    return check(self, outcome, error);
}

static void bind_number(database *self, statement which, int column, uint64_t number) {
    sqlite3_bind_int64(self->statements[which], column + 1, (sqlite3_int64)number);
}

static uint64_t number_in(sqlite3_stmt *row, int column) {
    return (uint64_t)sqlite3_column_int64(row, column);
}

static rota_bytes bytes_of(const blob *of) {
    return of ? (rota_bytes){of->data, of->size} : (rota_bytes){0};
}

/* The statement's further columns are bound already. */
static rota_status put_row(database *self, statement which, uint64_t serial, uint64_t type,
                           rota_bytes value, rota_error *error) {
    bind_number(self, which, 0, serial);
    bind_number(self, which, 1, type);
    bind_number(self, which, 2, XXH3_64bits(value.data, value.size));
    ROTA_TRY(check(
        self,
        sqlite3_bind_blob64(self->statements[which], 4, value.data, value.size, SQLITE_STATIC),
        error));
    return run(self, which, error);
}

static rota_status put_fact(database *self, fact key, uint64_t serial, uint64_t type,
                            const blob *value, rota_error *error) {
    bind_number(self, PUT_FACT, 4, key);
    return put_row(self, PUT_FACT, serial, type, bytes_of(value), error);
}

rota_status database_write_snapshot(const database *self, const blob *state, uint64_t serial,
                                    rota_error *error) {
    return write_snapshot(self->store, "state", strrchr(snapshot_path(self, serial).text, '/') + 1,
                          self->program, state->data, error);
}

void database_remove_snapshot(const database *self, uint64_t serial) {
    unlink(snapshot_path(self, serial).text);
}

static rota_status put_state(database *self, const batch *changes, rota_error *error) {
    const blob *state = changes->state;
    if (state && state->size > ROTA_SMALL_STATE_BYTES) {
        ROTA_TRY(database_write_snapshot(self, state, changes->state_serial, error));
        state = NULL;
    }
    ROTA_TRY(put_fact(self, FACT_STATE, changes->state_serial, self->state_type, state, error));
    bind_number(self, DROP_CALLS, 0, changes->state_serial);
    return run(self, DROP_CALLS, error);
}

static rota_status put_calls(database *self, const batch *changes, rota_error *error) {
    size_t size = self->program->main->inputs.size;
    call_record call;
    for (size_t at = 0; at < changes->calls.size; at += sizeof call + size) {
        memcpy(&call, changes->calls.data + at, sizeof call);
        bind_number(self, PUT_CALL, 4, call.repeats);
        bind_number(self, PUT_CALL, 5, call.output_hash);
        if (call.serial > changes->state_serial)
            ROTA_TRY(put_row(self, PUT_CALL, call.serial, self->file_type,
                             (rota_bytes){changes->calls.data + at + sizeof call, size}, error));
    }
    return ROTA_OK;
}

static uint64_t type_of_reply(const database *self, reply_kind kind) {
    return kind == REPLY_OUTPUTS ? self->output_type : kind == REPLY_STATE ? self->file_type : 0;
}

/* As a ledger does: the oldest replies go, and then the oldest clients. */
static rota_status prune_receipts(database *self, rota_error *error) {
    char text[512];
    snprintf(
        text, sizeof text,
        "DELETE FROM receipts WHERE client IN (SELECT client FROM receipts ORDER BY serial DESC"
        " LIMIT -1 OFFSET %d);"
        "UPDATE receipts SET value = NULL WHERE client IN (SELECT client FROM (SELECT client,"
        " sum(length(value)) OVER (ORDER BY serial DESC) - length(value) AS newer"
        " FROM receipts) WHERE newer > %zu)",
        MAX_CLIENTS, KEPT_REPLY_BYTES);
    self->unpruned_count = self->unpruned_bytes = 0;
    return run_text(self, text, error);
}

static rota_status put_receipts(database *self, const batch *changes, rota_error *error) {
    if (changes->replaces_receipts)
        ROTA_TRY(run_text(self, "DELETE FROM receipts", error));
    const ledger_line *line;
    TAILQ_FOREACH(line, &changes->receipts.lines, link) {
        const receipt *each = &line->receipt;
        sqlite3_bind_blob(self->statements[PUT_RECEIPT], 5, &each->client, sizeof each->client,
                          SQLITE_STATIC);
        bind_number(self, PUT_RECEIPT, 5, each->sequence);
        bind_number(self, PUT_RECEIPT, 6, each->kind);
        bind_number(self, PUT_RECEIPT, 7, each->status);
        ROTA_TRY(put_row(self, PUT_RECEIPT, each->step, type_of_reply(self, each->kind),
                         bytes_of(each->reply), error));
    }
    self->unpruned_count += changes->receipts.count;
    self->unpruned_bytes += changes->receipts.bytes;
    bool is_due = self->unpruned_count >= PRUNE_EVERY || self->unpruned_bytes >= KEPT_REPLY_BYTES;
    return is_due ? prune_receipts(self, error) : ROTA_OK;
}

static rota_status transact(database *self, const batch *changes, rota_error *error) {
    ROTA_TRY(store_settle(self->store, error));
    ROTA_TRY(run(self, BEGIN, error));
    if (changes->state_serial)
        ROTA_TRY(put_state(self, changes, error));
    ROTA_TRY(put_calls(self, changes, error));
    if (changes->run_input)
        ROTA_TRY(put_fact(self, FACT_RUN_INPUT, 0, self->input_type, changes->run_input, error));
    if (changes->placement)
        ROTA_TRY(put_fact(self, FACT_PLACEMENT, 0, 0, changes->placement, error));
    ROTA_TRY(put_receipts(self, changes, error));
    ROTA_TRY(put_fact(self, FACT_COMMITS, 0, self->commits + 1, NULL, error));
    return run(self, COMMIT, error);
}

static rota_status roll_back_if_failed(database *self, rota_status status) {
    if (status != ROTA_OK && !sqlite3_get_autocommit(self->sql))
        run_text(self, "ROLLBACK", &(rota_error){0});
    return status;
}

rota_status database_write(database *self, const batch *changes, rota_error *error) {
    ROTA_TRY(roll_back_if_failed(self, transact(self, changes, error)));
    write_synced_count(&self->synced, ++self->commits);
    if (changes->state_serial <= self->state_serial)
        return ROTA_OK;
    if (!self->state_serial || self->program->state.size > ROTA_SMALL_STATE_BYTES)
        database_remove_snapshot(self, self->state_serial);
    self->state_serial = changes->state_serial;
    return ROTA_OK;
}

static rota_status empty_log(database *self, rota_error *error) {
    return check(self,
                 sqlite3_wal_checkpoint_v2(self->sql, NULL, SQLITE_CHECKPOINT_RESTART, NULL, NULL),
                 error);
}

rota_status database_begin(database *self, rota_error *error) {
    self->is_in_use = true;
    ROTA_TRY(run_text(self, "PRAGMA application_id = 1", error));
    return empty_log(self, error);
}

rota_status database_probe(database *self, rota_error *error) {
    ROTA_TRY(store_settle(self->store, error));
    const rota_entry *ports = self->program->main;
    char text[160];
    snprintf(text, sizeof text,
             "REPLACE INTO facts VALUES (0, 0, 0, zeroblob(%zu), %d);"
             "DELETE FROM facts WHERE key = %d",
             PROBE_BYTES + ports->inputs.size + ports->outputs.size, FACT_PROBE, FACT_PROBE);
    empty_log(self, &(rota_error){0}); /* which then needs no new room */
    ROTA_TRY(roll_back_if_failed(self, run_text(self, text, error)));
    return database_begin(self, error);
}

/* Takes a row whose value has been checked. `value.data` is null for a reply that was pruned. */
typedef rota_status row_reader(database *self, sqlite3_stmt *row, rota_bytes value, void *into,
                               rota_error *error);

static rota_status read_row(database *self, sqlite3_stmt *row, row_reader *read, void *into,
                            rota_error *error) {
    if (sqlite3_column_type(row, 3) == SQLITE_NULL)
        return read(self, row, (rota_bytes){0}, into, error);
    const char *data = sqlite3_column_blob(row, 3);
    if (!data && sqlite3_errcode(self->sql) == SQLITE_NOMEM)
        return rota_fail_memory(error);
    rota_bytes value = {data ? data : "", (size_t)sqlite3_column_bytes(row, 3)};
    if (XXH3_64bits(value.data, value.size) != number_in(row, 2))
        return check(self, SQLITE_CORRUPT, error);
    return read(self, row, value, into, error);
}

static rota_status read_rows(database *self, statement which, row_reader *read, void *into,
                             rota_error *error) {
    sqlite3_stmt *row = self->statements[which];
    rota_status status = ROTA_OK;
    int outcome;
    while (status == ROTA_OK && (outcome = sqlite3_step(row)) == SQLITE_ROW)
        status = read_row(self, row, read, into, error);
    sqlite3_reset(row);
    return status == ROTA_OK ? check(self, outcome, error) : status;
}

static rota_status read_fact(database *self, fact key, row_reader *read, void *into,
                             rota_error *error) {
    bind_number(self, GET_FACT, 0, key);
    return read_rows(self, GET_FACT, read, into, error);
}

static rota_status read_snapshot(const database *self, const replayer *into, rota_error *error) {
    store_path path = snapshot_path(self, self->state_serial);
    rota_bytes bytes;
    rota_file file;
    rota_status status = read_contents(path.text, &bytes, error);
    if (status == ROTA_OK)
        status = open_snapshot(self->program, bytes, &file, error);
    free((void *)bytes.data);
    ROTA_TRY_IN(status == ROTA_NOT_FOUND ? (error->status = ROTA_INVALID) : status, error, "%s",
                path.text);
    status = into->set_state(into->context, file.data, error);
    rota_file_close(&file);
    return status;
}

static rota_status read_state(database *self, sqlite3_stmt *row, rota_bytes value, void *argument,
                              rota_error *error) {
    const replayer *into = argument;
    size_t size = self->program->state.size;
    if (!value.data)
        return read_snapshot(self, into, error);
    if (number_in(row, 1) != self->state_type)
        return rota_fail(error, ROTA_INVALID, "its names or types are not those of this program's");
    return value.size == size ? into->set_state(into->context, value, error)
                              : check(self, SQLITE_CORRUPT, error);
}

static rota_status read_call(database *self, sqlite3_stmt *row, rota_bytes value, void *argument,
                             rota_error *error) {
    const replayer *into = argument;
    if (number_in(row, 1) != self->file_type)
        return rota_fail(error, ROTA_UNSUPPORTED,
                         "it has calls that only the stored version can replay: first load that, "
                         "with POST /v2/repository/models/NAME/load");
    if (value.size != self->program->main->inputs.size)
        return check(self, SQLITE_CORRUPT, error);
    return into->call(into->context, (call_record){0, number_in(row, 4), number_in(row, 5)}, value,
                      error);
}

rota_status database_replay(database *self, replayer into, rota_error *error) {
    ROTA_TRY(read_fact(self, FACT_STATE, read_state, &into, error));
    return read_rows(self, GET_CALLS, read_call, &into, error);
}

static rota_status read_blob(database *self, sqlite3_stmt *row, rota_bytes value, void *into,
                             rota_error *error) {
    if (number_in(row, 4) == FACT_RUN_INPUT &&
        (number_in(row, 1) != self->input_type || value.size != self->program->main->inputs.size))
        return ROTA_OK;
    *(blob **)into = copy_to_blob(value.data ? value.data : "", value.size);
    return *(blob **)into ? ROTA_OK : rota_fail_memory(error);
}

rota_status database_read_run_input(database *self, blob **run_input, rota_error *error) {
    *run_input = NULL;
    return read_fact(self, FACT_RUN_INPUT, read_blob, run_input, error);
}

static rota_status read_receipt_row(database *self, sqlite3_stmt *row, rota_bytes value, void *into,
                                    rota_error *error) {
    receipt found = {
        .sequence = number_in(row, 5), number_in(row, 0), number_in(row, 6), number_in(row, 7)};
    const void *client = sqlite3_column_blob(row, 4);
    if (!client || sqlite3_column_bytes(row, 4) != sizeof found.client ||
        number_in(row, 6) > REPLY_FAILURE || number_in(row, 7) > ROTA_CRASHED)
        return check(self, SQLITE_CORRUPT, error);
    memcpy(&found.client, client, sizeof found.client);
    size_t size = found.kind == REPLY_OUTPUTS ? self->program->main->outputs.size
                  : found.kind == REPLY_STATE ? self->program->state.size
                                              : value.size;
    if (!value.data || value.size != size || number_in(row, 1) != type_of_reply(self, found.kind))
        found.kind = NO_REPLY;
    spare_lines spare;
    bool is_kept =
        (found.kind == NO_REPLY || (found.reply = copy_to_blob(value.data, value.size))) &&
        reserve_lines(&spare, 1);
    if (is_kept)
        write_receipt(into, &spare, &found);
    release_blob(found.reply);
    return is_kept ? ROTA_OK : rota_fail_memory(error);
}

rota_status database_read_extras(database *self, state_extras *extras, rota_error *error) {
    ROTA_TRY(database_read_run_input(self, &extras->run_input, error));
    ROTA_TRY(read_fact(self, FACT_PLACEMENT, read_blob, &extras->placement, error));
    return read_rows(self, GET_RECEIPTS, read_receipt_row, &extras->receipts, error);
}

static rota_status read_version(database *self, uint64_t *version, rota_error *error) {
    sqlite3_stmt *row;
    ROTA_TRY(
        check(self, sqlite3_prepare_v2(self->sql, "PRAGMA user_version", -1, &row, NULL), error));
    int outcome = sqlite3_step(row);
    *version = number_in(row, 0);
    sqlite3_finalize(row);
    return check(self, outcome, error);
}

/* A server that was killed may have written what it never synced. That would be read, and repeats
 * answered from it, and a power cut could still take it back. */
static rota_status sync_files(const database *self, rota_error *error) {
    static const char *const endings[] = {".db", ".db-wal"};
    for (size_t i = 0; i < ROTA_COUNT(endings); i++)
        ROTA_TRY(store_sync(self->store, "state", strrchr(path_of(self, endings[i]).text, '/') + 1,
                            error));
    return store_sync(self->store, "state", "", error);
}

/* SQLite would pass over a missing log, and give an older state. */
static rota_status check_files_exist(const database *self, rota_error *error) {
    store_path path = path_of(self, ".db");
    store_path log = path_of(self, ".db-wal");
    char is_in_use = 0;
    int fd = open(path.text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? rota_fail(error, ROTA_INVALID, "%s is missing", path.text)
                               : rota_fail_errno(error, "cannot read %s", path.text);
    bool lacks_log =
        pread(fd, &is_in_use, 1, IN_USE_OFFSET) == 1 && is_in_use && access(log.text, F_OK) != 0;
    close(fd);
    return lacks_log ? rota_fail(error, ROTA_INVALID, "%s is missing", log.text) : ROTA_OK;
}

static rota_status make_tables(database *self, rota_error *error) {
    ROTA_TRY(run_text(self, schema, error));
    if (access(snapshot_path(self, 0).text, F_OK) == 0)
        ROTA_TRY(run_text(self, "INSERT INTO facts (serial, key) VALUES (0, 1)", error));
    return run_text(self, "COMMIT", error);
}

static rota_status open_tables(database *self, bool must_exist, rota_error *error) {
    store_path path = path_of(self, ".db");
    if (must_exist)
        ROTA_TRY(check_files_exist(self, error));
    ROTA_TRY(sync_files(self, error));
    give_sqlite_the_reserve();
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    ROTA_TRY(check(self, sqlite3_open_v2(path.text, &self->sql, flags, NULL), error));
    sqlite3_file_control(self->sql, NULL, SQLITE_FCNTL_PERSIST_WAL, &(int){1});
    ROTA_TRY(run_text(self, settings, error));
    uint64_t version;
    ROTA_TRY(read_version(self, &version, error));
    if (version == 0)
        ROTA_TRY(must_exist ? check(self, SQLITE_NOTADB, error) : make_tables(self, error));
    for (size_t i = 0; i < STATEMENTS; i++)
        ROTA_TRY(check(self,
                       sqlite3_prepare_v3(self->sql, texts[i], -1, SQLITE_PREPARE_PERSISTENT,
                                          &self->statements[i], NULL),
                       error));
    return ROTA_OK;
}

/* Those that a kill left half written, or replaced and not yet removed. */
static void remove_stale_snapshots(const database *self) {
    store_path kept = snapshot_path(self, self->state_serial);
    size_t start = strlen(path_of(self, ".").text);
    DIR *listing = opendir(path_in_store(self->store, "state", "").text);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        store_path found = path_in_store(self->store, "state", entry->d_name);
        if (strncmp(entry->d_name, self->id.text, sizeof self->id - 1) == 0 &&
            strcmp(found.text, kept.text) != 0 &&
            (strlen(found.text) < start || strncmp(found.text + start, "db", 2) != 0))
            unlink(found.text);
    }
    if (listing)
        closedir(listing);
}

static rota_status read_serials(database *self, uint64_t *serial, rota_error *error) {
    sqlite3_stmt *row = self->statements[GET_SERIALS];
    int outcome = sqlite3_step(row);
    *serial = rota_max(number_in(row, 0), number_in(row, 1));
    self->state_serial = number_in(row, 2);
    self->commits = number_in(row, 3);
    sqlite3_reset(row);
    return check(self, outcome, error);
}

static rota_status check_nothing_is_lost(database *self, rota_error *error) {
    uint64_t synced = read_synced_count(&self->synced);
    if (self->commits < synced)
        return rota_fail(error, ROTA_INVALID,
                         "%s is damaged: it has lost the last %" PRIu64 " writes that were synced",
                         path_of(self, ".db-wal").text, synced - self->commits);
    write_synced_count(&self->synced, self->commits);
    return ROTA_OK;
}

rota_status database_open(const journal_options *options, database **opened, uint64_t *serial,
                          uint64_t *state_serial, rota_error *error) {
    database *self = *opened = calloc(1, sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    self->store = options->store;
    snprintf(self->id.text, sizeof self->id.text, "%s", options->id);
    self->synced = (synced_count){-1, self->store, self->id.text};
    store_pin(self->store, self->id.text);
    database_set_program(self, options->version);
    ROTA_TRY(open_tables(self, options->must_exist, error));
    ROTA_TRY(read_serials(self, serial, error));
    ROTA_TRY(check_nothing_is_lost(self, error));
    *state_serial = self->state_serial;
    remove_stale_snapshots(self);
    return ROTA_OK;
}

void database_close(database *self) {
    if (!self)
        return;
    for (size_t i = 0; i < STATEMENTS; i++)
        sqlite3_finalize(self->statements[i]);
    if (self->unpruned_count > 0)
        prune_receipts(self, &(rota_error){0});
    if (self->is_in_use && run_text(self, "PRAGMA application_id = 0", &(rota_error){0}) == ROTA_OK)
        sqlite3_file_control(self->sql, NULL, SQLITE_FCNTL_PERSIST_WAL, &(int){0});
    sqlite3_close(self->sql);
    close_synced_count(&self->synced, access(path_of(self, ".db-wal").text, F_OK) == 0);
    rota_program_release(self->program);
    store_unpin(self->store, self->id.text);
    free(self);
}
