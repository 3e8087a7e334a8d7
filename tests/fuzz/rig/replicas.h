/* Real replicas of a placement, around a program that gives zeros. */
#ifndef ROTA_FUZZ_REPLICAS_H
#define ROTA_FUZZ_REPLICAS_H

#include "fuzz.h"
#include "placement/replica.h"

typedef struct host {
    replica *replica;
    blob_sizes sizes;
    machine number;
    uint64_t now, serial;
    engine_job *job;
    placed_call call;
    session_table sessions;
    uint64_t calls;
    void (*on_send)(machine from, machine to, blob *const *pieces, size_t count);
} host;

offer offer_with(unsigned parts);

/* What it sends must be readable, and what it shows must have the program's sizes. */
void open_host(host *self, machine number, unsigned parts, bool has_sessions);
void close_host(host *self);

void show_plan(host *self, const plan *shown);

/* Makes a call, unless its last has had no answer. */
void make_call(host *self);

/* Lets that much time pass, and does a few of its jobs. */
void work(host *self, uint64_t nanoseconds);

#endif
