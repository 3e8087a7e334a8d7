#include "batch/iteration.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/tuning.h"
#include "program/rows.h"

#include <string.h>

typedef struct kept_row {
    rota_handle handle;
    size_t row;
} kept_row;

/* Each array is as long as the largest batch. */
struct rota_iteration {
    rota_rows *rows;
    const rota_entry *entry;
    kept_row *kept; /* of those who continue, in the members' order */
    size_t kept_count;
    rota_handle beginner; /* whose "begin" is paused, if the rows have one */

    /* For one step. */
    const rota_turn *turn;
    rota_member **by_row; /* null for a hole */
    size_t length;
    rota_member **suspects;
};

rota_iteration *rota_iteration_create(rota_instance *instance, const rota_entry *entry,
                                      rota_arena *arena) {
    rota_iteration *self = rota_arena_alloc(arena, 1, sizeof *self);
    if (!self)
        return NULL;
    *self = (rota_iteration){instance->entries[entry->index].rows, entry};
    self->kept = rota_arena_alloc(arena, entry->most_rows, sizeof *self->kept);
    self->by_row = rota_arena_alloc(arena, entry->most_rows, sizeof *self->by_row);
    self->suspects = rota_arena_alloc(arena, entry->most_rows, sizeof *self->suspects);
    return self->kept && self->by_row && self->suspects ? self : NULL;
}

static uint64_t steps_of(const rota_member *member) {
    return rota_order_of(member)->steps;
}

static void seat(rota_iteration *self, rota_member *member, size_t row) {
    self->by_row[row] = member;
    self->length = rota_max(self->length, row + 1);
}

static rota_status enter(rota_iteration *self, rota_member *member, size_t row, rota_error *error) {
    ROTA_TRY(rota_rows_enter(self->rows, row, &rota_order_of(member)->arguments,
                             self->turn->shared_state, &self->turn->extras, error));
    seat(self, member, row);
    return ROTA_OK;
}

static rota_status step(rota_iteration *self, rota_error *error) {
    const rota_turn *turn = self->turn;
    uint64_t began = turn->step_ns ? rota_now() : 0;
    ROTA_TRY(rota_rows_step(self->rows, self->length, turn->shared_state, &turn->extras, error));
    if (turn->step_ns && self->length > 0)
        *turn->step_ns = rota_now() - began;
    return ROTA_OK;
}

static void find_kept_rows(rota_iteration *self, rota_member *const *members, size_t count) {
    memset(self->by_row, 0, self->length * sizeof *self->by_row);
    size_t next = 0;
    for (size_t i = 0; i < count; i++) {
        if (steps_of(members[i]) == 0)
            continue;
        size_t found = next;
        while (found < self->kept_count && self->kept[found].handle != members[i]->handle)
            found++;
        if (found == self->kept_count) {
            rota_fail_member(self->turn, members[i],
                             &(rota_error){ROTA_FAILED, "the request's state was lost"});
            continue;
        }
        self->by_row[self->kept[found].row] = members[i];
        next = found + 1;
    }
    for (size_t row = 0; self->entry->home.has_caches && row < self->length; row++)
        if (!self->by_row[row])
            rota_rows_leave(self->rows, row);
}

/* Returns the member whose "begin" is paused, and ends one whose member has left. The handle alone
 * would not do, since a worker outlives its batchers, and each of those has the same handles. */
static rota_member *find_beginner(rota_iteration *self, rota_member *const *members, size_t count) {
    if (!rota_rows_is_beginning(self->rows))
        return NULL;
    for (size_t i = 0; i < count; i++)
        if (members[i]->handle == self->beginner && steps_of(members[i]) == 0 &&
            rota_order_of(members[i])->arrival == ROTA_BEGINNING)
            return members[i];
    rota_rows_abandon(self->rows);
    return NULL;
}

