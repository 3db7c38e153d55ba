/* An LD_PRELOAD library that changes nothing. It traces each process, and each try to reach another host. */
#include <dlfcn.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "simulator.h"

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* Other arguments may hold secrets, so only a compiler's output is traced. */
__attribute__((constructor)) static void started(int count, char **words)
{
    const char *output = "";
    char folder[PATH_MAX];
    for (int i = 1; i + 1 < count; i++) {
        if (!strcmp(words[i], "-o"))
            output = words[i + 1];
    }
    sim_trace("started\t%d\t%d\t%.3f\t%s\t%s\t%s", getpid(), getppid(), now(), count ? words[0] : "", output,
              getcwd(folder, sizeof folder) ? folder : "");
}

__attribute__((destructor)) static void ended(void) { sim_trace("ended\t%d\t%.3f", getpid(), now()); }

int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints, struct addrinfo **found)
{
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    int error = real(host, service, hints, found);
    if (error && host && !(hints && hints->ai_flags & AI_NUMERICHOST))
        sim_trace("contacted\t%s", host);
    return error;
}

int connect(int socket, __CONST_SOCKADDR_ARG address, socklen_t size)
{
    __typeof__(connect) *real = dlsym(RTLD_NEXT, "connect");
    int type = 0;
    char host[NI_MAXHOST];
    getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    /* Engines connect a datagram socket to learn their own address, which sends nothing. */
    if (type == SOCK_STREAM && address.__sockaddr__->sa_family != AF_UNIX &&
        !getnameinfo(address.__sockaddr__, size, host, sizeof host, NULL, 0, NI_NUMERICHOST))
        sim_trace("contacted\t%s", host);
    return real(socket, address, size);
}
