/* The bundles of the programs that are served, so that all workers of one file share its weights:
 * those of several names, and those before and after a reset. For any job's thread. */
#ifndef ROTA_SERVICE_BUNDLES_H
#define ROTA_SERVICE_BUNDLES_H

#include <rota/resident.h>

#include <pthread.h>
#include <sys/queue.h>

typedef struct bundle {
    pthread_mutex_t lock; /* held while `fd` is used, so that a second job waits for the first */
    int fd;               /* -1 until a job has made it */

    /* Under the table's lock. */
    LIST_ENTRY(bundle) link;
    size_t users;
    char key[];
} bundle;

typedef struct bundle_table {
    pthread_mutex_t lock;
    LIST_HEAD(, bundle) all;
} bundle_table;

/* Finds or adds the one for a stored file under these options. Null if there is no memory. */
bundle *take_bundle(bundle_table *table, const char *file, const rota_resident_options *options);

/* The last user closes it. Null is ignored. */
void release_bundle(bundle_table *table, bundle *taken);

#endif
