#include "placement/plan.h"

#include <string.h>

static bool is_same_offer(const offer *a, const offer *b) {
    return strcmp(a->hash, b->hash) == 0 && a->stops_alone == b->stops_alone &&
           a->period_ns == b->period_ns;
}

bool is_same_report(const report *a, const report *b) {
    return a->is_ready == b->is_ready && a->joins_later == b->joins_later && a->hears == b->hears &&
           a->stopped == b->stopped && a->left == b->left &&
           a->position.epoch == b->position.epoch && a->position.step == b->position.step &&
           a->proposal.count == b->proposal.count &&
           memcmp(a->proposal.machines, b->proposal.machines, a->proposal.count) == 0 &&
           strcmp(a->refusal, b->refusal) == 0 && is_same_offer(&a->program, &b->program);
}
