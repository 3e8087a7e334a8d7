#include "store/tables.h"

#include "program/compare.h"
#include "store/sqlite_memory.h"
#include "store/sqlite_paths.h"

#include <inttypes.h>
#include <unistd.h>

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
    "CREATE TABLE calls (" COLUMNS ", repeats INTEGER, output_hash INTEGER, entry INTEGER);"
    "CREATE TABLE receipts (" COLUMNS ", client BLOB PRIMARY KEY, sequence INTEGER, kind INTEGER,"
    "  status INTEGER, fingerprint INTEGER) WITHOUT ROWID;"
    "CREATE TABLE sessions (" COLUMNS ", id BLOB, is_text INTEGER, UNIQUE (id, is_text, serial));"
    "PRAGMA user_version = 1;";

static const char *const texts[STATEMENTS] = {
    [BEGIN] = "BEGIN",
    [COMMIT] = "COMMIT",
    [PUT_FACT] = "REPLACE INTO facts VALUES (?, ?, ?, ?, ?)",
    [PUT_CALL] = "INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?)",
    [PUT_RECEIPT] = "REPLACE INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
    /* Unlike REPLACE, this leaves the index's pages alone. */
    [PUT_SESSION] =
        ("INSERT INTO sessions VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (id, is_text, serial)"
         " DO UPDATE SET checksum = ?3, value = ?4"),
    [PUT_PATCH] = ("INSERT INTO sessions VALUES ((SELECT max(serial) FROM sessions"
                   " WHERE id = ?5 AND is_text = ?6) + 1, ?2, ?3, ?4, ?5, ?6)"),
    [DROP_SESSION] = "DELETE FROM sessions WHERE id = ?5 AND is_text = ?6",
    [DROP_CALLS] = "DELETE FROM calls WHERE serial <= ?",
    [GET_FACT] = "SELECT * FROM facts WHERE key = ?",
    [GET_CALLS] = "SELECT * FROM calls ORDER BY rowid",
    [GET_RECEIPTS] = "SELECT * FROM receipts ORDER BY serial",
    [GET_SESSIONS] = "SELECT * FROM sessions ORDER BY id, is_text, serial",
    [GET_SERIALS] =
        ("SELECT (SELECT max(serial) FROM calls), (SELECT max(serial) FROM facts),"
         " (SELECT serial FROM facts WHERE key = 1), (SELECT type FROM facts WHERE key = 5)"),
};

uint64_t hash_outputs(const rota_entry *entry, const applied_call *call) {
    rota_sizes sizes = rota_packed_sizes(entry, call->input);
    uint64_t hash = 0;
    for (size_t i = 0, at = 0; i < entry->outputs.count; i++) {
        size_t size = rota_true_size(entry, &entry->outputs.items[i], &sizes);
        hash = rota_hash(call->output.data + at, size, hash);
        at += rota_packed_room(size);
    }
    return hash;
}

void database_set_program(database *self, journal_program version) {
    rota_program_retain(version.program);
    rota_program_release(self->program);
    self->program = version.program;
    self->state_type = rota_hash_ports(&self->program->state, self->program->has_sessions);
    self->input_type = rota_hash_ports(run_inputs_of(self->program), 0);
    self->file_type = rota_hash_text(version.file, 0);
}

uint64_t type_of_reply(const database *self, reply_kind kind, uint32_t entry) {
    if (kind != REPLY_OUTPUTS)
        return kind == REPLY_STATE ? self->file_type : 0;
    const rota_entry *called = &self->program->entries[entry];
    return rota_hash_ports(&called->outputs, rota_hash_text(called->name, 0));
}

uint64_t type_of_session(const database *self, const session_id *id) {
    return hash_session_id(id, self->state_type);
}

store_path database_path(const database *self, const char *ending) {
    char name[sizeof self->id + 32];
    snprintf(name, sizeof name, "%s%s", self->id.text, ending);
    return path_in_store(self->store, "state", name);
}

store_path database_snapshot_path(const database *self, uint64_t serial) {
    char ending[24] = "";
    if (serial)
        snprintf(ending, sizeof ending, ".%" PRIu64, serial);
    return database_path(self, ending);
}

rota_status sql_check(const database *self, int outcome, rota_error *error) {
    int code = outcome & 0xFF;
    if (code == SQLITE_OK || code == SQLITE_DONE || code == SQLITE_ROW)
        return ROTA_OK;
    if (code == SQLITE_NOMEM)
        return rota_fail_memory(error);
    int cause =
        code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? sqlite3_system_errno(self->sql) : 0;
    return rota_fail(error,
                     code == SQLITE_CORRUPT || code == SQLITE_NOTADB ? ROTA_INVALID : ROTA_SYSTEM,
                     "%s: %s", database_path(self, ".db").text,
                     code == SQLITE_FULL ? "No space left on device"
                     : cause             ? strerror(cause)
                                         : sqlite3_errstr(outcome));
}

rota_status sql_run_text(database *self, const char *text, rota_error *error) {
    return sql_check(self, sqlite3_exec(self->sql, text, NULL, NULL, NULL), error);
}

rota_status sql_run(database *self, statement which, rota_error *error) {
    int outcome = sqlite3_step(self->statements[which]);
    sqlite3_reset(self->statements[which]);
    return sql_check(self, outcome, error);
}

static rota_status read_version(database *self, uint64_t *version, rota_error *error) {
    sqlite3_stmt *row;
    ROTA_TRY(sql_check(self, sqlite3_prepare_v2(self->sql, "PRAGMA user_version", -1, &row, NULL),
                       error));
    int outcome = sqlite3_step(row);
    *version = sql_number(row, 0);
    sqlite3_finalize(row);
    return sql_check(self, outcome, error);
}

static rota_status make_tables(database *self, rota_error *error) {
    ROTA_TRY(sql_run_text(self, schema, error));
    if (access(database_snapshot_path(self, 0).text, F_OK) == 0)
        ROTA_TRY(sql_run_text(self, "INSERT INTO facts (serial, key) VALUES (0, 1)", error));
    return sql_run_text(self, "COMMIT", error);
}

rota_status open_tables(database *self, bool must_exist, rota_error *error) {
    store_path path = database_path(self, ".db");
    give_sqlite_the_reserve();
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    ROTA_TRY(sql_check(self, sqlite3_open_v2(path.text, &self->sql, flags, literal_vfs()), error));
    sqlite3_file_control(self->sql, NULL, SQLITE_FCNTL_PERSIST_WAL, &(int){1});
    ROTA_TRY(sql_run_text(self, settings, error));
    uint64_t version;
    ROTA_TRY(read_version(self, &version, error));
    if (version == 0)
        ROTA_TRY(must_exist ? sql_check(self, SQLITE_NOTADB, error) : make_tables(self, error));
    for (size_t i = 0; i < STATEMENTS; i++)
        ROTA_TRY(sql_check(self,
                           sqlite3_prepare_v3(self->sql, texts[i], -1, SQLITE_PREPARE_PERSISTENT,
                                              &self->statements[i], NULL),
                           error));
    return ROTA_OK;
}
