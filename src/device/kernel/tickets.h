/* A node's side of the ring, as docs/shared-block.md describes it. The first lane does all of this.
 *
 * A device never sleeps and wakes nobody: its worker's thread does that for it.
 *
 * A read of the block waits for the bus where its value is first used, and so does each fence. So
 * reads come in groups, with no use between them. A task waits three times before it starts: for
 * its ticket, for the fence after its name, and for its cell with its heed. */

/* A field of a cell that was read as whole words. */
#define ROTA_CELL(type, words, field) ((type)((words)[(field) / 8] >> (field) % 8 * 8))

ROTA_FUNCTION uint64_t rota_now(const rota_post *post) {
#ifdef ROTA_HAS_CLOCK
    return rota_clock() + post->team->clock_offset;
#else
    return *ROTA_WORD(uint64_t, ROTA_POLLER_CLOCK);
#endif
}

ROTA_FUNCTION bool rota_must_leave(const rota_post *post) {
    return (*ROTA_WORD(uint32_t, ROTA_SHUTDOWN) | *ROTA_WORD(uint32_t, ROTA_POLLER_LEAVE)) != 0;
}

ROTA_FUNCTION void rota_lock(ROTA_GLOBAL uint32_t *is_taken) {
    while (rota_peek_near(is_taken) || rota_add_near(is_taken, 1)) {
    }
}

ROTA_FUNCTION void rota_name_task(const rota_post *post, uint64_t name) {
    *ROTA_WORD(uint64_t, ROTA_NODES + post->node * ROTA_NODE_SIZE) = name;
}

ROTA_FUNCTION uint32_t rota_slot_in(const uint64_t *cell) {
    return ROTA_CELL(uint16_t, cell, ROTA_CELL_SLOT) % ROTA_BLOCK_SLOTS;
}

ROTA_FUNCTION uint64_t rota_name_in(const uint64_t *cell) {
    return ROTA_CELL(uint64_t, cell, ROTA_CELL_SEQUENCE) << ROTA_SLOT_BITS | rota_slot_in(cell);
}

ROTA_FUNCTION void rota_read_cell(const rota_post *post, uint32_t ticket, uint64_t *cell) {
    uint64_t place = ROTA_CELLS + ticket % ROTA_BLOCK_CELLS * ROTA_CELL_SIZE;
    rota_read_pair(ROTA_WORD(uint64_t, place), cell);
    rota_read_pair(ROTA_WORD(uint64_t, place + 16), cell + 2);
}

/* Returns false if it is time to leave. Only the first word of `cell`, which has the ticket and the
 * slot, is sure to be fresh. Only one node at a time reads across the bus, so the head needs no
 * atomic update there. */
ROTA_FUNCTION bool rota_await_ticket(const rota_post *post, uint64_t *cell) {
    ROTA_GLOBAL rota_device_setup *setup = post->setup;
    rota_lock(&setup->is_polled);
    uint32_t head = setup->head;
    uint64_t most_polls = setup->most_polls;
    for (uint64_t polls = 1;; polls++) {
        rota_read_cell(post, head, cell);
        if (rota_must_leave(post))
            break;
        if ((uint32_t)cell[0] == head)
            return true;
        if (polls == most_polls)
            break;
    }
    rota_release_near(&setup->is_polled, 0);
    return false;
}

/* Names the task, makes all of `cell` fresh, and returns whether the task is withdrawn. A stale
 * sequence names no open task, or by chance the right one, and is put right at once. */
ROTA_FUNCTION bool rota_name_and_heed(const rota_post *post, uint64_t *cell) {
    uint64_t name, withdrawn;
    do {
        uint64_t heed = ROTA_HEED_WITHDRAWN + rota_slot_in(cell) * ROTA_HEED_SIZE;
        rota_name_task(post, name = rota_name_in(cell));
        rota_fence(); /* which also acquires the ticket */
        rota_read_cell(post, (uint32_t)cell[0], cell);
        withdrawn = *ROTA_WORD(uint64_t, heed);
    } while (name != rota_name_in(cell));
    return withdrawn >= ROTA_CELL(uint64_t, cell, ROTA_CELL_SEQUENCE);
}

