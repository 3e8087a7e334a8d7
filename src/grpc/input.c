/* From a call's bytes to its messages, held within the server's limit and handed on in order. */
#include "grpc/connection.h"
#include "net/inflater.h"

#include <stdlib.h>

enum {
    MESSAGES_PER_TURN = 256
};

/* A connection counts as one body, or else its many calls could each have a small one for free. */
rota_status grpc_hold(grpc_connection *self, size_t more, rota_error *error) {
    ROTA_TRY(net_check_room(self->net.server, self->counted_bytes, self->held_bytes + more, error));
    net_count_held(self->net.server, &self->counted_bytes, self->held_bytes += more);
    return ROTA_OK;
}

void grpc_let_go(grpc_connection *self, size_t bytes) {
    net_count_held(self->net.server, &self->counted_bytes, self->held_bytes -= bytes);
}

/* It refuses the call, and so may free the message, if it returns false. */
static bool hold(grpc_message *message, size_t more) {
    rota_error error;
    if (grpc_hold(message->call->connection, more, &error) != ROTA_OK) {
        grpc_refuse(message->call, GRPC_UNAVAILABLE, "%s", error.message);
        return false;
    }
    message->held_bytes += more;
    return true;
}

static void drop_bytes(grpc_message *self) {
    grpc_connection *connection = self->call->connection;
    grpc_let_go(connection, self->held_bytes);
    self->held_bytes = 0;
    net_empty_buffer(connection->net.server, &self->bytes);
    buffer_free(&self->bytes);
}

rota_bytes grpc_bytes(const grpc_message *self) {
    return (rota_bytes){self->bytes.size ? self->bytes.data : "", self->bytes.size};
}

void grpc_free_message(grpc_message *self) {
    drop_bytes(self);
    grpc_release(self->call);
    free(self);
}

static grpc_message *take_arriving(grpc_call *self) {
    grpc_message *taken = self->arriving;
    self->connection->large_count -= taken->size > SMALL_BODY_BYTES;
    self->arriving = NULL;
    self->prefix_size = 0;
    return taken;
}

/* One that is being inflated stays, since another thread reads it. */
void grpc_drop_input(grpc_call *self) {
    if (self->arriving)
        grpc_free_message(take_arriving(self));
    for (grpc_message *first; !self->is_inflating && (first = STAILQ_FIRST(&self->waiting));) {
        STAILQ_REMOVE_HEAD(&self->waiting, link);
        grpc_free_message(first);
    }
}

static void fail_for_size(grpc_call *self, const char *when) {
    bool is_servers = self->most_bytes == self->connection->net.server->options.max_body;
    grpc_refuse(self, GRPC_RESOURCE_EXHAUSTED, "%sthe message is past the limit of %zu bytes%s",
                when, self->most_bytes, is_servers ? " (--max-body raises it)" : "");
}

static void after_inflating(void *context, buffer output, const rota_error *outcome) {
    grpc_message *message = context;
    grpc_call *self = message->call;
    grpc_retain(self);
    drop_bytes(message);
    message->bytes = output;
    message->is_compressed = self->is_inflating = false;
    if (self->has_ended)
        grpc_drop_input(self);
    else if (outcome->status == ROTA_LIMIT)
        fail_for_size(self, "once inflated, ");
    else if (outcome->status != ROTA_OK)
        grpc_refuse(self, outcome->status == ROTA_INVALID ? GRPC_INTERNAL : GRPC_UNAVAILABLE, "%s",
                    outcome->message);
    else if (hold(message, MESSAGE_BYTES + output.size))
        grpc_make_due(self);
    grpc_release(self);
}

void grpc_make_due(grpc_call *self) {
    self->is_due = self->connection->has_due_calls = true;
    net_wake(&self->connection->net);
}

void grpc_pause(grpc_call *self, bool is_paused) {
    if (self->is_paused && !is_paused && !self->has_ended)
        grpc_make_due(self);
    self->is_paused = is_paused;
}

static bool takes_messages(const grpc_call *self) {
    return !self->has_ended && !self->is_paused && !self->is_inflating &&
           self->unsent_bytes < MAX_UNSENT_BEFORE_PAUSE &&
           self->connection->unsent_bytes < MAX_UNSENT_PER_CONNECTION;
}

static bool takes_one(const grpc_call *self) {
    return !self->handlers->on_last;
}

