#include "fleet/mesh/lookup.h"

#include "base/thread.h"

#include <net/if.h>
#include <netdb.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct host_lookup {
    _Atomic unsigned holders; /* the caller, and the thread until it is done */
    host_and_port place;
    endpoints found;
};

bool parse_host(const char *text, size_t length, host_and_port *place) {
    if (length >= 2 && text[0] == '[' && text[length - 1] == ']') {
        text++;
        length -= 2;
    }
    if (length == 0 || length >= sizeof place->host)
        return false;
    snprintf(place->host, sizeof place->host, "%.*s", (int)length, text);
    return !strpbrk(place->host, "[]/ ");
}

bool parse_host_and_port(const char *text, host_and_port *place) {
    const char *colon = strrchr(text, ':');
    if (!colon || (*text != '[' && strchr(text, ':') != colon) ||
        colon[1 + strspn(colon + 1, "0123456789")])
        return false;
    unsigned long port = strtoul(colon + 1, NULL, 10);
    place->port = (uint16_t)port;
    return port > 0 && port <= UINT16_MAX && parse_host(text, (size_t)(colon - text), place);
}

void find_endpoints(const host_and_port *place, bool is_numeric, endpoints *found) {
    struct addrinfo hints = {.ai_flags = is_numeric ? AI_NUMERICHOST : 0,
                             .ai_socktype = SOCK_STREAM};
    struct addrinfo *first;
    *found = (endpoints){.failure = getaddrinfo(place->host, NULL, &hints, &first)};
    if (found->failure)
        return;
    for (struct addrinfo *at = first; at && found->count < MAX_HOST_ENDPOINTS; at = at->ai_next) {
        char host[INET6_ADDRSTRLEN + IF_NAMESIZE];
        found->failure =
            getnameinfo(at->ai_addr, at->ai_addrlen, host, sizeof host, NULL, 0, NI_NUMERICHOST);
        if (!found->failure)
            snprintf(found->each[found->count++], ENDPOINT_ROOM,
                     at->ai_family == AF_INET6 ? "tcp://[%s]:%u" : "tcp://%s:%u", host,
                     place->port);
    }
    freeaddrinfo(first);
}

void drop_lookup(host_lookup *self) {
    if (self && atomic_fetch_sub(&self->holders, 1) == 1)
        free(self);
}

static void *look_up(void *argument) {
    host_lookup *self = argument;
    find_endpoints(&self->place, false, &self->found);
    drop_lookup(self);
    return NULL;
}

host_lookup *begin_lookup(const host_and_port *place) {
    host_lookup *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (host_lookup){.holders = 2, .place = *place};
    pthread_t thread;
    if (rota_thread_start(&thread, "rota-lookup", look_up, self, NULL) != ROTA_OK) {
        free(self);
        return NULL;
    }
    pthread_detach(thread);
    return self;
}

const endpoints *lookup_result(host_lookup *self) {
    return atomic_load(&self->holders) == 1 ? &self->found : NULL;
}