/* No caller waits for this, so without the lock the others could lap a node that stalls here. */
ROTA_FUNCTION void rota_trace(const rota_post *post) {
    rota_team_pointer team = post->team;
    rota_lock(&post->setup->is_traced);
    uint32_t number = post->setup->traced++;
    uint64_t record = ROTA_TRACE + number % ROTA_TRACE_LENGTH * ROTA_TRACE_SIZE;
    *ROTA_WORD(uint32_t, record) = 0;
    rota_order();
    *ROTA_WORD(uint32_t, record + ROTA_TRACE_TICKET) = team->ticket;
    *ROTA_WORD(uint32_t, record + ROTA_TRACE_ENTRY) =
        (team->is_step ? ROTA_STEP_ENTRY : team->entry) | post->node << 16;
    *ROTA_WORD(uint32_t, record + ROTA_TRACE_STATUS) = team->status;
    *ROTA_WORD(uint64_t, record + ROTA_TRACE_BEGAN) = team->began;
    *ROTA_WORD(uint64_t, record + ROTA_TRACE_ENDED) = rota_now(post);
    rota_release(post->block + record, number + 1);
    *ROTA_WORD(uint32_t, ROTA_TRACED) = number + 1;
    rota_release_near(&post->setup->is_traced, 0);
}

ROTA_FUNCTION void rota_note_failure(const rota_post *post) {
    rota_team_pointer team = post->team;
    rota_write_text(ROTA_AT(char, post->block, ROTA_MESSAGES + team->slot * ROTA_TEXT_SIZE), 0,
                    team->message);
    if (team->status != ROTA_FAILED || rota_add(post->block + ROTA_FAULT_CLAIMS, 1) > 0)
        return;
    *ROTA_WORD(uint32_t, ROTA_FAULT_NODE) = post->node;
    *ROTA_WORD(uint32_t, ROTA_FAULT_TICKET) = team->ticket;
    rota_write_text(ROTA_AT(char, post->block, ROTA_FAULT_MESSAGE), 0, team->message);
    rota_release(post->block + ROTA_FAULT_STATUS, ROTA_FAILED);
}

/* An answer must already be ordered before this. */
ROTA_FUNCTION void rota_let_go(const rota_post *post) {
    rota_name_task(post, 0);
    rota_order();
    rota_add64(post->block + ROTA_COMPLETIONS, 1);
    post->team->phase = ROTA_DOING_NOTHING;
}

/* The trace comes second, since the caller does not wait for it. */
ROTA_FUNCTION void rota_answer(const rota_post *post) {
    rota_team_pointer team = post->team;
    uint64_t answer = ROTA_ANSWERS + team->slot * ROTA_ANSWER_SIZE;
    if (team->status != ROTA_OK)
        rota_note_failure(post);
    if (team->status == ROTA_OK || team->status == ROTA_CLOSED)
        team->has_no_undo = 0;
    if (team->has_no_undo)
        *ROTA_WORD(uint32_t, ROTA_IS_SPOILED) = 1;
    *ROTA_WORD(uint32_t, answer + ROTA_ANSWER_STATUS) = team->status;
    *ROTA_WORD(uint32_t, answer + ROTA_ANSWER_LENGTH) = team->length;
    *ROTA_WORD(uint32_t, answer + ROTA_ANSWER_CPU) = 0;
    rota_release64(post->block + answer, team->sequence);
    if (team->status != ROTA_CLOSED)
        rota_trace(post);
    else
        rota_order();
    rota_let_go(post);
}

ROTA_FUNCTION bool rota_is_forestalled(const rota_post *post) {
    uint32_t request = *ROTA_WORD(uint32_t, ROTA_REQUESTS);
    return (request != rota_acquire(post->block + ROTA_SEEN_REQUEST) &&
            (request & ROTA_WISH_MASK) == ROTA_ASK_STOP) ||
           *ROTA_WORD(uint32_t, ROTA_WANTED_STATE) != ROTA_RUNNING;
}

ROTA_FUNCTION bool rota_is_sound(const rota_post *post, uint64_t argument, bool has_session) {
    rota_team_pointer team = post->team;
    ROTA_GLOBAL const rota_device_setup *setup = post->setup;
    if (team->entry >= setup->entry_count)
        return false;
    ROTA_GLOBAL const rota_device_entry *entry = rota_entry_of(post);
    if (team->is_step)
        return team->length > 0 && team->length <= entry->most_rows;
    uint64_t size = entry->window_size + (has_session ? setup->state_size : 0);
    return entry->script && team->length == entry->input_length &&
           argument <= setup->windows_size && size <= setup->windows_size - argument;
}

