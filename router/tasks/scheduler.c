/*
 * Which task gets a thread next. A task rests, is queued, runs a step, or is suspended while its
 * sink sends. Only a step takes a thread and a connection.
 *
 * Slow statements must not fill the pool, so their share is two thirds of the connections that it
 * can get. One that is beyond the share while others wait is evicted: it is cancelled, and its task
 * queues for the share until it has had a quick step. A slow step that was in nobody's way costs a
 * task nothing, since on a busy server any task has one now and then. Endpoints that fail or hang
 * queue for that share too: their steps cost more, and an outage brings a thousand at once.
 */
#include "tasks/scheduler.h"

#include <malloc.h>
#include <sys/param.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/condition.h"
#include "base/log.h"
#include "tasks/entry.h"

#define SLOW_AFTER_MS 200
#define UNANSWERED_MS 2000

/* Nobody waits longer than this for another's destination to take a long payload. */
#define LONG_PAYLOAD_MS 2000

/*
 * With so many sends waiting for the HTTP thread, no endpoint begins a round. Leasing can outrun
 * sending, and each further request would take memory and a connection of its own, and slow the
 * rest.
 */
#define MOST_WAITING_SENDS 16
#define BUSY_POLL_MS 2

#define OWN_MAPPING_BYTES (4 * 1024 * 1024)

static void *thread_main(void *argument);

/* One that has sent goes first, or under load every task would hold a batch in memory at once. */
static void move_to(Entry *entry, Entry **list)
{
    if (entry->list == list)
        return;
    if (entry->list)
        DL_DELETE(*entry->list, entry);
    if ((entry->list = list) && entry->has_sent)
        DL_PREPEND(*list, entry);
    else if (list)
        DL_APPEND(*list, entry);
}

void scheduler_call_thread(Scheduler *scheduler)
{
    int count = (int)scheduler->threads.count;
    pthread_t thread;

    if (!scheduler->quick && !scheduler->slow && !scheduler->timed)
        return;
    if (scheduler->running < count)
        pthread_cond_signal(&scheduler->changed);
    else if (!scheduler->is_ending && count < scheduler->copy.settings.connections &&
             pthread_create(&thread, NULL, thread_main, scheduler) == 0)
        VECTOR_ADD(scheduler->threads) = thread;
}

/* Puts the entry where its state says. Returns whether a thread has to hear of that. */
static bool place(Entry *entry, int64_t now_ms)
{
    Scheduler *scheduler = entry->scheduler;
    int64_t wait_ms = entry->routed ? entry->pause.least_ms : entry->pause.most_ms;
    int64_t due_ms = entry->rests_since_ms + wait_ms;

    if (entry->is_running || entry->is_suspended || entry->list == &scheduler->quick ||
        entry->list == &scheduler->slow)
        return false;
    if (entry->task.round || entry->is_gone || entry->changed || entry->has_news ||
        (wait_ms != FOR_EVER_MS && due_ms <= now_ms)) {
        entry->is_unwell =
            entry->task.is_endpoint && (entry->failure || (entry->is_unwell && entry->task.round) ||
                                        ((entry->lingers || entry->has_sent) &&
                                         now_ms - entry->rests_since_ms >= UNANSWERED_MS));
        move_to(entry, entry->is_slow || entry->is_unwell ? &scheduler->slow : &scheduler->quick);
        return true;
    }
    move_to(entry, wait_ms == FOR_EVER_MS ? NULL : &scheduler->timed);
    if (!entry->list || due_ms >= scheduler->next_timer_ms)
        return false;
    scheduler->next_timer_ms = due_ms;
    return true;
}

void entry_wake(Entry *entry)
{
    if (place(entry, clock_ms()))
        scheduler_call_thread(entry->scheduler);
}

void scheduler_follow_settings(Scheduler *scheduler)
{
    SettingsCopy old = scheduler->copy, copy = {.version = old.version};

    if (!live_settings_refresh(scheduler->context.settings, &copy))
        return;
    pool_resize(scheduler->context.pool, copy.settings.connections);
    scheduler->copy = copy;
    for (Entry *entry = scheduler->entries; entry; entry = entry->hh.next) {
        const char *name = entry->connection;
        const Destination *before = name ? task_settings_destination(&old.settings, name) : NULL;
        const Destination *now = name ? task_settings_destination(&copy.settings, name) : NULL;

        if (before && now ? !destination_equal(before, now) : before != now) {
            entry->outdated = entry->changed = true;
            entry_wake(entry);
        }
    }
    task_settings_free(&old.settings);
}

static void run_timers(Scheduler *scheduler)
{
    int64_t now_ms = clock_ms();
    Entry *entry, *next;

    if (now_ms < scheduler->next_timer_ms)
        return;
    scheduler->next_timer_ms = now_ms + FOR_EVER_MS;
    DL_FOREACH_SAFE (scheduler->timed, entry, next)
        place(entry, now_ms);
}

