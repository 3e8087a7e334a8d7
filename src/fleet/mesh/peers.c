/* Which peers have links, by what the caller and the allow-list say. */
#include "base/clock.h"
#include "fleet/mesh/state.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define STALL_MS 100
#define RELOAD_MS 1000

void mesh_complain(mesh *self, topic about, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(self->complaints[about].text, MESH_TEXT_ROOM, format, args);
    va_end(args);
}

void mesh_tend_peer(mesh *self, machine number, uint64_t now, bool was_stalled) {
    mesh_link *link = &self->peers[number].link;
    self->tend_at = rota_earlier(self->tend_at, tend_link(link, now, was_stalled));
    self->heard = link_trouble(link) ? self->heard & ~only(number) : self->heard | only(number);
}

void mesh_unlink_peer(mesh *self, machine number) {
    stop_link(&self->peers[number].link);
    self->linked &= ~only(number);
    self->heard &= ~only(number);
}

/* Makes the link agree with the allow-list. */
static void link_peer(mesh *self, machine number) {
    peer *each = &self->peers[number];
    const allowed_machine *entry = find_allowed_name(&self->allowed, each->name);
    if (!self->is_displaced && entry && strcmp(entry->key.text, each->link.out.key.text) == 0)
        return;
    mesh_unlink_peer(self, number);
    host_and_port place;
    if (self->is_displaced) {
        each->obstacle = "it is not being dialled, since another server has this machine's name";
    } else if (!entry) {
        each->obstacle = "this machine's allow-list lacks it: add it with `rota keys`";
    } else if (strcmp(each->name, self->options.name) == 0) {
        each->obstacle = "it has this machine's own name";
    } else if (!parse_host_and_port(each->address, &place)) {
        each->obstacle = "its address is neither HOST:PORT nor [HOST]:PORT";
    } else {
        start_dialer(&each->link.out, &self->home, number, &entry->key, &place);
        self->linked |= only(number);
        mesh_tend_peer(self, number, rota_now(), false);
    }
}

rota_status mesh_load_list(mesh *self, rota_error *error) {
    self->reload_at = rota_after(RELOAD_MS * MESH_MS);
    return read_allow_list(self->options.keys, self->options.name, &self->home.keys.public,
                           &self->allowed, error);
}

static void reload_list(mesh *self) {
    rota_error error = {0};
    if (mesh_load_list(self, &error) == ROTA_OK) {
        EACH_MACHINE (number, self->named) {
            link_peer(self, number);
        }
    } else if (strcmp(error.message, self->list_error.message) != 0) {
        mesh_complain(self, ABOUT_LIST, "the former allow-list stays in force: %s", error.message);
    }
    self->list_error = error;
}

void mesh_tend_all(mesh *self, uint64_t now) {
    bool was_stalled = now > self->tend_at + STALL_MS * MESH_MS;
    self->tend_at = now + MESH_BEAT_MS * MESH_MS;
    EACH_MACHINE (number, self->linked) {
        mesh_tend_peer(self, number, now, was_stalled);
    }
    if (now >= self->reload_at)
        reload_list(self);
}

void mesh_set_peer(mesh *self, machine number, const char *name, const char *address) {
    if (number >= MAX_MACHINES)
        return;
    peer *each = &self->peers[number];
    if (strcmp(each->name, name) == 0 && strcmp(each->address, address) == 0)
        return;
    /* A key leads to one number, so a name that moves leaves its former one. */
    EACH_MACHINE (other, self->named) {
        if (other == number || strcmp(self->peers[other].name, name) == 0) {
            mesh_unlink_peer(self, other);
            self->peers[other] = (peer){0};
            self->named &= ~only(other);
        }
    }
    if (strlen(name) > MAX_MACHINE_NAME)
        return;
    snprintf(each->name, sizeof each->name, "%s", name);
    snprintf(each->address, sizeof each->address, "%s", address);
    self->named |= only(number);
    link_peer(self, number);
}

void mesh_set_displaced(mesh *self, bool is_displaced) {
    self->is_displaced = is_displaced;
    EACH_MACHINE (number, self->named) {
        link_peer(self, number);
    }
}

machine_set mesh_hears(const mesh *self) {
    return self->heard;
}

const char *mesh_trouble_with(mesh *self, machine number) {
    if (!is_among(number, self->named))
        return "its name and address are not known";
    const peer *each = &self->peers[number];
    const char *trouble =
        is_among(number, self->linked) ? link_trouble(&each->link) : each->obstacle;
    if (!trouble)
        return "";
    int used =
        snprintf(self->answer, MESH_TEXT_ROOM, "%s at %s: %s", each->name, each->address, trouble);
    if (each->link.is_of_other_version)
        snprintf(self->answer + used, MESH_TEXT_ROOM - (size_t)used,
                 " (%u, not %d): run the same release of Rota on both", each->link.version,
                 MESH_VERSION);
    return self->answer;
}
