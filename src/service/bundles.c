#include "service/bundles.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bundle *find_or_add(bundle_table *table, const char *key) {
    bundle *found;
    LIST_FOREACH(found, &table->all, link) {
        if (strcmp(found->key, key) == 0)
            return found;
    }
    size_t size = strlen(key) + 1;
    if (!(found = malloc(sizeof *found + size)))
        return NULL;
    *found = (bundle){PTHREAD_MUTEX_INITIALIZER, -1};
    memcpy(found->key, key, size);
    LIST_INSERT_HEAD(&table->all, found, link);
    return found;
}

bundle *take_bundle(bundle_table *table, const char *file, const rota_resident_options *options) {
    /* These two options decide whether weights are packed. */
    char *key;
    if (asprintf(&key, "%s %" PRIu64 " %s", file, options->limits.memory_bytes,
                 options->backend ? options->backend : "") < 0)
        return NULL;
    pthread_mutex_lock(&table->lock);
    bundle *found = find_or_add(table, key);
    if (found)
        found->users++;
    pthread_mutex_unlock(&table->lock);
    free(key);
    return found;
}

void release_bundle(bundle_table *table, bundle *taken) {
    if (!taken)
        return;
    pthread_mutex_lock(&table->lock);
    bool is_last = --taken->users == 0;
    if (is_last)
        LIST_REMOVE(taken, link);
    pthread_mutex_unlock(&table->lock);
    if (!is_last)
        return;
    if (taken->fd >= 0)
        close(taken->fd);
    free(taken);
}
