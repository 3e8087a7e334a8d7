/* What the registry's files share. Three threads each have a link to etcd, so that none waits for
 * another: the keeper holds the lease and the membership, the watcher brings news, and the writer
 * sends publications and writes. Keys and values here are whole, and in base64. */
#ifndef ROTA_FLEET_REGISTRY_PARTS_H
#define ROTA_FLEET_REGISTRY_PARTS_H

#include "fleet/registry/etcd.h"
#include "fleet/registry/etcd_json.h"

#include <sys/queue.h>

#define MAX_KEY_BYTES 512
#define MAX_RECORD_BYTES ((size_t)1 << 20) /* etcd takes requests of 1.5 MiB */
#define MAX_WAITING_WRITES 1024
#define MAX_PUBLICATIONS 4096
#define MAX_UNTAKEN_CHANGES 8192
#define MAX_UNTAKEN_BYTES (2 * MAX_REPLY_BYTES)

#define WRITE_PATIENCE (2 * SECOND) /* a write waits for the disks of a quorum */

enum {
    KEEPER,
    WATCHER,
    WRITER
};

typedef struct publication {
    TAILQ_ENTRY(publication) link;
    char *key, *value; /* a null value is a removal, which is forgotten once it is done */
    bool is_due, is_being_sent;
    uint64_t written_at, wrong_at; /* revisions: of our write, and of a change that differs */
} publication;

typedef struct queued_write {
    STAILQ_ENTRY(queued_write) link;
    json_t *transaction;
    void (*on_end)(void *context, uint64_t revision, const rota_error *outcome);
    void *context;
    uint64_t queued_at, revision;
    rota_error outcome;
} queued_write;

typedef STAILQ_HEAD(write_queue, queued_write) write_queue;

/* How far the watch has come. */
typedef struct watch_position {
    uint64_t revision, key_count;
} watch_position;

struct registry {
    registry_options options;
    etcd_client etcd;
    pthread_t threads[ETCD_LINKS];
    unsigned thread_count;
    char prefix[MAX_MACHINE_NAME + 8]; /* as plain text */
    char *first_key, *end_key, *first_machine_key, *end_machine_key, *machine_key, *member_key;

    /* The owner's alone. */
    json_t *told;  /* etcd's pairs, by key, as the listener knows them */
    json_t *newer; /* the plain keys of records of a later version, by key */
    machine told_number;
    unsigned write_count;
    rota_error refused_publication;
    char refused_key[MAX_KEY_BYTES + 1];

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t changed;
    bool is_closing;

    uint64_t lease; /* 0 if there is none */
    rota_deadline lease_ends;
    machine number;
    bool is_member, must_check_membership;

    json_t
        *news; /* etcd's replies: those of a watch have "events", and the rest are whole copies */
    size_t untaken_changes, untaken_bytes;
    bool is_watching, has_untaken_copy;
    watch_position position;

    TAILQ_HEAD(, publication) publications; /* the last to be changed is last */
    unsigned publication_count;
    write_queue waiting_writes, ended_writes;

    rota_error troubles[ETCD_LINKS]; /* of each thread; ROTA_OK if it has none */
};

/* The caller frees the result, which is null if memory ran out. */
char *whole_key(const registry *self, const char *key);

/* Takes over `value`, which may be null. The caller frees the results, even after a failure. */
rota_status encode_record(const registry *self, const char *key, json_t *value, char **encoded_key,
                          char **encoded_value, rota_error *error);

/* The number in a pair of machines/ or members/, or NO_MACHINE. */
machine number_in(const json_t *pair);

void *keep_membership(void *argument);
void *watch_records(void *argument);
void *write_records(void *argument);

/* After the threads have ended. */
void give_up_lease(registry *self);

/* The keeper's. Claims or confirms the membership under `lease`. It fails with ROTA_BUSY if it
 * lost a race, and with ROTA_FULL if the name or a number cannot be had for now. */
rota_status join_fleet(registry *self, uint64_t lease, uint64_t patience, rota_error *error);
rota_status revoke_lease(registry *self, uint64_t lease, uint64_t patience,
                         rota_deadline last_chance, rota_error *error);

/* Calls back, and frees, each of `writes`. The owner's, without the lock. */
void end_writes(registry *self, write_queue *writes);

/* The rest need the lock. */

void ring_bell(const registry *self);
void await_change(registry *self, rota_deadline deadline);
void note_trouble(registry *self, unsigned thread, rota_status status, const rota_error *error);

/* What etcd holds, after one change or as a whole: a publication that differs becomes due. */
void compare_publication(registry *self, const json_t *pair, bool is_gone);
void compare_publications(registry *self, const json_t *pairs, uint64_t revision);
bool has_due_publications(const registry *self);

/* Before a whole copy is asked for, since etcd's revisions may have gone back. */
void forget_revisions(registry *self);

/* The writer's. Sends one batch, and lets go of the lock meanwhile. */
rota_status send_publications(registry *self, rota_error *error);
void forget_publications(registry *self);

#endif
