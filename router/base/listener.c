/* Opening a TCP socket that listens, at a host whose look-up a stop interrupts. */
#include "base/listener.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

#include "base/memory.h"

typedef struct Lookup {
    char *host;
    char port[12];
    struct addrinfo *addresses;
    int status;
} Lookup;

static void look_up(void *context)
{
    Lookup *lookup = context;
    struct addrinfo wanted = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};

    lookup->status =
        getaddrinfo(*lookup->host ? lookup->host : NULL, lookup->port, &wanted, &lookup->addresses);
}

static void free_lookup(void *context)
{
    Lookup *lookup = context;

    if (lookup->addresses)
        freeaddrinfo(lookup->addresses);
    free(lookup->host);
    free(lookup);
}

void listener_describe(Listener *listener, const SocketAddress *own)
{
    if (own->any.sa_family == AF_INET6) {
        listener->port = ntohs(own->v6.sin6_port);
        listener->on_loopback = IN6_IS_ADDR_LOOPBACK(&own->v6.sin6_addr);
        listener->on_every_address = IN6_IS_ADDR_UNSPECIFIED(&own->v6.sin6_addr);
    } else {
        uint32_t address = ntohl(own->v4.sin_addr.s_addr);

        listener->port = ntohs(own->v4.sin_port);
        listener->on_loopback = address >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
        listener->on_every_address = address == INADDR_ANY;
    }
}

static bool describe(Listener *listener)
{
    SocketAddress own = {.v6 = {0}};

    if (getsockname(listener->socket, &own.any, &(socklen_t){sizeof(own)}) != 0)
        return false;
    listener_describe(listener, &own);
    return true;
}

static bool listen_at(Listener *listener, const struct addrinfo *address)
{
    listener->socket = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return listener->socket >= 0 &&
           setsockopt(listener->socket, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
           bind(listener->socket, address->ai_addr, address->ai_addrlen) == 0 &&
           listen(listener->socket, SOMAXCONN) == 0 && describe(listener);
}

bool listener_open(Listener *listener, const char *what, const char *host, int port,
                   const Stop *stop, Error *error)
{
    Lookup *lookup = memory_zeroed(sizeof(Lookup));
    bool ok;

    *listener = (Listener){.socket = -1};
    lookup->host = memory_copy_or_null(host);
    snprintf(lookup->port, sizeof(lookup->port), "%d", port);
    if (!stop_run(stop, (BlockingCall){.work = look_up, .discard = free_lookup, .context = lookup}))
        return error_stopped(error);
    ok = lookup->status == 0 && listen_at(listener, lookup->addresses);
    if (!ok) {
        error_set(error, ERROR_SETUP, "could not serve %s on %s:%d: %s", what, host, port,
                  lookup->status ? gai_strerror(lookup->status) : strerror(errno));
        if (listener->socket >= 0)
            close(listener->socket);
    }
    free_lookup(lookup);
    return ok;
}
