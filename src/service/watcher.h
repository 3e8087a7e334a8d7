/* Keeps the listing of the command line's paths, and with --watch loads what changes in them. It
 * polls, on another thread, so that a network volume works and cannot hold up the loop.
 *
 * All of this is for the loop. */
#ifndef ROTA_SERVICE_WATCHER_H
#define ROTA_SERVICE_WATCHER_H

#include "service/jobs.h"
#include "service/sources.h"

/* Makes the first listing, before the loop runs. Close it even after a failure. */
rota_status watcher_open(service *in, rota_error *error);

/* After the loop has ended. It waits for a look that is under way, and calls back all who wait. */
void watcher_close(service *in);

/* Tells it how a program's start went. After the last of those, it may begin. */
void note_first_load(const job *done);
void begin_watching(service *in);

bool serves_directory(const service *in);

/* It lasts until the loop's next turn. */
const listing *latest_listing(const service *in);

typedef void listing_callback(const service *in, void *context);

/* Calls `then` on the loop once the listing is newer than this call: at once if no directory is
 * served. */
void after_listing(service *in, listing_callback *then, void *context);

/* A new object of the listed programs that have never loaded: by name, why. */
json_t *unloaded_sources(const service *in);

#endif
