/* What a replica gives its host to store, and what it may say once that is safe. */
#include "placement/replica_state.h"

static blob *provenance_of(const replica *self) {
    return write_provenance(&(provenance){self->position, self->has_own_calls, self->report.since,
                                          self->report.number, self->plan});
}

/* With no room, the newest waits for this later serial too. */
static void await_step(role *present, uint64_t serial, uint64_t step) {
    present->unsynced_count = rota_min(present->unsynced_count + 1, MAX_UNSYNCED);
    present->unsynced[present->unsynced_count - 1] = (unsynced_step){serial, step};
    present->awaited = step;
}

void store_change(replica *self, state_change change) {
    change.placement = self->has_new_provenance ? provenance_of(self) : NULL;
    bool is_whole = change.placement || !self->has_new_provenance;
    self->last_serial = self->host.store(self->host.context, is_whole ? &change : NULL);
    self->has_new_provenance = !is_whole;
    release_blob(change.placement);
    if (change.is_awaited)
        self->awaited_serial = self->last_serial;
    if (change.is_awaited && self->role.has_begun)
        await_earlier_changes(self);
}

void await_earlier_changes(replica *self) {
    await_step(&self->role, self->awaited_serial, self->step);
}

void report_once_stored(replica *self) {
    store_change(self, (state_change){.is_awaited = true});
    self->unreported = (unreported){self->last_serial, self->obeyed, self->position};
}

void tend_disk(replica *self) {
    role *present = &self->role;
    size_t synced = 0;
    while (synced < present->unsynced_count &&
           present->unsynced[synced].serial <= self->safe_serial)
        present->stored = present->unsynced[synced++].step;
    if (synced > 0) {
        present->unsynced_count -= synced;
        memmove(present->unsynced, present->unsynced + synced,
                present->unsynced_count * sizeof *present->unsynced);
        present->owes_ack = true;
    }
    ROTA_ASSERT(present->stored <= present->awaited && present->awaited <= self->step);
    if (self->unreported.serial <= self->safe_serial) {
        self->report.stopped = self->unreported.stopped;
        self->report.position = self->unreported.position;
    }
}

/* `stored` counts only steps of this role, so an epoch answers from an older receipt only once two
 * disks have a state of the epoch itself. */
bool is_durable(const replica *self, uint64_t step) {
    const role *present = &self->role;
    return step <= present->stored && (!present->others || step <= present->stored_elsewhere);
}
