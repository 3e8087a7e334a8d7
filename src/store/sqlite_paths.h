#ifndef ROTA_STORE_SQLITE_PATHS_H
#define ROTA_STORE_SQLITE_PATHS_H

/* The name of SQLite's usual VFS, except that this one takes an absolute path as it is. The usual
 * one would trade a store's anchor for the path that others can rename. Any thread. */
const char *literal_vfs(void);

#endif
