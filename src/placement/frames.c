/* Rendering parts, and matching them into frames. A frame is known by its epoch and step, so parts
 * of two never mix. None is dropped for being slow: only when a part has provably been lost. */
#include "placement/replica_state.h"

#define EACH_OPEN(each, present)                                                                   \
    for (size_t index = 0; index < ROTA_COUNT((present)->open); index++)                           \
        if (((each) = &(present)->open[index])->frame.step)

void clear_frame(frame *self) {
    for (size_t i = 0; i < ROTA_MAX_PARTS; i++)
        release_blob(self->parts[i]);
    *self = (frame){0};
}

void copy_frame(frame *to, const frame *from) {
    clear_frame(to);
    *to = *from;
    for (size_t i = 0; i < to->count; i++)
        retain_blob(to->parts[i]);
}

static void close_frame(open_frame *self) {
    clear_frame(&self->frame);
    release_blob(self->state);
    *self = (open_frame){0};
}

void clear_frames(replica *self) {
    open_frame *each;
    EACH_OPEN (each, &self->role)
        close_frame(each);
    for (size_t i = 0; i < RECENT_FRAMES; i++)
        clear_frame(&self->role.recent[i]);
}

void show_frame(replica *self, frame *shown) {
    role *present = &self->role;
    rota_frame_info *info = &shown->info;
    bool is_shared = self->role.kind == IN_EPOCH;
    info->epoch = present->epoch;
    info->mode = present->layout.mode;
    info->is_alone = self->role.kind == RUNS_ALONE;
    info->owner = is_shared ? present->owner : self->self;
    info->part_count = (uint8_t)renderer_count(&self->report.program);
    for (size_t part = 0; part < info->part_count; part++)
        info->renderers[part] = is_shared ? present->layout.renderers[part] : self->self;
    clear_frame(&present->recent[RECENT_FRAMES - 1]);
    memmove(present->recent + 1, present->recent, (RECENT_FRAMES - 1) * sizeof *present->recent);
    present->recent[0] = *shown;
    *shown = (frame){0};
    self->frames++;
    self->host.show(self->host.context, present->recent);
}

static open_frame *find_open(replica *self, uint64_t step) {
    for (size_t i = 0; i < ROTA_COUNT(self->role.open); i++)
        if (self->role.open[i].frame.step == step)
            return &self->role.open[i];
    return NULL;
}

/* Parts may come before the owner's update does. */
static open_frame *open_for(replica *self, uint64_t step) {
    open_frame *found = step > self->role.recent->step ? find_open(self, step) : NULL;
    if (!found && step > self->role.announced && (found = find_open(self, 0)))
        *found = (open_frame){{step, false, self->sizes.part_count}, .sent_at = self->now};
    return found;
}

void begin_frame(replica *self, uint64_t step, uint64_t number, blob *state, bool is_run) {
    open_frame *begun = open_for(self, step);
    self->role.announced = step;
    if (!begun)
        return;
    begun->frame.info.number = number;
    begun->is_run = is_run;
    begun->began_at = self->job_began_at;
    replace_blob(&begun->state, state);
}

static uint32_t in_microseconds(uint64_t nanoseconds) {
    return (uint32_t)rota_min(nanoseconds / 1000 + 1, UINT32_MAX);
}

static void add_part(replica *self, open_frame *into, unsigned part, blob *pixels,
                     uint64_t render_ns) {
    machine from = self->role.layout.renderers[part];
    peer *renderer = &self->role.peers[from];
    uint64_t free_at =
        rota_max(renderer->last_part_at, from == self->self ? into->began_at : into->sent_at);
    into->costs[part] = in_microseconds(render_ns);
    into->spans[part] = in_microseconds(self->now - free_at);
    renderer->last_part_at = self->now;
    if (!into->present)
        into->first_part_at = self->now;
    into->present |= (uint32_t)1 << part;
    replace_blob(&into->frame.parts[part], pixels);
}

void hear_part(replica *self, machine from, const message *said) {
    role *present = &self->role;
    const message_head *head = &said->head;
    if (!is_among(from, present->co_renderers))
        return;
    if (head->kind == SAYS_PART && present->layout.renderers[head->part] == from) {
        open_frame *into = open_for(self, head->step);
        if (into)
            add_part(self, into, head->part, said->pieces[0], head->nanoseconds);
    }
    present->peers[from].rendered = rota_max(present->peers[from].rendered, head->progress);
}

