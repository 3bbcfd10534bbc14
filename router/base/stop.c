/* Cancel tokens, and the waits and calls that they end. */
#include "base/stop.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

/* Three of the caller's, and a chain of up to nine stops. */
#define MAX_WAITS 12

/* For a stop that has no descriptor. */
#define POLLING_MS 500

/* It is ignored by default, so nobody relies on what it does to us. */
#define INTERRUPTION SIGURG

/* After the stop, since a library may go on to its next server. */
#define INTERRUPT_AGAIN_MS 10

struct Stop {
    const Stop *parent;
    atomic_bool raised;
    int fd; /* readable once raised. -1 if none was to be had; then it is noticed late. */
};

typedef struct Call {
    BlockingCall blocking;
    char *database; /* the caller's, for the log */
    Stop *returned;
    atomic_bool one_has_left; /* of the caller and the thread; the second to leave clears up */
} Call;

static Stop *signal_stop;
static atomic_int calls_running;

static void on_signal(int number)
{
    int saved = errno;

    (void)number;
    stop_raise(signal_stop);
    errno = saved;
}

Stop *stop_on_signals(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};

    if (!signal_stop)
        signal_stop = stop_create(NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    return signal_stop;
}

Stop *stop_create(const Stop *parent)
{
    Stop *stop = memory_zeroed(sizeof(Stop));

    stop->parent = parent;
    stop->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return stop;
}

void stop_free(Stop *stop)
{
    close(stop->fd);
    free(stop);
}

void stop_raise(Stop *stop)
{
    stop->raised = true;
    eventfd_write(stop->fd, 1);
}

bool stop_is_raised(const Stop *stop)
{
    for (; stop; stop = stop->parent)
        if (stop->raised)
            return true;
    return false;
}

bool stop_poll(const Stop *stop, struct pollfd *waits, int count, int64_t timeout_ms)
{
    struct pollfd all[MAX_WAITS];
    int total = 0;

    for (; total < count; total++)
        all[total] = (struct pollfd){waits[total].fd, waits[total].events, 0};
    for (const Stop *link = stop; link && total < MAX_WAITS; link = link->parent)
        all[total++] = (struct pollfd){link->fd, POLLIN, 0};
    poll(all, (nfds_t)total, timeout_ms < 0 ? 0 : timeout_ms > INT_MAX ? INT_MAX : (int)timeout_ms);
    for (int i = 0; i < count; i++)
        waits[i].revents = all[i].revents;
    return !stop_is_raised(stop);
}

static void free_call(Call *call)
{
    stop_free(call->returned);
    free(call->database);
    free(call);
}

static void *call_main(void *argument)
{
    Call *call = argument;

    log_set_database(call->database);
    call->blocking.work(call->blocking.context);
    log_set_database("");
    stop_raise(call->returned);
    if (atomic_exchange(&call->one_has_left, true)) {
        call->blocking.discard(call->blocking.context);
        free_call(call);
    }
    calls_running--;
    return NULL;
}

static void do_nothing(int number)
{
    (void)number;
}

/* With no SA_RESTART, so the thread's system call fails. */
static void interrupt(pthread_t thread)
{
    sigaction(INTERRUPTION, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    pthread_kill(thread, INTERRUPTION);
}

static void wait_for_call(const Call *call, pthread_t thread, const Stop *stop, int64_t until_ms,
                          int64_t interrupt_ms)
{
    struct pollfd returned = {call->returned->fd, POLLIN, 0};
    int64_t interrupted_ms = clock_ms();

    while (!call->returned->raised && !stop_is_raised(stop) && clock_ms() < until_ms) {
        int64_t next_ms = interrupt_ms ? MIN(until_ms, interrupted_ms + interrupt_ms) : until_ms;

        stop_poll(stop, &returned, 1, MIN(next_ms - clock_ms(), POLLING_MS));
        if (interrupt_ms && clock_every(&interrupted_ms, interrupt_ms))
            interrupt(thread);
    }
}

static bool returns_in_time(const Call *call, pthread_t thread, const Stop *stop)
{
    int64_t interrupt_ms = call->blocking.interrupt_ms;

    if (stop)
        wait_for_call(call, thread, stop, INT64_MAX, interrupt_ms);
    wait_for_call(call, thread, NULL, clock_ms() + call->blocking.grace_ms,
                  stop && interrupt_ms ? INTERRUPT_AGAIN_MS : interrupt_ms);
    return call->returned->raised;
}

bool stop_run(const Stop *stop, BlockingCall blocking)
{
    Call *call = memory_zeroed(sizeof(Call));
    pthread_t thread;

    *call = (Call){.blocking = blocking,
                   .database = memory_copy_or_null(log_database()),
                   .returned = stop_create(NULL)};
    calls_running++;
    if (pthread_create(&thread, NULL, call_main, call) != 0) {
        calls_running--;
        blocking.work(blocking.context);
    } else if (returns_in_time(call, thread, stop) || atomic_exchange(&call->one_has_left, true))
        pthread_join(thread, NULL);
    else {
        pthread_detach(thread);
        return false;
    }
    free_call(call);
    return true;
}

bool stop_left_work_running(void)
{
    return calls_running > 0;
}
