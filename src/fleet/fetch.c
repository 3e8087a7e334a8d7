/* Getting a program's file from a peer, by its hash, one chunk at a time. */
#include "base/json.h"
#include "fleet/fleet_state.h"
#include "fleet/records.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHUNK_BYTES ((size_t)1 << 20)
#define MAX_FILE_BYTES ((uint64_t)4 << 30)
#define MAX_SETTINGS_BYTES 4096
#define FIRST_PATIENCE_NS MILLISECONDS(1000)
#define MOST_PATIENCE_NS MILLISECONDS(16000)
#define RETRY_NS MILLISECONDS(30000) /* after it could not be loaded */

/* An answer has the same head, with the size, and then the chunk and the settings. */
typedef struct file_head {
    char hash[HASH_ROOM - 1];
    uint64_t offset, size;
} file_head;

struct fetch {
    inbox_item item;
    placement *placement;
    char hash[HASH_ROOM];
    fetched_program fetched;
    size_t received;
    machine holder;
    uint64_t due_at, patience;
    bool is_loading; /* the host has it */
    rota_error outcome;
};

rota_status open_shared_file(shared_file *self, const program_version *version, rota_error *error) {
    const rota_program *program = version->program;
    *self =
        (shared_file){{"", program->place, (uint8_t)program->frames.part_count,
                       alone_policy_named(version->alone), version->period_ns, version->sessions},
                      open(version->file, O_RDONLY | O_CLOEXEC)};
    snprintf(self->program.hash, HASH_ROOM, "%s", version->hash);
    struct stat facts;
    if (self->descriptor < 0 || fstat(self->descriptor, &facts) != 0)
        return rota_fail_errno(error, "cannot read %s", version->file);
    self->size = (size_t)facts.st_size;
    char *settings = json_dumps(version->settings, JSON_COMPACT);
    self->settings = settings ? copy_to_blob(settings, strlen(settings)) : NULL;
    free(settings);
    return self->settings ? ROTA_OK : rota_fail_memory(error);
}

void close_shared_file(shared_file *self) {
    if (self->descriptor >= 0)
        close(self->descriptor);
    release_blob(self->settings);
}

/* Empty if it needs none. */
static const char *wanted_hash(const placement *self) {
    const wish *asked = &self->wish;
    const char *hash = "";
    if (wants_upgrade(self))
        return asked->program.hash;
    if (!is_local(&self->plan))
        hash = planned_program(&self->plan)->hash;
    else if (asked->id > self->plan.answered && !asked->is_upgrade && is_local(known_plan(self)))
        hash = asked->program.hash;
    return self->hosted && strcmp(hash, self->hosted->file.program.hash) == 0 ? "" : hash;
}

static machine donor_of(const placement *self) {
    return self->plan.trying.id ? self->plan.trying.donor : self->wish.donor;
}

void free_fetch(placement *self) {
    if (self->fetch) {
        free((void *)self->fetch->fetched.file.data);
        json_decref(self->fetch->fetched.settings);
    }
    free(self->fetch);
    self->fetch = NULL;
}

static void send_about_file(const placement *self, machine to, topic about, file_head head,
                            blob *chunk, blob *settings) {
    blob *pieces[] = {new_heading(about, self->name), copy_to_blob(&head, sizeof head), chunk,
                      settings};
    if (pieces[0] && pieces[1])
        mesh_send(self->fleet->mesh, to, chunk ? BULK_LANE : CONTROL_LANE, pieces, chunk ? 4 : 2);
    release_blob(pieces[0]);
    release_blob(pieces[1]);
}

static void ask(placement *self) {
    fetch *going = self->fetch;
    file_head head = {.offset = going->received};
    memcpy(head.hash, going->hash, sizeof head.hash);
    going->due_at = self->fleet->now + going->patience;
    send_about_file(self, going->holder, WANTS_FILE, head, NULL, NULL);
}

static void ask_next_holder(placement *self) {
    fetch *going = self->fetch;
    machine_set holders = 0;
    EACH_MACHINE (each, self->fleet->hears)
        if (self->reports[each] && strcmp(self->reports[each]->program.hash, going->hash) == 0)
            holders |= only(each);
    if (going->fetched.upgrade) /* the others may have the same file, with the old settings */
        holders = only(self->wish.donor) & self->fleet->hears;
    machine next = next_machine(holders, going->holder);
    if (!holders)
        return;
    going->holder = next == NO_MACHINE ? first_machine(holders) : next;
    going->patience = rota_min(rota_max(2 * going->patience, FIRST_PATIENCE_NS), MOST_PATIENCE_NS);
    ask(self);
}