static uint64_t through_all_with(const replica *self, uint32_t parts) {
    const role *present = &self->role;
    uint64_t through = present->is_owner ? self->step : present->announced;
    const open_frame *each;
    EACH_OPEN (each, present)
        if (parts & ~each->present)
            through = rota_min(through, each->frame.step - 1);
    return through;
}

uint64_t rendered_through(const replica *self) {
    return self->role.has_begun || !self->role.is_owner
               ? through_all_with(self, self->role.own_parts)
               : 0;
}

uint64_t finished_through(const replica *self) {
    return self->role.own_parts ? through_all_with(self, all_parts(self)) : self->role.recent->step;
}

static machine_set awaited_for(const replica *self, const open_frame *open) {
    machine_set awaited = 0;
    for (unsigned part = 0; part < self->sizes.part_count; part++)
        awaited |= open->present >> part & 1 ? 0 : only(self->role.layout.renderers[part]);
    return awaited & self->role.co_renderers;
}

static bool has_lost_a_piece(const replica *self, const open_frame *open) {
    const role *present = &self->role;
    machine_set awaited = awaited_for(self, open);
    EACH_MACHINE (each, awaited)
        if (present->peers[each].rendered >= open->frame.step)
            return true;
    return !open->state && present->announced >= open->frame.step;
}

static void complete(replica *self, open_frame *whole) {
    role *present = &self->role;
    spec better;
    /* The first frame of an epoch pays for the hand-over. */
    if (present->is_measured && present->is_owner && present->recent->step) {
        memcpy(present->costs, whole->costs, sizeof present->costs);
        if (note_costs(self->balancer, whole->costs, whole->spans, self->now, &better) &&
            !self->report.proposal.count)
            self->report.proposal = better;
    }
    if (whole->is_run)
        note_run_end(self, &(rota_error){0});
    whole->frame.info.wait_ns = self->now - whole->first_part_at;
    show_frame(self, &whole->frame);
    close_frame(whole);
}

static open_frame *oldest_open(replica *self, uint32_t lacking) {
    open_frame *oldest = NULL;
    open_frame *each;
    EACH_OPEN (each, &self->role)
        if ((!lacking || lacking & ~each->present) &&
            (!oldest || each->frame.step < oldest->frame.step))
            oldest = each;
    return oldest;
}

void tend_frames(replica *self) {
    role *present = &self->role;
    open_frame *oldest;
    while ((oldest = oldest_open(self, 0))) {
        if (oldest->present == all_parts(self))
            complete(self, oldest);
        else if (has_lost_a_piece(self, oldest))
            close_frame(oldest);
        else
            break;
    }
    if (!oldest || self->now - rota_max(oldest->sent_at, present->nudged_at) < NUDGE_NS)
        return;
    present->nudged_at = self->now;
    machine_set awaited = awaited_for(self, oldest) | (oldest->state ? 0 : only(present->owner));
    EACH_MACHINE (each, awaited & self->hears)
        send_message(self, each, CONTROL_LANE, (message_head){SAYS_NUDGE}, NULL, 0);
}

bool prepare_render(replica *self) {
    const open_frame *next = self->role.own_parts ? oldest_open(self, self->role.own_parts) : NULL;
    if (!next || !next->state)
        return false;
    uint32_t lacking = self->role.own_parts & ~next->present;
    self->job = (engine_job){RENDERS, retain_blob(next->state), lacking & -lacking};
    self->job_step = next->frame.step;
    return true;
}

void finish_render(replica *self) {
    const engine_job *job = &self->job;
    open_frame *into = find_open(self, self->job_step);
    if (!into)
        return;
    unsigned part = (unsigned)__builtin_ctz(job->parts);
    bool is_made = job->outcome.status == ROTA_OK;
    if (!is_made && into->is_run)
        note_run_end(self, &job->outcome);
    else if (!self->role.is_owner)
        self->last_failure = job->outcome;
    if (is_made)
        add_part(self, into, part, job->rendered[part], job->nanoseconds);
    else
        close_frame(into);
    message_head head = {SAYS_PART, .part = (uint8_t)part, .step = self->job_step,
                         .progress = rendered_through(self), .nanoseconds = job->nanoseconds};
    EACH_MACHINE (each, self->role.co_renderers)
        if (is_made)
            send_message(self, each, BULK_LANE, head, &job->rendered[part], 1);
        else
            send_mark(self, each);
}
