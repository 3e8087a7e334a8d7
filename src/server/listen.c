#include "server/listen.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/un.h>
#include <unistd.h>

static bool is_loopback(const struct sockaddr *address) {
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static in_port_t *port_in(struct sockaddr *address) {
    return address->sa_family == AF_INET6 ? &((struct sockaddr_in6 *)address)->sin6_port
                                          : &((struct sockaddr_in *)address)->sin_port;
}

typedef struct listening {
    net_transport *transport;
    uint16_t port;
    const char *flag, *scheme;
} listening;

static rota_status listen_at(const char *host, const struct addrinfo *found, listening wanted,
                             char url[URL_ROOM], rota_error *error) {
    *port_in(found->ai_addr) = htons(wanted.port);
    int fd = net_listen(wanted.transport, found->ai_addr, found->ai_addrlen);
    if (fd < 0 || getsockname(fd, found->ai_addr, &(socklen_t){found->ai_addrlen}) != 0)
        return rota_fail_errno(error, "cannot listen on %s, port %u (%s names another)", host,
                               wanted.port, wanted.flag);
    bool has_colon = strchr(host, ':');
    snprintf(url, URL_ROOM, "%s%s%.255s%s:%u", wanted.scheme, has_colon ? "[" : "", host,
             has_colon ? "]" : "", ntohs(*port_in(found->ai_addr)));
    return ROTA_OK;
}

static rota_status listen_on_host(router *self, net_transport *grpc, const store *disk,
                                  const struct addrinfo *found, addresses *at, rota_error *error) {
    const serve_options *options = self->guard.options;
    self->guard.is_public = !is_loopback(found->ai_addr);
    ROTA_TRY(guard_choose_tokens(&self->guard, disk, error));
    const char *scheme = options->tls_certificate ? "https://" : "http://";
    ROTA_TRY(listen_at(options->host, found,
                       (listening){&self->http->transport, options->port, "--port", scheme},
                       at->url, error));
    if (!options->has_grpc)
        return ROTA_OK;
    return listen_at(options->host, found, (listening){grpc, options->grpc_port, "--grpc-port", ""},
                     at->grpc, error);
}

rota_status listen_on_network(router *self, net_transport *grpc, const store *disk, addresses *at,
                              rota_error *error) {
    const serve_options *options = self->guard.options;
    struct addrinfo *found;
    int outcome =
        getaddrinfo(options->host, "0", &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (outcome != 0)
        return rota_fail(error, ROTA_INVALID, "cannot find the address \"%s\": %s", options->host,
                         gai_strerror(outcome));
    rota_status status = listen_on_host(self, grpc, disk, found, at, error);
    freeaddrinfo(found);
    return status;
}

/* The server's umask makes the socket its owner's alone. By way of /proc, its path can be long. */
rota_status listen_locally(const router *self, const store *disk, rota_error *error) {
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" CONTROL_SOCKET,
             disk->directory);
    unlink(address.sun_path);
    if (net_listen(&self->http->transport, (struct sockaddr *)&address, sizeof address) < 0)
        return rota_fail_errno(error, "cannot listen on %s/" CONTROL_SOCKET, disk->path);
    return ROTA_OK;
}
