#include "native.h"

_Thread_local unsigned outer_claims;

static bool conflicts(const claim *a, const claim *b) {
    return a->writes || b->writes;
}

static bool may_run(const claim *self) {
    bool is_earlier = true;
    for (const claim *other = self->turns->first; other; other = other->next)
        if (other == self)
            is_earlier = false;
        else if ((is_earlier || !other->bell) && conflicts(self, other))
            return false;
    return true;
}

bool has_writer(const turns *self) {
    for (const claim *each = self->first; each && self->forks == fork_count; each = each->next)
        if (each->writes)
            return true;
    return false;
}

static bool check(const claim *self) {
    const turns *line = self->turns;
    /* The claims lie on the stacks of threads that a forked child does not have. */
    if (line->first && line->forks != fork_count)
        return refuse(ROTA_BUSY, "the process was forked during a call, so the state is lost: "
                                 "load the program again");
    for (const claim *other = line->first; other; other = other->next)
        if (!other->bell && conflicts(self, other) && pthread_equal(other->thread, pthread_self()))
            return refuse(ROTA_BUSY, "the program is in the middle of this thread's own call");
    return true;
}

/* A callback's or a signal handler's claim goes before those that wait, since they may be waiting
 * for its caller. */
static void join(claim *self, sem_t *bell) {
    claim **place = &self->turns->first;
    while (*place && !outer_claims)
        place = &(*place)->next;
    self->next = *place;
    self->thread = pthread_self();
    self->bell = bell;
    self->turns->forks = fork_count;
    *place = self;
}

static void leave(claim *self) {
    claim **link = &self->turns->first;
    if (self->turns->forks != fork_count && (*link != self || self->next))
        return;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    for (claim *each = self->turns->first; each; each = each->next)
        if (each->bell && may_run(each))
            sem_post(each->bell);
}

void end_turns(claim *claims, size_t count) {
    for (size_t i = 0; i < count; i++)
        leave(&claims[i]);
}

static bool may_all_run(const claim *claims, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!may_run(&claims[i]))
            return false;
    return true;
}

static bool run_signal_handlers(void) {
    outer_claims++;
    bool has_raised = PyErr_CheckSignals() != 0;
    outer_claims--;
    return !has_raised;
}

static bool await_turns(const claim *claims, size_t count, sem_t *bell, rota_deadline deadline) {
    while (!may_all_run(claims, count)) {
        if (rota_has_passed(deadline))
            return refuse(ROTA_EXPIRED, "the deadline passed while another call had its turn");
        struct timespec moment = rota_timespec(rota_earlier(rota_after(SLICE_NS), deadline));
        PyThreadState *thread = PyEval_SaveThread();
        sem_clockwait(bell, CLOCK_MONOTONIC, &moment);
        PyEval_RestoreThread(thread);
        if (!run_signal_handlers())
            return false;
    }
    return true;
}

/* The claims join all their lines at one moment, so two callers never wait for each other. */
bool take_turns(claim *claims, size_t count, rota_deadline deadline) {
    if (count == 1 && !claims->turns->first) {
        join(claims, NULL);
        return true;
    }
    for (size_t i = 0; i < count; i++)
        if (!check(&claims[i]))
            return false;
    sem_t bell;
    sem_init(&bell, 0, 0);
    for (size_t i = 0; i < count; i++)
        join(&claims[i], &bell);
    bool has_turns = await_turns(claims, count, &bell, deadline);
    for (size_t i = 0; i < count; i++)
        claims[i].bell = NULL;
    if (!has_turns)
        end_turns(claims, count);
    sem_destroy(&bell);
    return has_turns;
}