ROTA_FUNCTION void rota_start_call(const rota_post *post, uint64_t argument, bool has_session) {
    rota_team_pointer team = post->team;
    ROTA_GLOBAL const rota_device_entry *entry = rota_entry_of(post);
    rota_bytes window = post->windows + argument;
    team->length = (uint32_t)entry->output_length;
    team->undo = has_session ? 0 : entry->undo;
    team->bases[ROTA_IN_INPUTS] = (uint64_t)window;
    team->bases[ROTA_IN_OUTPUTS] = (uint64_t)(window + entry->outputs_offset);
    team->bases[ROTA_IN_MEMBERS] = (uint64_t)(post->memory + entry->spare_members);
    if (has_session)
        team->bases[ROTA_IN_STATE] = (uint64_t)(window + entry->window_size);
    rota_run(post, ROTA_DOING_CALL, has_session ? entry->body : entry->script);
}

/* Claims the ticket in `cell`, and either sets its first script or is done with it. */
ROTA_FUNCTION void rota_take_task(const rota_post *post, uint64_t *cell) {
    rota_team_pointer team = post->team;
    ROTA_GLOBAL rota_device_setup *setup = post->setup;
    uint32_t ticket = (uint32_t)cell[0];
    bool is_withdrawn = rota_name_and_heed(post, cell);
    setup->head = ticket + 1;
    *ROTA_WORD(uint32_t, ROTA_HEAD) = ticket + 1;
    rota_release_near(&setup->is_polled, 0);
    team->ticket = ticket;
    team->slot = rota_slot_in(cell);
    team->entry = ROTA_CELL(uint16_t, cell, ROTA_CELL_ENTRY);
    team->length = ROTA_CELL(uint32_t, cell, ROTA_CELL_LENGTH);
    team->sequence = ROTA_CELL(uint64_t, cell, ROTA_CELL_SEQUENCE);
    uint32_t flags = ROTA_CELL(uint16_t, cell, ROTA_CELL_FLAGS);
    uint64_t argument = ROTA_CELL(uint64_t, cell, ROTA_CELL_ARGUMENT);
    if (is_withdrawn) {
        rota_let_go(post);
        return;
    }
    team->began = rota_now(post);
    team->has_acted = 0;
    team->has_no_undo = flags & ROTA_CELL_HAS_NO_UNDO;
    team->is_step = flags & ROTA_CELL_IS_STEP;
    team->bases[ROTA_IN_STATE] = (uint64_t)(post->memory + setup->state);
    bool has_session = (flags & ROTA_CELL_HAS_SESSION) != 0;
    if (flags & ROTA_CELL_IS_RUN && rota_is_forestalled(post)) {
        rota_set_message(team, ROTA_CLOSED, "");
    } else if (!rota_is_sound(post, argument, has_session)) {
        rota_set_message(team, ROTA_CRASHED, "the task was overwritten in the ring");
    } else if (!team->is_step) {
        rota_start_call(post, argument, has_session);
        return;
    } else if (rota_start_step(post)) {
        return;
    } else {
        team->status = ROTA_OK;
    }
    rota_answer(post);
}

/* Call it when a script has ended. */
ROTA_FUNCTION void rota_go_on(const rota_post *post) {
    rota_team_pointer team = post->team;
    if (team->phase == ROTA_DOING_CALL && team->status != ROTA_OK && team->undo) {
        team->phase = ROTA_DOING_UNDO;
        team->next = team->undo;
        return;
    }
    if (team->phase > ROTA_DOING_UNDO) {
        if (rota_go_on_with_step(post))
            return;
        team->status = ROTA_OK;
    }
    rota_answer(post);
}

/* Returns once there is an action for the team, which may be to leave. */
ROTA_FUNCTION void rota_choose_action(const rota_post *post) {
    for (;;) {
        if (post->team->phase == ROTA_DOING_NOTHING) {
            uint64_t cell[ROTA_CELL_SIZE / 8];
            if (post->team->has_no_undo || !rota_await_ticket(post, cell)) {
                post->team->action = 0;
                return;
            }
            rota_take_task(post, cell);
        } else if (rota_follow(post)) {
            return;
        } else {
            rota_go_on(post);
        }
    }
}
