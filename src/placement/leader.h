/* The leader's decisions. They follow from the records alone, so a new leader carries on with
 * whatever change the last one began. */
#ifndef ROTA_PLACEMENT_LEADER_H
#define ROTA_PLACEMENT_LEADER_H

#include "placement/plan.h"

/* The records of one program, as they stood at one revision. */
typedef struct fleet_view {
    const plan *plan;
    const wish *wish;
    machine_set present;
    const report *reports[MAX_MACHINES]; /* null for none */
    machine_set hears;                   /* the leader itself */
} fleet_view;

/* Since when it has been waiting for what. Zero it to start, and while etcd is out of reach:
 * members cannot report then either. */
typedef struct leader_clock {
    uint64_t revision, plan_seen_at;
    uint64_t wish, wish_seen_at;
    uint64_t absence_seen_at;
} leader_clock;

/* Returns whether `next` should replace the plan. If not, ask again when the records change, or
 * else after a tenth of a second. */
bool decide(const fleet_view *view, leader_clock *clock, uint64_t now, plan *next);

/* Why a member is no part of the layout. The text lives as long as the view. */
const char *why_left_out(const fleet_view *view, machine number);

/* Whether a stop cannot end until a machine with the state comes back, or a user overrules that. */
bool is_stalled(const fleet_view *view);

#endif
