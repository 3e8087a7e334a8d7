/* The two sockets: one on the network, perhaps with TLS, and one in the state directory. */
#include "server/server.h"
#include "server/store.h"

#include <errno.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <event2/listener.h>
#include <netdb.h>
#include <netinet/in.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

static struct bufferevent *make_events(struct event_base *base, void *argument) {
    server *self = argument;
    if (!self->tls)
        return welcome_connection(self, bufferevent_socket_new(base, -1, 0), false);
    struct bufferevent *events = bufferevent_openssl_socket_new(
        base, -1, SSL_new(self->tls), BUFFEREVENT_SSL_ACCEPTING, BEV_OPT_CLOSE_ON_FREE);
    if (events)
        bufferevent_openssl_set_allow_dirty_shutdown(events, 1);
    return welcome_connection(self, events, false);
}

static struct bufferevent *make_local_events(struct event_base *base, void *argument) {
    return welcome_connection(argument, bufferevent_socket_new(base, -1, 0), true);
}

static rota_status fail_with_tls(const char *path, rota_error *error) {
    unsigned long code = ERR_get_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    return rota_fail(error, ROTA_INVALID, "cannot use %s for TLS: %s", path,
                     reason ? reason : "it is not PEM");
}

static rota_status prepare_tls(server *self, rota_error *error) {
    const char *certificate = self->options->tls_certificate;
    const char *key = self->options->tls_key ? self->options->tls_key : certificate;
    if (!(self->tls = SSL_CTX_new(TLS_server_method())) ||
        !SSL_CTX_set_min_proto_version(self->tls, TLS1_2_VERSION) ||
        !SSL_CTX_use_certificate_chain_file(self->tls, certificate))
        return fail_with_tls(certificate, error);
    SSL_CTX_set_default_passwd_cb_userdata(self->tls, ""); /* never ask at a terminal */
    if (!SSL_CTX_use_PrivateKey_file(self->tls, key, SSL_FILETYPE_PEM) ||
        !SSL_CTX_check_private_key(self->tls))
        return fail_with_tls(key, error);
    return ROTA_OK;
}

void listen_afresh(const server *self) {
    struct evhttp_bound_socket *sockets[] = {self->network_socket, self->local_socket};
    for (size_t i = 0; i < 2; i++)
        if (sockets[i]) {
            evconnlistener_disable(evhttp_bound_socket_get_listener(sockets[i]));
            evconnlistener_enable(evhttp_bound_socket_get_listener(sockets[i]));
        }
}

static void accept_again(evutil_socket_t fd, short what, void *argument) {
    (void)fd;
    (void)what;
    listen_afresh(argument);
}

static server *listening; /* the error callback's argument is evhttp's */

/* Out of descriptors, the socket would stay readable and the loop would spin. */
static void pause_accepting(struct evconnlistener *listener, void *argument) {
    (void)argument;
    log_event("accept-failed", NULL, strerror(errno));
    evconnlistener_disable(listener);
    event_base_once(listening->base, -1, EV_TIMEOUT, accept_again, listening,
                    &(struct timeval){0, 100000});
}

/* Sets errno if it fails. */
static struct evhttp_bound_socket *bind_http(server *self, struct evhttp **http,
                                             const struct sockaddr *address, socklen_t length) {
    bool is_local = address->sa_family == AF_UNIX;
    if (!*http && !(*http = evhttp_new(self->base)))
        return NULL;
    evhttp_set_gencb(*http, route_request, self);
    evhttp_set_bevcb(*http, is_local ? make_local_events : make_events, self);
    evhttp_set_max_headers_size(*http, MAX_HEADER_BYTES);
    evhttp_set_max_body_size(*http,
                             (ev_ssize_t)(is_local ? MAX_UPLOAD_BYTES : self->options->max_body));
    evhttp_set_allowed_methods(*http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD | EVHTTP_REQ_POST |
                                          EVHTTP_REQ_PUT | EVHTTP_REQ_DELETE | EVHTTP_REQ_OPTIONS |
                                          EVHTTP_REQ_PATCH);
    struct evconnlistener *listener = evconnlistener_new_bind(
        self->base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
        SOMAXCONN, address, (int)length);
    if (!listener)
        return NULL;
    listening = self;
    evconnlistener_set_error_cb(listener, pause_accepting);
    return evhttp_bind_listener(*http, listener);
}

static bool is_loopback(const struct sockaddr *address) {
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static void note_address(server *self) {
    struct sockaddr_storage bound = {0};
    socklen_t length = sizeof bound;
    char port[16] = "";
    getsockname(evhttp_bound_socket_get_fd(self->network_socket), (struct sockaddr *)&bound,
                &length);
    getnameinfo((struct sockaddr *)&bound, length, NULL, 0, port, sizeof port, NI_NUMERICSERV);
    const char *host = self->options->host;
    bool has_colon = strchr(host, ':');
    snprintf(self->address, sizeof self->address, "http%s://%s%.255s%s:%s", self->tls ? "s" : "",
             has_colon ? "[" : "", host, has_colon ? "]" : "", port);
}

static rota_status listen_at(server *self, const struct addrinfo *found, rota_error *error) {
    const serve_options *options = self->options;
    self->is_public = !is_loopback(found->ai_addr);
    ROTA_TRY(choose_token(self, error));
    if (options->tls_certificate)
        ROTA_TRY(prepare_tls(self, error));
    if (!(self->network_socket =
              bind_http(self, &self->network, found->ai_addr, found->ai_addrlen)))
        return rota_fail_errno(error, "cannot listen on %s, port %u (--port names another)",
                               options->host, options->port);
    note_address(self);
    return ROTA_OK;
}

rota_status listen_on_network(server *self, rota_error *error) {
    char port[8];
    snprintf(port, sizeof port, "%u", self->options->port);
    struct addrinfo *found;
    int outcome = getaddrinfo(self->options->host, port,
                              &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (outcome != 0)
        return rota_fail(error, ROTA_INVALID, "cannot find the address \"%s\": %s",
                         self->options->host, gai_strerror(outcome));
    rota_status status = listen_at(self, found, error);
    freeaddrinfo(found);
    return status;
}

/* The server's umask makes the socket its owner's alone. By way of /proc, its path can be long. */
rota_status listen_locally(server *self, rota_error *error) {
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" CONTROL_SOCKET,
             self->store->directory);
    unlink(address.sun_path);
    if (!(self->local_socket =
              bind_http(self, &self->local, (struct sockaddr *)&address, sizeof address)))
        return rota_fail_errno(error, "cannot listen on %s/" CONTROL_SOCKET, self->store->path);
    return ROTA_OK;
}

void stop_listening(server *self) {
    if (self->network_socket)
        evhttp_del_accept_socket(self->network, self->network_socket);
    if (self->local_socket) {
        evhttp_del_accept_socket(self->local, self->local_socket);
        unlinkat(self->store->directory, CONTROL_SOCKET, 0);
    }
    self->network_socket = self->local_socket = NULL;
}

void free_listeners(server *self) {
    stop_listening(self);
    if (self->network)
        evhttp_free(self->network);
    if (self->local)
        evhttp_free(self->local);
    SSL_CTX_free(self->tls);
}
