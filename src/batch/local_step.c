/* A batcher's step in this process, and what stops it. */
#include "base/checked.h"
#include "base/clock.h"
#include "batch/batcher.h"

/* Whether a step stops once a member has gone, after a grace. */
static bool stops_for_leavers(const rota_entry *entry) {
    return entry->kind == ROTA_KIND_ITERATIVE && entry->may_not_end;
}

static rota_entry_lane *lane_of(const rota_batcher *self) {
    return &self->lanes[self->local.entry->index];
}

/* The driver is in the step, so it is from there that it hears of cancels. */
static bool is_step_unwanted(void *context) {
    rota_batcher *self = context;
    rota_local_step *local = &self->local;
    const rota_hand_in *hand_in = &self->group->hand_in;
    if (atomic_load_explicit(&hand_in->wishes, memory_order_relaxed) & ROTA_WISH_CANCEL)
        return true;
    if (!atomic_load_explicit(&hand_in->flagged, memory_order_relaxed))
        return false;
    size_t gone = 0;
    for (size_t place = local->stepping.first; place < local->stepping.end; place++) {
        const rota_seat *seat = self->group->lane->vector.seats[place];
        gone += atomic_load_explicit(&seat->word, memory_order_relaxed) & ROTA_FLAG_CANCEL ||
                rota_has_passed(seat->deadline);
    }
    if (gone > 0 && stops_for_leavers(local->entry) && !local->stop_at)
        local->stop_at = rota_after(rota_leaver_grace(lane_of(self)));
    return gone == local->stepping.end - local->stepping.first ||
           (gone > 0 && rota_stops_for_any(local->entry)) || rota_has_passed(local->stop_at);
}

rota_status rota_local_step_create(rota_batcher *self, rota_pool *pool, rota_error *error) {
    rota_local_step *local = &self->local;
    local->cancel = &local->is_going;
    local->stop_test = (rota_stop_test){is_step_unwanted, self};
    rota_instance *instance;
    ROTA_TRY(rota_instance_create(self->program, pool, &instance, error));
    return rota_roster_create(instance, rota_most_members(self->program), &local->roster, error);
}

static rota_deadline ready_members(const rota_batcher *self, const rota_member *members,
                                   size_t count) {
    rota_deadline first = ROTA_NO_DEADLINE;
    rota_deadline last = ROTA_NO_WAIT;
    for (size_t i = 0; i < count; i++) {
        last = rota_before_step(self, &members[i], last);
        first = rota_earlier(first, rota_booking_of(&members[i])->deadline);
    }
    if (rota_stops_for_any(self->local.entry))
        return first;
    if (stops_for_leavers(self->local.entry) && first)
        return rota_earlier(last, rota_add_capped(first, rota_leaver_grace(lane_of(self))));
    return last;
}

static rota_call_options prepare_step(rota_batcher *self, const rota_member *members,
                                      size_t count) {
    rota_local_step *local = &self->local;
    const rota_program *program = self->program;
    const rota_entry *entry = local->entry;
    rota_call_options options = {.size = sizeof options,
                                 .deadline = ready_members(self, members, count),
                                 .cancel = local->cancel,
                                 .session = local->shared};
    /* Other writers work on copies. Here a call that can be stopped has to save the state first,
     * and one in place cannot. */
    bool writes_directly = entry->writes_state && !entry->is_batched;
    bool must_finish = writes_directly && program->in_place && !rota_booking_of(members)->session;
    if (writes_directly && !entry->may_not_end)
        options.cancel = NULL;
    if (must_finish && !(local->ends_at_a_stop && entry->may_not_end)) {
        options.deadline = ROTA_NO_DEADLINE;
        options.cancel = NULL;
    }
    rota_roster_instance(local->roster)->stop_test =
        entry->may_not_end && !must_finish ? &local->stop_test : NULL;
    return options;
}

static void note_write(rota_local_step *local, const rota_member *member) {
    const rota_entry *entry = local->entry;
    rota_booking *booking = rota_booking_of(member);
    booking->is_applied = member->verdict == ROTA_DONE;
    bool may_be_torn = entry->program->in_place && !entry->is_batched;
    local->state_changes += !booking->session && (booking->is_applied || may_be_torn);
}

/* One that was stopped goes on, unless the group finds that it has gone. */
static bool goes_on(const rota_local_step *local, rota_member *member) {
    if (!rota_was_stopped(member) || rota_is_cancelled(local->cancel))
        return false;
    if (stops_for_leavers(local->entry))
        rota_sit_out(member);
    else if (rota_stops_for_any(local->entry))
        rota_run_again(member);
    return member->verdict == ROTA_CONTINUE;
}

static void judge(rota_local_step *local, rota_member *members, size_t count) {
    uint64_t state_changes = local->entry->reads_state ? local->state_changes : 0;
    for (rota_member *member = members; member < members + count; member++)
        if (!goes_on(local, member) && rota_after_step(member, state_changes))
            rota_roster_finish(local->roster, member);
    for (size_t i = 0; local->entry->writes_state && i < count; i++)
        note_write(local, &members[i]);
}

rota_status rota_take_local_step(void *context, rota_member *members, size_t count,
                                 rota_error *error) {
    (void)error;
    rota_batcher *self = context;
    rota_local_step *local = &self->local;
    const rota_entry *entry = local->entry = rota_booking_of(members)->order.arguments.entry;
    rota_member_range range = local->stepping = rota_choose_members(members, count);
    local->stop_at = ROTA_NO_DEADLINE;
    uint64_t began = stops_for_leavers(entry) ? rota_now() : 0;
    rota_call_options options = prepare_step(self, members + range.first, range.end - range.first);
    rota_roster_step(local->roster, members + range.first, range.end - range.first, &options);
    if (began && members[range.first].verdict != ROTA_ERROR)
        rota_time_step(lane_of(self), began);
    judge(local, members + range.first, range.end - range.first);
    for (size_t i = 0; i < range.first; i++)
        rota_sit_out(&members[i]);
    for (size_t i = range.end; i < count; i++)
        rota_sit_out(&members[i]);
    if (self->program->has_long_begin)
        rota_count_running(self, members, count);
    return ROTA_OK;
}
