#include "store/sqlite_paths.h"

#include <pthread.h>
#include <sqlite3.h>
#include <stdbool.h>
#include <stdio.h>

#define NAME "rota"

static int keep_path(sqlite3_vfs *self, const char *path, int room, char *kept) {
    (void)self;
    return snprintf(kept, (size_t)room, "%s", path) < room ? SQLITE_OK : SQLITE_CANTOPEN;
}

static void add_vfs(void) {
    static sqlite3_vfs literal;
    const sqlite3_vfs *usual = sqlite3_vfs_find(NULL);
    if (!usual)
        return;
    literal = *usual;
    literal.zName = NAME;
    literal.xFullPathname = keep_path;
    sqlite3_vfs_register(&literal, false);
}

const char *literal_vfs(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, add_vfs);
    return NAME;
}
