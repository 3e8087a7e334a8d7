/* A connection's bytes, plain or through TLS. */
#include "net/connection.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

static rota_status fail_with_tls(const char *path, rota_error *error) {
    unsigned long code = ERR_get_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    return rota_fail(error, ROTA_INVALID, "cannot use %s for TLS: %s", path,
                     reason ? reason : "it is not PEM");
}

/* A client that offers another protocol is let in, to be told in that one what is wrong. */
static int choose_protocol(SSL *tls, const unsigned char **chosen, unsigned char *size,
                           const unsigned char *offers, unsigned offers_size, void *unused) {
    (void)unused;
    const net_connection *self = SSL_get_app_data(tls);
    const char *name = self->transport->methods->alpn;
    for (size_t at = 0; name && at < offers_size; at += 1u + offers[at])
        if (offers[at] == strlen(name) && offers[at] < offers_size - at &&
            memcmp(offers + at + 1, name, offers[at]) == 0) {
            *chosen = offers + at + 1;
            *size = offers[at];
            return SSL_TLSEXT_ERR_OK;
        }
    return SSL_TLSEXT_ERR_NOACK;
}

rota_status net_load_tls(net_server *self, rota_error *error) {
    const char *certificate = self->options.tls_certificate;
    const char *key = self->options.tls_key ? self->options.tls_key : certificate;
    if (!(self->tls = SSL_CTX_new(TLS_server_method())) ||
        !SSL_CTX_set_min_proto_version(self->tls, TLS1_2_VERSION) ||
        !SSL_CTX_use_certificate_chain_file(self->tls, certificate))
        return fail_with_tls(certificate, error);
    SSL_CTX_set_default_passwd_cb_userdata(self->tls, ""); /* never ask at a terminal */
    if (!SSL_CTX_use_PrivateKey_file(self->tls, key, SSL_FILETYPE_PEM) ||
        !SSL_CTX_check_private_key(self->tls))
        return fail_with_tls(key, error);
    /* With no renegotiation, a write never has to read. HTTP's framing shows a cut by itself. */
    SSL_CTX_set_options(self->tls, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(self->tls, SSL_MODE_ENABLE_PARTIAL_WRITE |
                                    SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_alpn_select_cb(self->tls, choose_protocol, NULL);
    return ROTA_OK;
}

bool net_begin_tls(net_connection *self) {
    if (!(self->tls = SSL_new(self->server->tls)) || !SSL_set_fd(self->tls, self->fd) ||
        !SSL_set_app_data(self->tls, self))
        return false;
    SSL_set_accept_state(self->tls);
    return true;
}

void net_end_tls(net_connection *self) {
    if (self->tls && !self->is_broken && SSL_is_init_finished(self->tls))
        SSL_shutdown(self->tls);
    SSL_free(self->tls);
    self->tls = NULL;
    self->read_needs_write = false;
}

static size_t check_transfer(net_connection *self, ssize_t count) {
    if (count < 0 && errno != EAGAIN && errno != EINTR)
        net_break(self);
    return count < 0 ? 0 : (size_t)count;
}

static size_t read_tls(net_connection *self, char *into, size_t room) {
    size_t count = 0;
    ERR_clear_error();
    int outcome = SSL_get_error(self->tls, SSL_read_ex(self->tls, into, room, &count));
    self->read_needs_write = outcome == SSL_ERROR_WANT_WRITE;
    if (outcome == SSL_ERROR_ZERO_RETURN)
        self->has_hung_up = self->is_at_end = true;
    else if (outcome != SSL_ERROR_NONE && outcome != SSL_ERROR_WANT_READ && !self->read_needs_write)
        net_break(self);
    return count;
}

size_t net_read(net_connection *self, char *into, size_t room) {
    if (self->tls)
        return read_tls(self, into, room);
    ssize_t count = recv(self->fd, into, room, 0);
    if (count == 0)
        self->has_hung_up = self->is_at_end = true;
    return check_transfer(self, count);
}

static size_t write_tls(net_connection *self, rota_bytes bytes) {
    size_t count = 0;
    ERR_clear_error();
    int outcome = SSL_get_error(self->tls, SSL_write_ex(self->tls, bytes.data, bytes.size, &count));
    if (outcome != SSL_ERROR_NONE && outcome != SSL_ERROR_WANT_WRITE)
        net_break(self);
    return count;
}

size_t net_write(net_connection *self, rota_bytes first, rota_bytes second) {
    if (self->tls)
        return write_tls(self, first.size ? first : second);
    if (second.size == 0)
        return check_transfer(self, send(self->fd, first.data, first.size, MSG_NOSIGNAL));
    struct iovec pieces[] = {{(void *)first.data, first.size}, {(void *)second.data, second.size}};
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = ROTA_COUNT(pieces)};
    return check_transfer(self, sendmsg(self->fd, &message, MSG_NOSIGNAL));
}
