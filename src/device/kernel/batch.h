/* A batch's step, as the first lane plans it: who has which row, and who is at fault if it fails.
 * It does for a device what src/batch/roster.c does for the CPU.
 *
 * Each function that returns true has set the script to follow next. */

enum {
    ROTA_DOING_NOTHING,
    ROTA_DOING_CALL,
    ROTA_DOING_UNDO,
    ROTA_DOING_BEGIN,
    ROTA_DOING_STEP,
    /* After a step that failed, each member runs again alone, among the spare members. */
    ROTA_DOING_REPLAY,
    ROTA_DOING_KEEP,
};

typedef ROTA_GLOBAL rota_device_row *rota_rows;

ROTA_FUNCTION ROTA_GLOBAL const rota_device_entry *rota_entry_of(const rota_post *post) {
    return ROTA_AT(const rota_device_entry, post->memory, post->setup->entries) + post->team->entry;
}

ROTA_FUNCTION rota_rows rota_rows_of(const rota_post *post) {
    return ROTA_AT(rota_device_row, post->team, rota_entry_of(post)->seats);
}

#define ROTA_MEMBER(type, member, field)                                                           \
    ROTA_AT(type, post->annex,                                                                     \
            rota_entry_of(post)->rows + (member)*rota_entry_of(post)->row_size + (field))

ROTA_FUNCTION ROTA_GLOBAL const rota_device_size *rota_size_at(const rota_post *post,
                                                               uint32_t index) {
    return ROTA_AT(const rota_device_size, post->memory, rota_entry_of(post)->sizes) + index;
}

ROTA_FUNCTION void rota_list(const rota_post *post, uint32_t list, uint32_t to, uint32_t from) {
    rota_rows entry = rota_rows_of(post) + post->team->list_lengths[list]++;
    entry->pairs[list][0] = to;
    entry->pairs[list][1] = from;
}

ROTA_FUNCTION bool rota_run(const rota_post *post, uint32_t phase, uint64_t script) {
    post->team->phase = phase;
    post->team->next = script;
    post->team->status = ROTA_OK;
    return true;
}

ROTA_FUNCTION void rota_fail_member(const rota_post *post, uint32_t member) {
    rota_rows rows = rota_rows_of(post);
    *ROTA_MEMBER(uint32_t, member, ROTA_ROW_VERDICT) = ROTA_ERROR;
    *ROTA_MEMBER(uint32_t, member, ROTA_ROW_STATUS) = post->team->status;
    rota_write_text(ROTA_AT(char, post->annex, post->setup->messages + member * ROTA_TEXT_SIZE), 0,
                    post->team->message);
    if (rows[member].row) {
        rows[rows[member].row - 1].member = 0;
        rows[rows[member].row - 1].handle = 0;
    }
    rows[member].row = 0;
}

/* `row` is where it was in the step that has just run. */
ROTA_FUNCTION bool rota_is_done(const rota_post *post, uint32_t row) {
    rota_team_pointer team = post->team;
    return !rota_entry_of(post)->begin || *ROTA_AT(uint8_t, team->bases[ROTA_IN_OUTPUTS],
                                                   rota_size_at(post, team->size)->done + row);
}

ROTA_FUNCTION void rota_judge_member(const rota_post *post, uint32_t member, uint32_t row) {
    *ROTA_MEMBER(uint32_t, member, ROTA_ROW_VERDICT) =
        rota_is_done(post, row) ? ROTA_DONE : ROTA_CONTINUE;
}

ROTA_FUNCTION void rota_forget_padding(const rota_post *post, uint32_t from) {
    for (uint32_t row = from; row < rota_entry_of(post)->most_rows; row++)
        rota_rows_of(post)[row].is_padding = 0;
}

ROTA_FUNCTION void rota_seat(const rota_post *post, uint32_t member, uint32_t row) {
    rota_rows rows = rota_rows_of(post);
    uint64_t handle = *ROTA_MEMBER(uint64_t, member, ROTA_ROW_HANDLE);
    if (row == 0 &&
        (rows[0].handle != handle || *ROTA_MEMBER(uint64_t, member, ROTA_ROW_STEPS) == 0))
        rota_forget_padding(post, 0);
    rows[row].handle = handle;
    rows[row].is_padding = 0;
    rows[row].member = member + 1;
    rows[member].row = row + 1;
    if (row >= post->team->row_count)
        post->team->row_count = row + 1;
}