/* When long beginnings are to make way for a step. */
static rota_deadline end_of_slice(const rota_iteration *self, rota_member *const *members,
                                  size_t count) {
    bool may_wait = false;
    for (size_t i = 0; self->entry->has_long_begin && i < count; i++) {
        if (steps_of(members[i]) > 0)
            continue;
        if (!rota_order_of(members[i])->may_wait)
            return ROTA_NO_DEADLINE;
        may_wait = true;
    }
    return may_wait ? rota_after(rota_max(ROTA_BEGIN_SLICE_STEPS * *self->turn->step_ns,
                                          ROTA_LEAST_BEGIN_SLICE_NS))
                    : ROTA_NO_DEADLINE;
}

/* The state of one step's arrivals. */
typedef struct arrivals {
    rota_deadline until;
    size_t hole;
    bool has_begun; /* some long "begin", so the slice has been of use */
} arrivals;

static rota_status resume(rota_iteration *self, rota_member *member, arrivals *now,
                          rota_error *error) {
    now->has_begun = true;
    self->beginner = member->handle;
    ROTA_TRY(rota_rows_resume(self->rows, now->hole, now->until, &self->turn->extras, error));
    if (rota_rows_is_beginning(self->rows))
        rota_order_of(member)->arrival = ROTA_BEGINNING;
    else
        seat(self, member, now->hole);
    return ROTA_OK;
}

static rota_status start(rota_iteration *self, rota_member *member, arrivals *now,
                         rota_error *error) {
    rota_member_order *order = rota_order_of(member);
    if (now->until == ROTA_NO_DEADLINE || !rota_rows_begins_long(self->rows, &order->arguments))
        return enter(self, member, now->hole, error);
    if (now->has_begun && (rota_rows_is_beginning(self->rows) || rota_has_passed(now->until))) {
        order->arrival = ROTA_WAITING;
        return ROTA_OK;
    }
    ROTA_TRY(
        rota_rows_start(self->rows, now->hole, &order->arguments, self->turn->shared_state, error));
    return resume(self, member, now, error);
}

static void admit(rota_iteration *self, rota_member *member, bool is_beginner, arrivals *now) {
    while (now->hole < self->length && self->by_row[now->hole])
        now->hole++;
    rota_order_of(member)->arrival = ROTA_NOT_WAITING;
    rota_error error;
    if ((is_beginner ? resume : start)(self, member, now, &error) != ROTA_OK) {
        rota_rows_leave(self->rows, now->hole);
        rota_fail_member(self->turn, member, &error);
    } else if (rota_order_of(member)->arrival != ROTA_NOT_WAITING) {
        member->verdict = ROTA_CONTINUE;
    }
}

/* Newcomers take the holes first, so that a member moves only when nobody replaces a leaver. */
static void enter_newcomers(rota_iteration *self, rota_member *const *members, size_t count) {
    arrivals now = {end_of_slice(self, members, count)};
    rota_member *beginner = find_beginner(self, members, count);
    if (beginner)
        admit(self, beginner, true, &now);
    for (size_t i = 0; i < count; i++)
        if (steps_of(members[i]) == 0 && members[i] != beginner)
            admit(self, members[i], false, &now);
    for (size_t hole = now.hole; hole < self->length;) {
        if (self->by_row[hole]) {
            hole++;
        } else if (self->by_row[--self->length]) {
            rota_rows_move(self->rows, self->length, hole);
            self->by_row[hole] = self->by_row[self->length];
        }
    }
}

/* Runs these members from their beginnings through the present step, with nobody else. */
static rota_status replay(rota_iteration *self, rota_member *const *members, size_t count,
                          rota_error *error) {
    uint64_t longest = 0;
    for (size_t i = 0; i < count; i++)
        longest = rota_max(longest, steps_of(members[i]));
    self->length = 0;
    for (uint64_t left = longest + 1; left-- > 0;) {
        for (size_t row = 0; row < self->length; row++)
            if (rota_rows_is_done(self->rows, row))
                return rota_fail(error, ROTA_FAILED, ROTA_WENT_ANOTHER_WAY);
        for (size_t i = 0; i < count; i++)
            if (steps_of(members[i]) == left)
                ROTA_TRY(enter(self, members[i], self->length, error));
        ROTA_TRY(step(self, error));
    }
    return ROTA_OK;
}

