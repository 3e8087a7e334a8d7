/* The fleet's start, its loop and its end. */
#include "fleet/fleet_state.h"

#include "base/clock.h"
#include "base/thread.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COMPLAINT_NS MILLISECONDS(5000)

void complain(fleet *self, const char *program, const char *text) {
    if (self->now < self->complain_at)
        return;
    self->complain_at = self->now + COMPLAINT_NS;
    self->host.log("fleet-trouble", program, text);
}

static void hear_trouble(void *context, const char *text) {
    ((const fleet *)context)->host.log("peer-trouble", NULL, text);
}

static void hear_for_replica(fleet *self, const placement *about, machine from, blob *const *pieces,
                             size_t count) {
    rota_error error;
    if (about && about->hosted) {
        if (replica_receive(about->hosted->replica, from, pieces + 1, count - 1, self->now,
                            &error)) {
            rota_error_prefix(&error, "machine %u", from);
            complain(self, about->name, error.message);
        }
        return;
    }
    blob *reply[] = {pieces[0], answer_for_absent_replica(pieces + 1, count - 1)};
    if (reply[1])
        mesh_send(self->mesh, from, CONTROL_LANE, reply, ROTA_COUNT(reply));
    release_blob(reply[1]);
}

static void hear_message(void *context, machine from, blob *const *pieces, size_t count) {
    fleet *self = context;
    char heading[MAX_PROGRAM_NAME + 2] = "";
    self->now = rota_now();
    if (count > 0 && pieces[0]->size > 0 && pieces[0]->size < sizeof heading)
        memcpy(heading, pieces[0]->data, pieces[0]->size);
    placement *about = find_placement(self, heading + 1);
    if (*heading == FOR_THE_REPLICA)
        hear_for_replica(self, about, from, pieces, count);
    else if (*heading == WANTS_FILE && about)
        hear_file_wanted(about, from, pieces + 1, count - 1);
    else if (*heading == GIVES_FILE && about)
        hear_file_given(about, from, pieces + 1, count - 1);
    else if (*heading != WANTS_FILE && *heading != GIVES_FILE)
        complain(self, NULL, "a peer's message has a damaged heading");
}

/* Returns when there will be more to do. */
static rota_deadline tend_all(fleet *self) {
    bool is_tick = self->now >= self->tick_at;
    if (is_tick)
        self->tick_at = self->now + TICK_NS;
    rota_deadline due = self->tick_at;
    for (placement *each = TAILQ_FIRST(&self->placements), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        tend_placement(each, is_tick);
        if (each->hosted)
            due = rota_earlier(due, replica_due(each->hosted->replica));
        else if (is_tick && is_idle_placement(each))
            free_placement(each);
    }
    if (is_tick || self->has_news || self->has_news_to_publish)
        publish_descriptions(self);
    tend_orders(self);
    self->has_news = false;
    return due;
}

static void *run(void *argument) {
    fleet *self = argument;
    while (!self->is_ending) {
        self->now = rota_now();
        take_in_news(self);
        mesh_wait(self->mesh, self->box.bell, tend_all(self));
        inbox_run(&self->box);
    }
    return NULL;
}

static rota_status start(fleet *self, rota_error *error) {
    const fleet_options *options = self->options;
    ROTA_TRY(inbox_open(&self->box, error));
    ROTA_TRY(mesh_open(&(mesh_options){options->name, options->keys, options->host, options->port,
                                       self, hear_message, hear_trouble},
                       &self->mesh, error));
    snprintf(self->address, sizeof self->address,
             strchr(options->advertised_host, ':') ? "[%.255s]:%u" : "%.255s:%u",
             options->advertised_host, mesh_port(self->mesh));
    ROTA_TRY(registry_open(&(registry_options){options->etcd, options->fleet, options->name,
                                               self->host.instance, self->address, self->host.url,
                                               options->lease_seconds, self->box.bell},
                           &self->registry, error));
    publish_descriptions(self);
    ROTA_TRY(rota_thread_start(&self->thread, "rota-fleet", run, self, error));
    self->has_thread = true;
    return ROTA_OK;
}

