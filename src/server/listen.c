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

static void write_url(const serve_options *options, int fd, char url[URL_ROOM]) {
    struct sockaddr_storage bound = {0};
    socklen_t length = sizeof bound;
    char port[16] = "";
    getsockname(fd, (struct sockaddr *)&bound, &length);
    getnameinfo((struct sockaddr *)&bound, length, NULL, 0, port, sizeof port, NI_NUMERICSERV);
    bool has_colon = strchr(options->host, ':');
    snprintf(url, URL_ROOM, "http%s://%s%.255s%s:%s", options->tls_certificate ? "s" : "",
             has_colon ? "[" : "", options->host, has_colon ? "]" : "", port);
}

static rota_status listen_at(router *self, const store *disk, const struct addrinfo *found,
                             char url[URL_ROOM], rota_error *error) {
    const serve_options *options = self->guard.options;
    self->guard.is_public = !is_loopback(found->ai_addr);
    ROTA_TRY(guard_choose_tokens(&self->guard, disk, error));
    int fd = net_listen(&self->http->transport, found->ai_addr, found->ai_addrlen);
    if (fd < 0)
        return rota_fail_errno(error, "cannot listen on %s, port %u (--port names another)",
                               options->host, options->port);
    write_url(options, fd, url);
    return ROTA_OK;
}

rota_status listen_on_network(router *self, const store *disk, char url[URL_ROOM],
                              rota_error *error) {
    const serve_options *options = self->guard.options;
    char port[8];
    snprintf(port, sizeof port, "%u", options->port);
    struct addrinfo *found;
    int outcome =
        getaddrinfo(options->host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (outcome != 0)
        return rota_fail(error, ROTA_INVALID, "cannot find the address \"%s\": %s", options->host,
                         gai_strerror(outcome));
    rota_status status = listen_at(self, disk, found, url, error);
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
