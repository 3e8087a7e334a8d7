/* The persistent kernel. Its blocks all run at once, which the worker sees to. */

ROTA_FUNCTION void rota_meet(const rota_post *post) {
    rota_team_pointer team = post->team;
    ROTA_BARRIER();
    if (ROTA_LANE == 0 && post->setup->team_blocks > 1) {
        uint32_t generation = rota_peek_near(&team->generation);
        if (rota_add_near(&team->arrived, 1) + 1 == post->setup->team_blocks) {
            team->arrived = 0;
            rota_release_near(&team->generation, generation + 1);
        }
        while (rota_peek_near(&team->generation) == generation ||
               rota_acquire_near(&team->generation) == generation) {
        }
    }
    ROTA_BARRIER();
}

ROTA_FUNCTION void rota_copy(const rota_post *post, ROTA_GLOBAL const uint64_t *op) {
    rota_team_pointer team = post->team;
    rota_bytes to = rota_resolve(team, op[3]);
    rota_bytes from = rota_resolve(team, op[5]);
    uint64_t list = op[1];
    uint64_t bits = (uint64_t)to | (uint64_t)from | op[2] | op[4] | op[6];
    uint64_t unit = bits % 8 == 0 ? 8 : bits % 4 == 0 ? 4 : 1;
    uint64_t width = op[2] / unit;
    uint64_t count = list == ROTA_LIST_NONE ? 1 : team->list_lengths[list];
    uint64_t lanes = post->setup->team_blocks * ROTA_LANES;
    uint64_t first = post->rank * ROTA_LANES + ROTA_LANE;
    /* The lanes go on from row to row, so that short rows keep them all busy. */
    for (uint64_t item = first / width, at = first % width; item < count;) {
        rota_bytes target = to;
        rota_bytes source = from;
        if (list != ROTA_LIST_NONE) {
            target += rota_rows_of(post)[item].pairs[list][0] * op[4];
            source += rota_rows_of(post)[item].pairs[list][1] * op[6];
        }
        for (; unit == 8 && at < width; at += lanes)
            ROTA_AT(uint64_t, target, 0)[at] = ROTA_AT(uint64_t, source, 0)[at];
        for (; unit == 4 && at < width; at += lanes)
            ROTA_AT(uint32_t, target, 0)[at] = ROTA_AT(uint32_t, source, 0)[at];
        for (; at < width; at += lanes)
            target[at] = source[at];
        item += at / width;
        at %= width;
    }
}

ROTA_FUNCTION void rota_come_online(const rota_post *post) {
    rota_team_pointer team = post->team;
    team->has_no_undo = 0;
    team->bases[ROTA_IN_MEMORY] = (uint64_t)post->memory;
    team->bases[ROTA_IN_BLOCK] = (uint64_t)post->block;
    team->bases[ROTA_IN_ANNEX] = (uint64_t)post->annex;
    team->bases[ROTA_IN_SCRATCH] = (uint64_t)ROTA_AT(uint8_t, team, post->setup->scratch);
#ifdef ROTA_HAS_CLOCK
    /* Nodes start at different times, and their traces must agree. */
    ROTA_GLOBAL rota_device_setup *setup = post->setup;
    rota_lock(&setup->is_traced);
    if (setup->clock_offset == 0)
        setup->clock_offset = setup->launched_at - rota_clock();
    team->clock_offset = setup->clock_offset;
    rota_release_near(&setup->is_traced, 0);
#endif
    rota_add(post->block + ROTA_ONLINE, 1);
}

ROTA_MAIN void rota_serve(rota_bytes block, rota_bytes windows, rota_bytes annex,
                          rota_bytes memory) {
    ROTA_SHARED uint64_t scratch[ROTA_SCRATCH_BYTES / 8];
    rota_post post;
    post.block = block;
    post.windows = windows;
    post.annex = annex;
    post.memory = memory;
    post.setup = ROTA_AT(rota_device_setup, memory, 0);
    uint32_t blocks = (uint32_t)post.setup->team_blocks;
    post.node = ROTA_BLOCK / blocks;
    post.rank = ROTA_BLOCK % blocks;
    post.team = ROTA_AT(rota_team, memory, post.setup->teams + post.node * post.setup->team_bytes);
    bool is_first = post.rank == 0 && ROTA_LANE == 0;
    if (is_first)
        rota_come_online(&post);
    for (;;) {
        if (is_first)
            rota_choose_action(&post);
        rota_meet(&post);
        if (post.team->action == 0)
            break;
        ROTA_GLOBAL const uint64_t *op = rota_script_at(&post, post.team->action);
        uint64_t groups = op[0] == ROTA_OP_KERNEL ? op[3] * op[4] * op[5] : 0;
        if (op[0] == ROTA_OP_COPY)
            rota_copy(&post, op);
        for (uint64_t group = post.rank; group < groups; group += blocks) {
            rota_work work;
            work.team = post.team;
            work.args = op + 7;
            work.scratch = scratch;
            uint64_t rest = group;
            for (int axis = 0; axis < 3; axis++) {
                uint64_t size = work.grid[axis] = op[3 + axis];
                work.group[axis] = rest < size ? rest : rest % size;
                rest = rest < size ? 0 : rest / size;
            }
            rota_dispatch(op[1], &work);
            ROTA_BARRIER();
        }
        rota_meet(&post);
    }
    if (is_first)
        rota_add(block + ROTA_HALTED_NODES, 1);
}
