/* The programs that the command line's files and directories hold. A *source* is where one program
 * comes from: a file, or a folder of numbered versions as Triton has them.
 *
 * All of it waits for the disk, so it is not for the running loop. Any other thread. */
#ifndef ROTA_SERVICE_SOURCES_H
#define ROTA_SERVICE_SOURCES_H

#include <rota/base.h>

#include <jansson.h>
#include <limits.h>

#define MAX_DIRECTORY_ENTRIES 4096
#define MAX_TRIED_VERSIONS 16 /* the highest of a folder */
#define MAX_NOTES 256

#define UNNUMBERED ((json_int_t)-1)

/* The stem of a program's file. */
void name_from_path(const char *path, char name[NAME_MAX + 1]);

/* A new object with the "path", whether it "is_directory" now, and for a file its "name" and any
 * "version". `name` may be null: NAME/VERSION/model.rota then gives NAME, and any other its stem.
 */
json_t *describe_path(const char *path, const char *name);

/* The number under `key`, or UNNUMBERED. */
json_int_t record_number(json_t *object, const char *key);

typedef struct listing {
    /* By name. Each has its "path", and "files" from the highest version down: their "path", unless
     * the version's folder has none, and any "version". Its "stamp" changes when they do. Of two
     * sources for one name, that of the lower "rank" is taken. */
    json_t *sources;
    json_t *notes;      /* by path, why it was passed over */
    rota_error failure; /* of the first named directory that could not be read */
} listing;

/* `paths` is an array of what `describe_path` makes. The caller clears the result. */
listing list_sources(json_t *paths);
void clear_listing(listing *self);

#endif