bool grpc_awaits_input(const grpc_call *self) {
    return takes_messages(self) && STAILQ_EMPTY(&self->waiting) &&
           (!self->handlers || self->prefix_size > 0 || (takes_one(self) && !self->has_message));
}

/* Its handler has had all that has come whole. */
static void ask_for_more(grpc_call *self) {
    grpc_connection *connection = self->connection;
    if (!self->is_input_whole) {
        if (nghttp2_session_consume_stream(connection->session, self->id, self->withheld_bytes))
            net_break(&connection->net);
        self->withheld_bytes = 0;
    } else if (!takes_one(self) && !self->has_told_last) {
        self->has_told_last = true;
        self->handlers->on_last(self, self->context);
    }
}

void grpc_deliver(grpc_call *self) {
    self->is_due = false;
    for (int i = 0; takes_messages(self); i++) {
        grpc_message *first = STAILQ_FIRST(&self->waiting);
        if (!first || i == MESSAGES_PER_TURN) {
            (first ? grpc_make_due : ask_for_more)(self);
            return;
        }
        if (first->is_compressed) {
            self->is_inflating = true;
            net_inflate(self->connection->net.server, grpc_bytes(first), self->most_bytes,
                        after_inflating, first);
        } else {
            STAILQ_REMOVE_HEAD(&self->waiting, link);
            self->handlers->on_message(self, first, self->context);
        }
    }
}

static void begin_message(grpc_call *self) {
    const uint8_t *prefix = self->prefix;
    grpc_connection *connection = self->connection;
    size_t size = (size_t)prefix[1] << 24 | (size_t)prefix[2] << 16 | prefix[3] << 8u | prefix[4];
    rota_error error;
    if (prefix[0] > self->may_be_compressed) {
        grpc_refuse(self, GRPC_INTERNAL,
                    prefix[0] == 1 ? "the message is compressed, but the call has no grpc-encoding"
                                   : "the message does not begin as gRPC's do");
    } else if (size > self->most_bytes) {
        fail_for_size(self, "");
    } else if (net_check_room(connection->net.server, connection->counted_bytes,
                              connection->held_bytes + size, &error) != ROTA_OK) {
        grpc_refuse(self, GRPC_UNAVAILABLE, "%s", error.message);
    } else if (!(self->arriving = malloc(sizeof *self->arriving))) {
        grpc_refuse(self, GRPC_UNAVAILABLE, "out of memory");
    } else {
        *self->arriving = (grpc_message){.call = self, .size = size, .is_compressed = prefix[0]};
        connection->large_count += size > SMALL_BODY_BYTES;
        grpc_retain(self);
        hold(self->arriving, MESSAGE_BYTES);
    }
}

/* Returns how much it took. */
static size_t take_part(grpc_call *self, rota_bytes data) {
    grpc_message *message = self->arriving;
    if (!message) {
        data.size = rota_min(data.size, PREFIX_BYTES - self->prefix_size);
        memcpy(self->prefix + self->prefix_size, data.data, data.size);
        if ((self->prefix_size += data.size) == PREFIX_BYTES)
            begin_message(self);
    } else {
        data.size = rota_min(data.size, message->size - message->bytes.size);
        if (hold(message, data.size) && !net_append(&message->bytes, data, message->size))
            grpc_refuse(self, GRPC_UNAVAILABLE, "out of memory");
    }
    if (self->arriving && self->arriving->bytes.size == self->arriving->size) {
        message = take_arriving(self);
        STAILQ_INSERT_TAIL(&self->waiting, message, link);
        self->has_message = true;
        self->input_stalled_at = 0;
    }
    return data.size;
}

void grpc_take_data(grpc_call *self, rota_bytes data) {
    if (!self->handlers)
        return;
    self->withheld_bytes += data.size;
    for (size_t at = 0;
         at < data.size && !self->has_ended && !(takes_one(self) && self->has_message);)
        at += take_part(self, (rota_bytes){data.data + at, data.size - at});
    if (!self->is_due)
        grpc_deliver(self);
}

void grpc_end_input(grpc_call *self) {
    self->is_input_whole = true;
    if (self->has_ended || !self->handlers)
        return;
    if (self->prefix_size > 0 || (takes_one(self) && !self->has_message))
        grpc_refuse(self, GRPC_INTERNAL, "the request ended %s",
                    self->prefix_size > 0 ? "inside a message" : "without a message");
    else if (!self->is_due)
        grpc_deliver(self);
}
