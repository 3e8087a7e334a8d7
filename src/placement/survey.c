#include "placement/survey.h"

#include "base/checked.h"

#include <string.h>

machine_set able_machines(const fleet_view *view, const offer *program) {
    machine_set able = 0;
    EACH_MACHINE (each, view->present) {
        const report *said = view->reports[each];
        if (said && said->is_ready && strcmp(said->program.hash, program->hash) == 0)
            able |= only(each);
    }
    return able;
}

machine_set preparing_machines(const fleet_view *view, const offer *program) {
    machine_set preparing = view->present & ~able_machines(view, program);
    EACH_MACHINE (each, preparing)
        if (view->reports[each] && *view->reports[each]->refusal)
            preparing &= ~only(each);
    return preparing;
}

machine_set joining_later(const fleet_view *view) {
    machine_set later = 0;
    EACH_MACHINE (each, view->present)
        later |= view->reports[each] && view->reports[each]->joins_later ? only(each) : 0;
    return later;
}

bool has_newcomer(const fleet_view *view) {
    machine_set members = view->plan->layout.members;
    machine_set able = able_machines(view, &view->plan->wish.program);
    EACH_MACHINE (each, members & ~able ? 0 : able & ~members)
        if (linked_to(view, each, members) == members)
            return true;
    return false;
}

machine_set stopped_machines(const fleet_view *view) {
    machine_set stopped = able_machines(view, planned_program(view->plan));
    EACH_MACHINE (each, stopped)
        if (view->reports[each]->stopped != view->plan->revision)
            stopped &= ~only(each);
    return stopped;
}

machine_set linked_to(const fleet_view *view, machine number, machine_set among) {
    machine_set linked = among & view->reports[number]->hears;
    EACH_MACHINE (each, linked)
        if (!is_among(number, view->reports[each]->hears))
            linked &= ~only(each);
    return linked;
}

bool are_all_linked(const fleet_view *view, machine_set group) {
    EACH_MACHINE (each, group)
        if (group & ~(view->reports[each]->hears | only(each)))
            return false;
    return true;
}

machine_set freshest(const fleet_view *view, machine_set among) {
    position best = {rota_max(view->plan->witnessed, 1), 0};
    machine_set found = 0;
    EACH_MACHINE (each, among) {
        position at = view->reports[each]->position;
        if (is_before(at, best))
            continue;
        found = (is_before(best, at) ? 0 : found) | only(each);
        best = at;
    }
    return found;
}

machine_set group_around(const fleet_view *view, machine source, const spec *wanted,
                         machine_set among) {
    const machine_set turns[] = {machines_in(wanted->machines, wanted->count),
                                 view->plan->layout.members, among};
    machine_set group = only(source);
    among = linked_to(view, source, among & ~group);
    for (size_t turn = 0; turn < sizeof turns / sizeof *turns; turn++)
        EACH_MACHINE (each, turns[turn] & among) {
            group |= only(each);
            among = linked_to(view, each, among & ~group);
        }
    return group;
}

machine_set in_epoch(const fleet_view *view, uint64_t epoch, machine_set among) {
    machine_set found = 0;
    EACH_MACHINE (each, among)
        if (view->reports[each] && view->reports[each]->position.epoch == epoch)
            found |= only(each);
    return found;
}

bool has_owner(const fleet_view *view, machine_set among) {
    machine owner = view->plan->layout.renderers[0];
    return is_among(owner, among & view->plan->layout.members) &&
           view->reports[owner]->position.epoch == view->plan->epoch;
}

/* Whatever was acknowledged is held by a second machine. So once all others have stopped, the
 * freshest of them will do as well as an owner that is cut off from them. */
static machine_set safe_sources(const fleet_view *view, machine_set stopped) {
    const layout *last = &view->plan->layout;
    machine_set owner = only(last->renderers[0]);
    machine_set sources = freshest(view, stopped);
    if (!sources) /* those that had it have restarted, and only their snapshots are recent */
        return stopped & last->members;
    if (!has_owner(view, stopped) || last->members & ~stopped)
        return sources;
    machine_set others = freshest(view, stopped & ~owner);
    bool have_begun =
        others && view->reports[first_machine(others)]->position.epoch == view->plan->epoch;
    return have_begun ? sources | others : sources;
}

machine choose_source(const fleet_view *view, machine_set stopped, const spec *wanted) {
    machine best = NO_MACHINE;
    unsigned best_score = 0;
    machine_set sources = safe_sources(view, stopped);
    EACH_MACHINE (each, sources) {
        unsigned score = 4 * count_machines(group_around(view, each, wanted, stopped)) +
                         2 * (each == view->plan->layout.renderers[0]) +
                         (wanted->count > 0 && each == wanted->machines[0]);
        if (score > best_score) {
            best = each;
            best_score = score;
        }
    }
    return best;
}

bool is_stalled(const fleet_view *view) {
    const plan *now = view->plan;
    return now->phase == STOPPING && now->wish.mode != ROTA_PLACE_LOCAL &&
           !(able_machines(view, &now->wish.program) & now->layout.members) &&
           !safe_sources(view, stopped_machines(view));
}

const char *why_left_out(const fleet_view *view, machine number) {
    const report *said = view->reports[number];
    if (!is_among(number, view->present))
        return "it is not a member of the fleet at present";
    if (said && *said->refusal)
        return said->refusal;
    if (!said || !said->is_ready)
        return "it is still fetching or loading the program";
    const offer *wanted = is_local(view->plan) ? &view->wish->program : planned_program(view->plan);
    if (strcmp(said->program.hash, wanted->hash) != 0)
        return "it has another version of the program, and has not fetched this one";
    if (view->plan->phase == STOPPING && said->stopped != view->plan->revision)
        return "it did not stop in time";
    return "it cannot reach all of the others";
}