/* Newcomers take the holes that the others leave. They still have to begin. */
ROTA_FUNCTION void rota_seat_members(const rota_post *post) {
    rota_team_pointer team = post->team;
    rota_rows rows = rota_rows_of(post);
    uint32_t former = team->row_count = rows[0].row_count;
    for (uint32_t row = 0; row < rota_entry_of(post)->most_rows; row++)
        rows[row].member = rows[row].row = 0;
    for (uint32_t member = 0; rota_entry_of(post)->begin && member < team->length; member++) {
        if (*ROTA_MEMBER(uint64_t, member, ROTA_ROW_STEPS) == 0)
            continue;
        uint64_t handle = *ROTA_MEMBER(uint64_t, member, ROTA_ROW_HANDLE);
        uint32_t row = 0;
        while (row < former && rows[row].handle != handle)
            row++;
        if (row < former) {
            rota_seat(post, member, row);
        } else {
            rota_set_message(team, ROTA_FAILED, "the request's state was lost");
            rota_fail_member(post, member);
        }
    }
    uint32_t hole = 0;
    for (uint32_t member = 0; member < team->length; member++) {
        if (*ROTA_MEMBER(uint64_t, member, ROTA_ROW_STEPS) != 0)
            continue;
        while (rows[hole].member)
            hole++;
        rota_seat(post, member, hole);
    }
}

ROTA_FUNCTION void rota_aim(const rota_post *post, uint64_t members) {
    rota_team_pointer team = post->team;
    team->list_lengths[ROTA_LIST_IN] = team->list_lengths[ROTA_LIST_OUT] = 0;
    team->bases[ROTA_IN_MEMBERS] = (uint64_t)(post->memory + members);
    team->bases[ROTA_IN_INPUTS] = (uint64_t)ROTA_AT(uint8_t, team, post->setup->inputs);
    team->bases[ROTA_IN_OUTPUTS] = (uint64_t)ROTA_AT(uint8_t, team, post->setup->outputs);
}

ROTA_FUNCTION bool rota_begin(const rota_post *post, uint32_t phase, uint64_t members,
                              uint32_t row) {
    rota_aim(post, members);
    post->team->bases[ROTA_IN_INPUTS] =
        (uint64_t)ROTA_MEMBER(uint8_t, post->team->cursor, ROTA_ROW_PORTS);
    rota_list(post, ROTA_LIST_IN, row, 0);
    return rota_run(post, phase, rota_entry_of(post)->begin);
}

/* Rows past `count` are padding: copies of `first`, which is where row 0 comes from. */
ROTA_FUNCTION bool rota_step_rows(const rota_post *post, uint32_t phase, uint32_t count,
                                  uint32_t first) {
    rota_team_pointer team = post->team;
    for (team->size = 0; rota_size_at(post, team->size)->rows < count;)
        team->size++;
    uint32_t size = (uint32_t)rota_size_at(post, team->size)->rows;
    bool padding_lasts = phase == ROTA_DOING_STEP && rota_entry_of(post)->begin;
    for (uint32_t row = count; row < size; row++) {
        if (!padding_lasts || !rota_rows_of(post)[row].is_padding)
            rota_list(post, ROTA_LIST_IN, row, first);
        rota_rows_of(post)[row].is_padding = padding_lasts;
    }
    rota_forget_padding(post, size);
    return rota_run(post, phase, rota_size_at(post, team->size)->script);
}

/* An iterative entry's list moves rows of its members, and a function's fetches members' inputs. */
ROTA_FUNCTION bool rota_step_together(const rota_post *post) {
    rota_team_pointer team = post->team;
    rota_rows rows = rota_rows_of(post);
    rota_aim(post, rota_entry_of(post)->members);
    for (uint32_t hole = 0; hole < team->row_count;) {
        uint32_t last = team->row_count - 1;
        if (rows[hole].member) {
            hole++;
        } else if (rows[team->row_count = last].member) {
            rota_seat(post, rows[last].member - 1, hole);
            rota_list(post, ROTA_LIST_IN, hole, last);
            rows[last].member = 0;
        }
    }
    rows[0].row_count = team->row_count;
    if (team->row_count == 0)
        return false;
    for (uint32_t row = 0; row < team->row_count; row++) {
        rota_list(post, ROTA_LIST_OUT, rows[row].member - 1, row);
        if (!rota_entry_of(post)->begin)
            rota_list(post, ROTA_LIST_IN, row, row);
    }
    /* The copies of one list run at once, so none may read a row that another writes. */
    if (rota_entry_of(post)->begin && team->list_lengths[ROTA_LIST_IN] > 0) {
        team->list_lengths[ROTA_LIST_OUT] = 0;
        team->cursor = team->length;
        return rota_run(post, ROTA_DOING_BEGIN, rota_entry_of(post)->keep);
    }
    return rota_step_rows(post, ROTA_DOING_STEP, team->row_count, 0);
}