rota_status fleet_open(const fleet_options *options, const fleet_host *host, fleet **opened,
                       rota_error *error) {
    fleet *self = *opened = calloc(1, sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    self->options = options;
    self->host = *host;
    self->self = self->leader = NO_MACHINE;
    pthread_mutex_init(&self->lock, NULL);
    TAILQ_INIT(&self->placements);
    TAILQ_INIT(&self->orders);
    rota_status status = start(self, error);
    if (status != ROTA_OK) {
        fleet_close(self);
        *opened = NULL;
    }
    return status;
}

static void begin_leaving(inbox_item *opened) {
    fleet *self = ROTA_CONTAINER(opened, fleet, leaving);
    self->is_leaving = self->has_news = true;
    tend_orders(self);
}

void fleet_begin_leaving(fleet *self) {
    if (!atomic_exchange(&self->has_begun_leaving, true))
        inbox_post(&self->box, &self->leaving, begin_leaving);
}

static void end_loop(void *argument) {
    fleet *self = argument;
    begin_leaving(&self->leaving);
    self->is_ending = true;
}

void fleet_close(fleet *self) {
    if (!self)
        return;
    if (self->has_thread) {
        inbox_call(&self->box, end_loop, self);
        pthread_join(self->thread, NULL);
    }
    mesh_close(self->mesh);
    registry_close(self->registry);
    tend_orders(self);
    inbox_run(self->host.box);
    inbox_run(&self->box);
    for (placement *each = TAILQ_FIRST(&self->placements), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        free_placement(each);
    }
    inbox_close(&self->box);
    json_decref(self->description);
    json_decref(self->descriptions);
    free(self);
}

typedef struct inquiry {
    fleet *fleet;
    const char *name, *text;
    bool is_so;
    digest *file;
} inquiry;

static bool is_in_place(const placement *each) {
    const report *seen = each->reports[each->fleet->self];
    if (!each->is_published)
        return !each->hosted;
    return seen && seen->is_ready == each->published.is_ready &&
           strcmp(seen->program.hash, each->published.program.hash) == 0;
}

static void look_at_joining(void *argument) {
    inquiry *asked = argument;
    placement *each;
    asked->is_so = asked->fleet->is_current;
    TAILQ_FOREACH(each, &asked->fleet->placements, link) {
        tend_placement(each, false);
        asked->is_so = asked->is_so && is_in_place(each);
    }
    publish_descriptions(asked->fleet);
    /* One that lacks etcd must not hold up its own control. */
    asked->is_so |= !asked->fleet->is_current && asked->fleet->has_been_awaited;
}

void fleet_await_joined(fleet *self, rota_deadline until) {
    for (inquiry asked = {self};; usleep(1000)) {
        inbox_call(&self->box, look_at_joining, &asked);
        if (asked.is_so || rota_has_passed(until))
            break;
    }
    self->has_been_awaited = true;
}

static void note_absence(void *argument) {
    const inquiry *given = argument;
    placement *about = given->text ? make_placement(given->fleet, given->name)
                                   : find_placement(given->fleet, given->name);
    if (!about)
        return;
    about->is_explained = given->text != NULL;
    snprintf(about->absence, sizeof about->absence, "%s", given->text ? given->text : "");
}

void fleet_explain_absence(fleet *self, const char *name, const char *reason) {
    inbox_call(&self->box, note_absence, &(inquiry){self, name, reason});
}

static void look_at_plan(void *argument) {
    inquiry *asked = argument;
    const placement *about = find_placement(asked->fleet, asked->name);
    asked->is_so = about && !is_local(known_plan(about));
    if (asked->is_so && asked->file)
        memcpy(asked->file->text, planned_program(known_plan(about))->hash, HASH_ROOM);
}

bool fleet_is_placed(fleet *self, const char *name, digest *file) {
    inquiry asked = {self, name, .file = file};
    inbox_call(&self->box, look_at_plan, &asked);
    return asked.is_so;
}

static void look_at_wish(void *argument) {
    inquiry *asked = argument;
    const placement *about = find_placement(asked->fleet, asked->name);
    asked->is_so = about && !is_local(known_plan(about)) && has_open_upgrade(about);
}

bool fleet_is_upgrading(fleet *self, const char *name) {
    inquiry asked = {self, name};
    inbox_call(&self->box, look_at_wish, &asked);
    return asked.is_so;
}