void tend_fetch(placement *self) {
    const fleet *in = self->fleet;
    const char *hash = wanted_hash(self);
    uint64_t upgrade = wants_upgrade(self) ? self->wish.id : 0;
    bool is_needed = *hash && !in->is_leaving;
    if (self->fetch && self->fetch->is_loading)
        return;
    if (self->fetch && (!is_needed || self->is_explained || strcmp(hash, self->fetch->hash) != 0 ||
                        upgrade != self->fetch->fetched.upgrade))
        free_fetch(self);
    if (!is_needed) {
        self->fetch_failure[0] = '\0';
        self->fetch_at = 0;
        self->joins_later = false;
        return;
    }
    bool is_tentative = self->plan.wish.mode == ROTA_PLACE_LOCAL;
    if (is_tentative && self->joins_later)
        return;
    if (is_tentative && donor_of(self) == in->self) { /* a fetched copy has no state to give */
        snprintf(self->fetch_failure, sizeof self->fetch_failure,
                 "its copy has just been unloaded or replaced");
        return;
    }
    if (!self->fetch && !self->is_explained && (upgrade || in->now >= self->fetch_at) &&
        (self->fetch = malloc(sizeof *self->fetch))) {
        *self->fetch = (fetch){.placement = self,
                               .fetched = {self->name, self->fetch->hash, .upgrade = upgrade,
                                           upgrade && self->wish.resets},
                               .holder = in->self % MAX_MACHINES};
        memcpy(self->fetch->hash, hash, HASH_ROOM);
    }
    if (self->fetch && in->now >= self->fetch->due_at)
        ask_next_holder(self);
}

static bool read_file_head(blob *const *pieces, size_t count, const char *hash, file_head *head) {
    if (count == 0 || pieces[0]->size != sizeof *head)
        return false;
    memcpy(head, pieces[0]->data, sizeof *head);
    return memcmp(head->hash, hash, sizeof head->hash) == 0;
}

void hear_file_wanted(placement *self, machine from, blob *const *pieces, size_t count) {
    const shared_file *own = staged_file(self);
    file_head head;
    if (!own || !read_file_head(pieces, count, own->program.hash, &head))
        own = self->hosted ? &self->hosted->file : NULL;
    if (!own || !read_file_head(pieces, count, own->program.hash, &head) ||
        head.offset >= own->size)
        return;
    head.size = own->size;
    blob *chunk = new_blob(rota_min(head.size - head.offset, CHUNK_BYTES));
    if (chunk && pread(own->descriptor, chunk->data, chunk->size, (off_t)head.offset) ==
                     (ssize_t)chunk->size)
        send_about_file(self, from, GIVES_FILE, head, chunk, own->settings);
    release_blob(chunk);
}

static void end_fetch(inbox_item *opened) {
    const fetch *ended = ROTA_CONTAINER(opened, fetch, item);
    placement *self = ended->placement;
    self->joins_later = ended->fetched.is_tentative && ended->outcome.status == ROTA_BUSY;
    self->has_own_state = ended->fetched.has_own_state;
    bool has_failed =
        ended->outcome.status != ROTA_OK && !self->joins_later && !ended->fetched.upgrade;
    if (ended->fetched.upgrade)
        note_upgrade_loaded(self, ended->fetched.upgrade, &ended->outcome);
    snprintf(self->fetch_failure, sizeof self->fetch_failure, "%.*s", REASON_ROOM - 1,
             has_failed ? ended->outcome.message : "");
    self->fetch_at = has_failed ? rota_after(RETRY_NS) : 0;
    self->has_news = true;
    free_fetch(self);
}

void fleet_note_loaded(fleet *self, fetched_program *fetched, const rota_error *outcome) {
    fetch *ended = ROTA_CONTAINER(fetched, fetch, fetched);
    ended->outcome = *outcome;
    inbox_post(&self->box, &ended->item, end_fetch);
}

static void hand_to_host(inbox_item *opened) {
    fetch *whole = ROTA_CONTAINER(opened, fetch, item);
    const fleet_host *host = &whole->placement->fleet->host;
    host->load(host->context, &whole->fetched);
}

static rota_status make_room(fetched_program *into, uint64_t size, const blob *settings,
                             rota_error *error) {
    if (size > MAX_FILE_BYTES)
        return rota_fail(error, ROTA_LIMIT, "its file is past the limit of 4 GiB for fetching");
    if (settings->size <= MAX_SETTINGS_BYTES &&
        rota_json_parse(settings->data, settings->size, 0, &into->settings, NULL) == ROTA_NO_MEMORY)
        return rota_fail_memory(error);
    if (!json_is_object(into->settings))
        return rota_fail(error, ROTA_INVALID, "the settings that came with it are damaged");
    into->file = (rota_bytes){malloc(size), size};
    return into->file.data ? ROTA_OK : rota_fail_memory(error);
}

void hear_file_given(placement *self, machine from, blob *const *pieces, size_t count) {
    fetch *going = self->fetch;
    file_head head;
    if (!going || going->is_loading || count != 3 ||
        !read_file_head(pieces, count, going->hash, &head) || head.offset != going->received ||
        pieces[1]->size == 0 || !rota_within(head.offset, pieces[1]->size, head.size))
        return;
    rota_bytes *file = &going->fetched.file;
    if (!file->data && make_room(&going->fetched, head.size, pieces[2], &going->outcome)) {
        end_fetch(&going->item);
        return;
    }
    if (head.size != file->size)
        return;
    memcpy((char *)file->data + head.offset, pieces[1]->data, pieces[1]->size);
    going->received += pieces[1]->size;
    going->holder = from;
    going->fetched.is_tentative = self->plan.wish.mode == ROTA_PLACE_LOCAL;
    if ((going->is_loading = going->received == file->size))
        inbox_post(self->fleet->host.box, &going->item, hand_to_host);
    else
        ask(self);
}
