/* What `rota fleet` and the dashboard show. docs/openapi.json has the fields. */
#include "fleet/inside.h"
#include "fleet/records.h"
#include "formats/contents.h"

#include <stdio.h>
#include <string.h>

static json_t *number_or_null(machine number) {
    return number == NO_MACHINE ? json_null() : json_integer(number);
}

/* As a user could type it again. */
static json_t *describe_spec(const spec *self) {
    char text[3 * MAX_MACHINES + 1] = "";
    for (size_t i = 0, used = 0; i < self->count; i++)
        used += (size_t)snprintf(text + used, sizeof text - used, "%s%u", i ? "," : "",
                                 self->machines[i]);
    return json_string(self->kind == MEASURED ? "auto" : text);
}

static json_t *describe_left_out(const placement *self) {
    fleet_view view = view_of(self);
    json_t *list = json_array();
    const spec *named = &self->plan.wish.spec;
    machine_set expected = view.present | machines_in(named->machines, named->count);
    EACH_MACHINE (each, self->plan.layout.members ? expected & ~self->plan.layout.members : 0)
        json_array_append_new(list, json_pack("{si so}", "machine", each, "reason",
                                              json_text(why_left_out(&view, each))));
    return list;
}

static const char *reason_for(const placement *self, const member_status *status) {
    fleet_view view = view_of(self);
    bool is_cut_off = !strcmp(status->role, "alone") || (!status->is_serving && !*status->trouble);
    if (self->plan_is_damaged)
        return "its plan in etcd is damaged: place it again";
    if (is_stalled(&view))
        return "the machines that last ran it are away: bring one back, or place it again to go on "
               "from another's state";
    if (self->hosted && is_cut_off)
        return self->fleet->is_current ? "this machine is cut off from those that run it"
                                       : "this machine is cut off from etcd and from its peers";
    return *self->published.refusal ? self->published.refusal : status->trouble;
}

static json_t *describe_frame(const hosted *own) {
    if (!own || own->latest.count == 0)
        return json_null();
    const rota_frame_info *info = &own->latest.info;
    return json_pack("{sI sI sf}", "number", (json_int_t)info->number, "epoch",
                     (json_int_t)info->epoch, "wait_seconds", (double)info->wait_ns / 1e9);
}

/* Null if no machine has it. */
static const offer *known_program(const placement *self) {
    if (!is_local(&self->plan))
        return planned_program(&self->plan);
    if (self->hosted)
        return &member_report(self->hosted->member)->program;
    EACH_MACHINE (each, self->fleet->present)
        if (self->reports[each] && *self->reports[each]->program.hash)
            return &self->reports[each]->program;
    return NULL;
}

json_t *describe_placement(const placement *self) {
    const plan *now = &self->plan;
    const offer *program = known_program(self) ? known_program(self) : &(offer){0};
    member_status status = self->hosted ? describe_member(self->hosted->member)
                                        : (member_status){"absent", .trouble = ""};
    bool has_layout = now->layout.members != 0;
    return json_pack(
        "{so ss si ss so sb sI so so so so ss sb so sI so}", "name", json_text(self->name), "place",
        rota_place_name(program->place), "parts", program->part_count, "mode",
        rota_place_name(now->wish.mode), "spec", describe_spec(&now->wish.spec), "changing",
        now->phase != RUNNING || self->wish.id > now->answered, "epoch", (json_int_t)now->epoch,
        "owner", number_or_null(has_layout ? now->layout.renderers[0] : NO_MACHINE), "renderers",
        write_machines(now->layout.renderers, has_layout ? program->part_count : 0), "members",
        write_machine_set(now->layout.members), "left_out", describe_left_out(self), "role",
        status.role, "provisional", status.is_provisional, "reason",
        json_text(reason_for(self, &status)), "shown", (json_int_t)status.frames, "frame",
        describe_frame(self->hosted));
}

static json_t *describe_machine(fleet *self, machine number) {
    const known_machine *known = &self->machines[number];
    bool is_reachable = number == self->self || is_among(number, self->hears);
    return json_pack(
        "{si ss sb sb so so so}", "number", number, "name", self->names.of[number], "member",
        known->joined != 0, "reachable", is_reachable, "reason",
        json_text(is_reachable || !known->joined ? "" : mesh_trouble_with(self->mesh, number)),
        "address", json_text(known->address), "url", json_text(known->url));
}

json_t *describe_fleet(fleet *self) {
    json_t *machines = json_array();
    for (machine each = 0; each < MAX_MACHINES; each++)
        if (*self->names.of[each])
            json_array_append_new(machines, describe_machine(self, each));
    json_t *placements = json_array();
    const placement *each;
    TAILQ_FOREACH(each, &self->placements, link) {
        if (known_program(each))
            json_array_append_new(placements, describe_placement(each));
    }
    mesh_traffic traffic = mesh_count_traffic(self->mesh);
    return json_pack("{ss ss so so s{sb so} so so sI sI}", "fleet", self->options->fleet, "name",
                     self->options->name, "machine", number_or_null(self->self), "leader",
                     number_or_null(self->is_current ? self->leader : NO_MACHINE), "etcd",
                     "connected", self->is_current, "reason", json_text(self->trouble.message),
                     "machines", machines, "placements", placements, "sent_bytes",
                     (json_int_t)traffic.sent_bytes, "received_bytes",
                     (json_int_t)traffic.received_bytes);
}
