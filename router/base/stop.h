/*
 * A cancel token: a request to stop, which waiting threads notice at once. Raising one raises those
 * that were made under it.
 */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct Stop Stop;

/* The one that SIGTERM and SIGINT raise. It lasts as long as the process. */
Stop *stop_on_signals(void);

/* The caller frees it, before its parent. */
Stop *stop_create(const Stop *parent);
void stop_free(Stop *stop);

void stop_raise(Stop *stop);
bool stop_is_raised(const Stop *stop);

/* Waits for up to three descriptors, the time or the stop, which may be NULL. False at the stop. */
bool stop_poll(const Stop *stop, struct pollfd *waits, int count, int64_t timeout_ms);

static inline bool stop_sleep(const Stop *stop, int64_t timeout_ms)
{
    return stop_poll(stop, 0, 0, timeout_ms);
}

/* A library call that heeds no stop. */
typedef struct BlockingCall {
    void (*work)(void *context);
    void (*discard)(void *context);
    void *context; /* on the heap, and borrowing nothing */
    int64_t grace_ms;

    /* If it lacks a time-out, its system call can be made to fail with EINTR so often. */
    int64_t interrupt_ms;
} BlockingCall;

/*
 * Runs `work` on a thread of its own, and waits until it returns or until `grace_ms` after the
 * stop; with a NULL stop, for just `grace_ms`. True if it returned. Otherwise the context is no
 * longer the caller's: `discard` gets it whenever the work ends.
 */
bool stop_run(const Stop *stop, BlockingCall blocking);

/* Whether such work is still under way. Then libraries must not be torn down, as exit() would. */
bool stop_left_work_running(void);
