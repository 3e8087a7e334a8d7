#include "batch/ordering.h"

#include "base/checked.h"

static bool add_to_session(rota_claim *claim, rota_session *session) {
    rota_claim *last = session->last_call;
    claim->earlier = last;
    claim->later = NULL;
    if (last)
        last->later = claim;
    session->last_call = claim;
    return last != NULL;
}

static bool add_reader(rota_ordering *self, rota_claim *claim, uint64_t rank) {
    const rota_tree_node *last_writer = rota_queue_last(&self->held_writers);
    if (last_writer)
        rank = rota_max(rank, last_writer->key + 1);
    if (claim->access == ROTA_READER)
        rota_queue_insert(&self->readers, &claim->among_readers, rank);
    if (!last_writer && !self->has_writer)
        return false;
    rota_queue_insert(&self->held_readers, &claim->among_held, rank);
    return true;
}

bool rota_ordering_add(rota_ordering *self, rota_claim *claim, rota_claim_kind access,
                       rota_seat *seat, rota_session *session) {
    claim->access = access;
    claim->seat = seat;
    switch (access) {
    case ROTA_UNORDERED:
        return claim->is_held = false;
    case ROTA_ON_SESSION:
        return claim->is_held = add_to_session(claim, session);
    case ROTA_WRITER:
        rota_queue_insert(&self->held_writers, &claim->among_held, seat->by_rank.key);
        return claim->is_held = true;
    default:
        return claim->is_held = add_reader(self, claim, seat->by_rank.key);
    }
}

static void release(rota_group *group, rota_claim *claim) {
    claim->is_held = false;
    rota_schedule_release(group, claim->seat);
}

static void remove_from_session(rota_group *group, const rota_claim *claim, rota_session *session) {
    if (claim->later)
        claim->later->earlier = claim->earlier;
    else
        session->last_call = claim->earlier;
    if (claim->earlier)
        claim->earlier->later = claim->later;
    else if (claim->later)
        release(group, claim->later);
}

void rota_ordering_remove(rota_ordering *self, rota_group *group, rota_claim *claim,
                          rota_session *session) {
    if (claim->access == ROTA_ON_SESSION) {
        remove_from_session(group, claim, session);
        return;
    }
    if (claim->access == ROTA_READER)
        rota_queue_remove(&self->readers, &claim->among_readers);
    if (claim->is_held)
        rota_queue_remove(claim->access == ROTA_WRITER ? &self->held_writers : &self->held_readers,
                          &claim->among_held);
    else if (claim->access == ROTA_WRITER)
        self->has_writer = false;
}

static void release_from(rota_queue *held, rota_group *group, rota_tree_node *node) {
    rota_queue_remove(held, node);
    release(group, ROTA_CONTAINER(node, rota_claim, among_held));
}

static bool goes_before(const rota_tree_node *reader, const rota_tree_node *writer) {
    return reader && (!writer || reader->key <= writer->key);
}

void rota_ordering_release(rota_ordering *self, rota_group *group) {
    if (self->has_writer)
        return;
    rota_tree_node *writer = rota_queue_first(&self->held_writers);
    for (rota_tree_node *reader;
         goes_before(reader = rota_queue_first(&self->held_readers), writer);)
        release_from(&self->held_readers, group, reader);
    if (writer && !goes_before(rota_queue_first(&self->readers), writer)) {
        self->has_writer = true;
        release_from(&self->held_writers, group, writer);
    }
}