/* `error` came from stepping these together. Fails those that also fail without the rest. */
static void sift(rota_iteration *self, rota_member *const *suspects, size_t count,
                 const rota_error *error) {
    if (count <= 1 || error->status != ROTA_FAILED) {
        for (size_t i = 0; i < count; i++)
            rota_fail_member(self->turn, suspects[i], error);
        return;
    }
    size_t half = count / 2;
    rota_error again;
    if (replay(self, suspects, half, &again) != ROTA_OK)
        sift(self, suspects, half, &again);
    if (replay(self, suspects + half, count - half, &again) != ROTA_OK)
        sift(self, suspects + half, count - half, &again);
}

/* A failed step leaves every member half stepped. But their inputs are still there. */
static void rebuild_the_innocent(rota_iteration *self, rota_error *error) {
    size_t count = self->length;
    for (size_t row = 0; row < count; row++) {
        self->suspects[row] = self->by_row[row];
        rota_order_of(self->by_row[row])->was_replayed = true;
    }
    sift(self, self->suspects, count, error);
    size_t innocent = 0;
    for (size_t i = 0; i < count; i++)
        if (self->suspects[i]->verdict != ROTA_ERROR)
            self->suspects[innocent++] = self->suspects[i];
    if (replay(self, self->suspects, innocent, error) != ROTA_OK)
        for (size_t i = 0; i < innocent; i++)
            rota_fail_member(self->turn, self->suspects[i], error);
    for (size_t row = self->length; row < count; row++)
        rota_rows_leave(self->rows, row);
}

static void judge(rota_iteration *self, rota_member *member, size_t row) {
    const rota_member_order *order = rota_order_of(member);
    bool is_done = rota_rows_is_done(self->rows, row);
    member->verdict = is_done ? ROTA_DONE : ROTA_CONTINUE;
    rota_error error;
    if (is_done && order->is_catching_up)
        rota_fail_member(self->turn, member, &(rota_error){ROTA_FAILED, ROTA_WENT_ANOTHER_WAY});
    else if ((is_done || order->wants_outputs) &&
             rota_rows_copy_outputs(self->rows, row, &order->arguments, &error) != ROTA_OK)
        rota_fail_member(self->turn, member, &error);
    else if (is_done)
        rota_rows_copy_state(self->rows, row, &order->arguments, self->turn->shared_state);
}

void rota_iteration_step(rota_iteration *self, const rota_turn *turn, rota_member *const *members,
                         size_t count) {
    self->turn = turn;
    find_kept_rows(self, members, count);
    enter_newcomers(self, members, count);
    rota_error error;
    if (step(self, &error) != ROTA_OK)
        rebuild_the_innocent(self, &error);
    for (size_t row = 0; row < self->length; row++) {
        turn->rows[self->by_row[row] - turn->members] = row;
        if (self->by_row[row]->verdict != ROTA_ERROR)
            judge(self, self->by_row[row], row);
        if (self->by_row[row]->verdict != ROTA_CONTINUE)
            rota_rows_leave(self->rows, row);
    }
    self->kept_count = 0;
    for (size_t i = 0; i < count; i++)
        if (members[i]->verdict == ROTA_CONTINUE &&
            rota_order_of(members[i])->arrival == ROTA_NOT_WAITING)
            self->kept[self->kept_count++] =
                (kept_row){members[i]->handle, turn->rows[members[i] - turn->members]};
}

bool rota_iteration_finish(const rota_iteration *self, const rota_member *member,
                           char *shared_state) {
    const kept_row *kept = self->kept;
    while (kept < self->kept + self->kept_count && kept->handle != member->handle)
        kept++;
    if (kept == self->kept + self->kept_count)
        return false;
    rota_rows_copy_state(self->rows, kept->row, &rota_order_of(member)->arguments, shared_state);
    rota_rows_leave(self->rows, kept->row);
    return true;
}
