/* Opening and closing a database, and noticing what it has lost. */
#include "base/checked.h"
#include "store/tables.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    IN_USE_OFFSET = 71 /* of the low byte of "application_id", in SQLite's header */
};

/* A server that was killed may have written what it never synced. That would be read, and repeats
 * answered from it, and a power cut could still take it back. */
static rota_status sync_files(const database *self, rota_error *error) {
    static const char *const endings[] = {".db", ".db-wal"};
    for (size_t i = 0; i < ROTA_COUNT(endings); i++)
        ROTA_TRY(store_sync(self->store, "state",
                            strrchr(database_path(self, endings[i]).text, '/') + 1, error));
    return store_sync(self->store, "state", "", error);
}

/* SQLite would pass over a missing log, and give an older state. */
static rota_status check_files_exist(const database *self, rota_error *error) {
    store_path path = database_path(self, ".db");
    store_path log = database_path(self, ".db-wal");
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

/* Those that a kill left half written, or replaced and not yet removed. */
static void remove_stale_snapshots(const database *self) {
    store_path kept = database_snapshot_path(self, self->state_serial);
    size_t start = strlen(database_path(self, ".").text);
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
    *serial = rota_max(sql_number(row, 0), sql_number(row, 1));
    self->state_serial = sql_number(row, 2);
    self->commits = sql_number(row, 3);
    sqlite3_reset(row);
    return sql_check(self, outcome, error);
}

static rota_status check_nothing_is_lost(database *self, rota_error *error) {
    uint64_t synced = read_synced_count(&self->synced);
    if (self->commits < synced)
        return rota_fail(error, ROTA_INVALID,
                         "%s is damaged: it has lost the last %" PRIu64 " writes that were synced",
                         database_path(self, ".db-wal").text, synced - self->commits);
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
    if (options->must_exist)
        ROTA_TRY(check_files_exist(self, error));
    ROTA_TRY(sync_files(self, error));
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
    if (self->is_in_use &&
        sql_run_text(self, "PRAGMA application_id = 0", &(rota_error){0}) == ROTA_OK)
        sqlite3_file_control(self->sql, NULL, SQLITE_FCNTL_PERSIST_WAL, &(int){0});
    sqlite3_close(self->sql);
    close_synced_count(&self->synced, access(database_path(self, ".db-wal").text, F_OK) == 0);
    rota_program_release(self->program);
    store_unpin(self->store, self->id.text);
    free(self);
}