/* One that has a place loses it if the share has shrunk. */
static bool join_slow_share(Scheduler *scheduler, Entry *entry)
{
    scheduler->running_slow -= entry->in_slow_share;
    entry->in_slow_share =
        scheduler->running_slow < MAX(pool_capacity(scheduler->context.pool) * 2 / 3, 1);
    scheduler->running_slow += entry->in_slow_share;
    return entry->in_slow_share;
}

static Entry *take_next(Scheduler *scheduler)
{
    Entry *slow, *entry;

    scheduler_follow_settings(scheduler);
    run_timers(scheduler);
    if (scheduler->running >= scheduler->copy.settings.connections)
        return NULL;
    slow = scheduler->slow;
    entry = scheduler->quick;
    if (entry && entry->task.is_endpoint && !entry->task.round &&
        sink_waiting_sends >= MOST_WAITING_SENDS) {
        scheduler->next_timer_ms = MIN(scheduler->next_timer_ms, clock_ms() + BUSY_POLL_MS);
        entry = NULL;
    }
    if (slow && (!entry || slow->rests_since_ms < entry->rests_since_ms) &&
        join_slow_share(scheduler, slow))
        entry = slow;
    if (entry)
        move_to(entry, NULL);
    return entry;
}

static bool may_go_on(void *context, Error *error)
{
    Entry *entry = context;
    Scheduler *scheduler = entry->scheduler;
    bool others_wait;

    if (clock_ms() - entry->acquired_ms < SLOW_AFTER_MS)
        return true;
    others_wait = pool_has_waiters(scheduler->context.pool);
    pthread_mutex_lock(&scheduler->lock);
    run_timers(scheduler);
    others_wait |= scheduler->quick && scheduler->running >= scheduler->copy.settings.connections;
    entry->task.evicted = !join_slow_share(scheduler, entry) && others_wait;
    pthread_mutex_unlock(&scheduler->lock);
    return !entry->task.evicted ||
           error_set(error, ERROR_TRANSIENT, "a slow query had to give up its connection");
}

static void release_connection(Entry *entry)
{
    Error ignored;

    if (!entry->db)
        return;
    entry->is_slow =
        entry->task.evicted || (entry->is_slow && clock_ms() - entry->acquired_ms >= SLOW_AFTER_MS);
    db_set_wait_hook(entry->db, NULL, NULL);
    /* Until its cancelled query has ended, a connection still counts at the server. */
    if (entry->task.evicted && PQtransactionStatus(db_connection(entry->db)) == PQTRANS_ACTIVE)
        db_finish(entry->db, &ignored);
    pool_release(entry->scheduler->context.pool, entry->db);
    entry->db = NULL;
}

PGresult *task_query(Task *task, const char *sql, int count, const char *const *values,
                     Error *error)
{
    Entry *entry = (Entry *)task;
    PGresult *result;

    if (!entry->db) {
        if (!(entry->db = pool_acquire(entry->scheduler->context.pool, error)))
            return NULL;
        entry->acquired_ms = clock_ms();
        db_set_wait_hook(entry->db, may_go_on, entry);
    }
    result = count > 0 ? db_query_prepared(entry->db, sql, sql, count, values, NULL, error)
                       : db_query(entry->db, sql, 0, NULL, error);
    if (!result)
        release_connection(entry);
    return result;
}

/* The lock of the task's scheduler is then held. */
static Scheduler *lock_for(const Task *task)
{
    Scheduler *scheduler = ((const Entry *)task)->scheduler;

    pthread_mutex_lock(&scheduler->lock);
    return scheduler;
}

int64_t task_route_timeout_ms(Task *task)
{
    Scheduler *scheduler = lock_for(task);
    int64_t timeout_ms = scheduler->copy.settings.route_timeout_ms;

    pthread_mutex_unlock(&scheduler->lock);
    return timeout_ms;
}

bool task_use_connection(Task *task, const char *name, Destination *copy)
{
    Entry *entry = (Entry *)task;
    Scheduler *scheduler = lock_for(task);
    const Destination *destination = task_settings_destination(&scheduler->copy.settings, name);

    free(entry->connection);
    entry->connection = memory_copy_or_null(name);
    if (destination)
        *copy = destination_copy(destination);
    pthread_mutex_unlock(&scheduler->lock);
    return destination != NULL;
}

void task_suspend(Task *task)
{
    Scheduler *scheduler = lock_for(task);

    ((Entry *)task)->is_suspended = true;
    if (scheduler->long_sender == task)
        scheduler->long_until_ms = clock_ms() + LONG_PAYLOAD_MS;
    pthread_mutex_unlock(&scheduler->lock);
}

void task_notify(void *task, SinkNews news)
{
    Entry *entry = task;
    Scheduler *scheduler = lock_for(task);

    entry->is_suspended &= news != SINK_DONE;
    entry->has_sent |= news == SINK_DONE;
    entry->has_news |= news == SINK_REQUEST_ENDED;
    entry_wake(entry);
    pthread_mutex_unlock(&scheduler->lock);
}