ROTA_FUNCTION bool rota_begin_next(const rota_post *post) {
    rota_team_pointer team = post->team;
    for (; rota_entry_of(post)->begin && team->cursor < team->length; team->cursor++)
        if (*ROTA_MEMBER(uint64_t, team->cursor, ROTA_ROW_STEPS) == 0)
            return rota_begin(post, ROTA_DOING_BEGIN, rota_entry_of(post)->members,
                              rota_rows_of(post)[team->cursor].row - 1);
    return rota_step_together(post);
}

ROTA_FUNCTION bool rota_step_alone(const rota_post *post) {
    rota_team_pointer team = post->team;
    uint32_t source = rota_entry_of(post)->begin ? 0 : team->cursor;
    team->replays--;
    rota_aim(post, rota_entry_of(post)->spare_members);
    rota_list(post, ROTA_LIST_OUT, team->cursor, 0);
    if (!rota_entry_of(post)->begin)
        rota_list(post, ROTA_LIST_IN, 0, source);
    return rota_step_rows(post, ROTA_DOING_REPLAY, 1, source);
}

ROTA_FUNCTION bool rota_replay_next(const rota_post *post) {
    rota_team_pointer team = post->team;
    while (team->cursor < team->length && !rota_rows_of(post)[team->cursor].row)
        team->cursor++;
    if (team->cursor == team->length)
        return false;
    *ROTA_MEMBER(uint32_t, team->cursor, ROTA_ROW_WAS_REPLAYED) = 1;
    team->replays = *ROTA_MEMBER(uint64_t, team->cursor, ROTA_ROW_STEPS) + 1;
    return rota_entry_of(post)->begin
               ? rota_begin(post, ROTA_DOING_REPLAY, rota_entry_of(post)->spare_members, 0)
               : rota_step_alone(post);
}

ROTA_FUNCTION bool rota_after_replay(const rota_post *post) {
    rota_team_pointer team = post->team;
    bool has_stepped = team->list_lengths[ROTA_LIST_OUT] > 0;
    if (team->status == ROTA_OK && team->replays > 0) {
        if (!has_stepped || !rota_is_done(post, 0))
            return rota_step_alone(post);
        rota_set_message(team, ROTA_FAILED,
                         "a step failed, and the request went another way when it was run again");
    }
    uint32_t member = team->cursor++;
    if (team->status != ROTA_OK) {
        rota_fail_member(post, member);
        return rota_replay_next(post);
    }
    rota_judge_member(post, member, 0);
    if (!rota_entry_of(post)->begin)
        return rota_replay_next(post);
    rota_aim(post, rota_entry_of(post)->spare_members);
    rota_list(post, ROTA_LIST_IN, rota_rows_of(post)[member].row - 1, 0);
    return rota_run(post, ROTA_DOING_KEEP, rota_entry_of(post)->keep);
}

ROTA_FUNCTION bool rota_after_step(const rota_post *post) {
    rota_team_pointer team = post->team;
    rota_rows rows = rota_rows_of(post);
    team->cursor = 0;
    if (team->status != ROTA_OK)
        rota_forget_padding(post, 0);
    if (team->status == ROTA_FAILED && team->row_count > 1)
        return rota_replay_next(post);
    for (uint32_t row = 0; row < team->row_count; row++)
        if (team->status == ROTA_OK)
            rota_judge_member(post, rows[row].member - 1, row);
        else
            rota_fail_member(post, rows[row].member - 1);
    return false;
}

ROTA_FUNCTION bool rota_start_step(const rota_post *post) {
    post->team->cursor = 0;
    rota_seat_members(post);
    return rota_begin_next(post);
}

/* Call it when a script of the step has ended. */
ROTA_FUNCTION bool rota_go_on_with_step(const rota_post *post) {
    rota_team_pointer team = post->team;
    switch (team->phase) {
    case ROTA_DOING_BEGIN:
        if (team->status != ROTA_OK)
            rota_fail_member(post, team->cursor);
        team->cursor++;
        return rota_begin_next(post);
    case ROTA_DOING_STEP:
        return rota_after_step(post);
    case ROTA_DOING_REPLAY:
        return rota_after_replay(post);
    default:
        return rota_replay_next(post);
    }
}
