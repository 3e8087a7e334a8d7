/* What the leader reads from the members' reports: who can run, who reaches whom, who is freshest.
 */
#ifndef ROTA_PLACEMENT_SURVEY_H
#define ROTA_PLACEMENT_SURVEY_H

#include "placement/leader.h"

/* Those that are ready to run this program. */
machine_set able_machines(const fleet_view *view, const offer *program);

/* Those of the planned program that have obeyed the plan's stop. */
machine_set stopped_machines(const fleet_view *view);

/* Those of `among` that hear `number`, and are heard by it. All of them must have reports. */
machine_set linked_to(const fleet_view *view, machine number, machine_set among);
bool are_all_linked(const fleet_view *view, machine_set group);

/* Those of `among` that report a position in this epoch. Epoch 0 is no position. */
machine_set in_epoch(const fleet_view *view, uint64_t epoch, machine_set among);

/* Those of `among` whose state is the fleet's, not known to lack input, and as fresh as any of
 * theirs. */
machine_set freshest(const fleet_view *view, machine_set among);

/* As many of `among` as all reach each other, beginning with `source`, and then with those that
 * `wanted` names or the layout has. */
machine_set group_around(const fleet_view *view, machine source, const spec *wanted,
                         machine_set among);

/* Whether the owner is among these, and had begun its epoch. It then has the freshest state. */
bool has_owner(const fleet_view *view, machine_set among);

/* Members that may yet be able to, since they have not said why not. */
machine_set preparing_machines(const fleet_view *view, const offer *program);
machine_set joining_later(const fleet_view *view);

/* Whether a machine outside the layout is able, and reaches all that are in it. */
bool has_newcomer(const fleet_view *view);

/* Who hands over the state of a placed program, or NO_MACHINE if none of `stopped` may. */
machine choose_source(const fleet_view *view, machine_set stopped, const spec *wanted);

#endif