bool task_begin_long_payload(Task *task)
{
    Scheduler *scheduler = lock_for(task);
    bool may = !scheduler->long_sender || scheduler->long_sender == task ||
               clock_ms() >= scheduler->long_until_ms;

    if (may) {
        scheduler->long_sender = task;
        scheduler->long_until_ms = INT64_MAX; /* until it has read the payload, and is suspended */
    }
    pthread_mutex_unlock(&scheduler->lock);
    return may;
}

void task_end_long_payload(Task *task)
{
    Scheduler *scheduler = lock_for(task);

    if (scheduler->long_sender == task)
        scheduler->long_sender = NULL;
    pthread_mutex_unlock(&scheduler->lock);
}

/* Records how the round went. */
static void rest(Entry *entry)
{
    const Round *round = entry->task.round;

    if (round->failed || !round->undecided) {
        free(entry->failure);
        entry->failure = round->failed ? memory_copy_or_null(round->failure.message) : NULL;
        entry->failures += round->failed;
        entry->is_working = !round->failed;
    }
    entry->pause = round->pause;
    entry->lingers = round->lingers;
    task_free_round(&entry->task);
}

static void free_entry(Entry *entry)
{
    entry->scheduler->entry_count--;
    task_free_round(&entry->task);
    free(entry->task.label);
    free(entry->connection);
    free(entry->failure);
    free(entry);
}

void entry_dismiss(Entry *entry)
{
    HASH_DEL(entry->scheduler->entries, entry);
    entry->is_gone = true;
    if (entry->is_running || entry->task.state)
        entry_wake(entry);
    else {
        move_to(entry, NULL);
        free_entry(entry);
    }
}

/* The caller has the lock, which this lets go of meanwhile. */
static void run_step(Scheduler *scheduler, Entry *entry)
{
    Task *task = &entry->task;
    bool is_gone = entry->is_gone;
    bool is_stopped = stop_is_raised(task->stop);
    bool closes = is_gone || (entry->outdated && !(task->round && task->round->due));
    bool is_done = false;

    if (!task->round && !closes) {
        task->ends_pause |= entry->changed || entry->is_working;
        entry->routed = entry->changed = entry->has_news = false;
    }
    entry->is_running = true;
    entry->has_sent = false;
    scheduler->running++;
    scheduler_call_thread(scheduler);
    pthread_mutex_unlock(&scheduler->lock);

    log_set_source(task->label);
    task->evicted = false;
    if (closes)
        is_done = !task->state || task->kind->close(task) == STEP_DONE;
    else if (!is_stopped)
        is_done = task_step(task);
    release_connection(entry);
    log_set_source("tasks");

    pthread_mutex_lock(&scheduler->lock);
    scheduler->running--;
    scheduler->running_slow -= entry->in_slow_share;
    entry->is_running = entry->in_slow_share = false;
    entry->rests_since_ms = clock_ms();
    if (is_done && is_gone) {
        free_entry(entry);
        return;
    }
    if (is_done && closes)
        entry->outdated = false;
    else if (is_done)
        rest(entry);
    if (!is_stopped || entry->is_gone) /* or else it waits for scheduler_free */
        place(entry, entry->rests_since_ms);
}

static void *thread_main(void *argument)
{
    Scheduler *scheduler = argument;

    log_set_database(scheduler->context.database);
    pthread_mutex_lock(&scheduler->lock);
    while (!scheduler->is_ending || scheduler->entry_count > 0) {
        Entry *entry = take_next(scheduler);

        if (entry)
            run_step(scheduler, entry);
        else
            condition_wait_until(&scheduler->changed, &scheduler->lock, scheduler->next_timer_ms);
    }
    pthread_cond_broadcast(&scheduler->changed);
    pthread_mutex_unlock(&scheduler->lock);
    return NULL;
}

Scheduler *scheduler_create(SchedulerContext context)
{
    Scheduler *scheduler = memory_zeroed(sizeof(Scheduler));

#ifdef M_MMAP_THRESHOLD
    /* Or else glibc would keep the room of the largest payload, over again for each thread. */
    mallopt(M_MMAP_THRESHOLD, OWN_MAPPING_BYTES);
    mallopt(M_TRIM_THRESHOLD, 2 * OWN_MAPPING_BYTES);
#endif
    scheduler->context = context;
    pthread_mutex_init(&scheduler->lock, NULL);
    condition_init(&scheduler->changed);
    return scheduler;
}

void scheduler_free(Scheduler *scheduler)
{
    pthread_mutex_lock(&scheduler->lock);
    scheduler_end_scan(scheduler);
    scheduler_end_scan(scheduler); /* which has met nothing */
    scheduler->is_ending = true;
    pthread_cond_broadcast(&scheduler->changed);
    pthread_mutex_unlock(&scheduler->lock);
    for (size_t i = 0; i < scheduler->threads.count; i++)
        pthread_join(scheduler->threads.items[i], NULL);
    pthread_cond_destroy(&scheduler->changed);
    pthread_mutex_destroy(&scheduler->lock);
    task_settings_free(&scheduler->copy.settings);
    free(scheduler->threads.items);
    free(scheduler);
}
