/* walroute status: the router, the backlogs and the alerts on one screen. */
#include <stdio.h>
#include <unistd.h>

#include "cli/commands/nouns.h"
#include "cli/query.h"
#include "cli/report.h"

#define WATCH_EVERY_MS 2000
#define CLEAR_SCREEN "\033[H\033[2J"

typedef struct Section {
    const char *name;
    Shape shape;
    const char *sql;
    const char *only_if; /* a query. A section that has one is also left out of text when empty. */
} Section;

static const Section sections[] = {
    {"router", SHAPE_RECORD, "SELECT * FROM walroute.router_status", NULL},
    {"streams", SHAPE_ROWS, "SELECT * FROM walroute._stream_overview()", NULL},
    {"groups", SHAPE_ROWS,
     "SELECT stream, consumer_group, ready, leased, retrying, delayed, dead, date_trunc('second', "
     "oldest_ready_age) AS oldest_ready_age,"
     "       instances, history_left, paused FROM walroute.consumer_status "
     "WHERE ready + leased + retrying + delayed + dead > 0 OR paused OR (stream, consumer_group) "
     "NOT IN"
     "  (SELECT stream, 'endpoint/' || endpoint FROM walroute.endpoints) ORDER BY 1, 2",
     NULL},
    {"captures", SHAPE_ROWS,
     "SELECT source, stream, backfilling, backfilled, problem FROM walroute.captures ORDER BY 1",
     "SELECT has_table_privilege('walroute.captures', 'SELECT')"},
    {"alerts", SHAPE_ROWS,
     "SELECT alert, stream, consumer_group, date_trunc('second', since) AS since, message, hint "
     "FROM walroute.list_alerts()",
     NULL},
    {"audit", SHAPE_ROWS,
     "SELECT logged_at, role, action, stream, consumer_group, messages FROM walroute.audit_log "
     "ORDER BY id DESC LIMIT 5",
     "SELECT has_table_privilege('walroute.audit_log', 'SELECT')"},
};

static bool add_section(Db *db, const Section *section, bool json, Buffer *out, Error *error)
{
    size_t heading = out->length;
    size_t start;
    int rows;

    if (json)
        buffer_printf(out, "%s\"%s\":", heading ? "," : "{", section->name);
    else
        buffer_printf(out, "%s== %s\n", heading ? "\n" : "", section->name);
    start = out->length;
    if (!output_query(db, &(Query){section->sql, 0, NULL}, section->shape, json, out, &rows, error))
        return false;
    if (rows == 0 && !json) {
        buffer_truncate(out, section->only_if ? heading : start);
        buffer_append_text(out, section->only_if ? "" : "none\n");
    }
    return true;
}

static bool render(Db *db, bool json, Buffer *out, Error *error)
{
    for (const Section *section = sections; section < sections + COUNT_OF(sections); section++) {
        bool shown = true;

        if ((section->only_if &&
             !db_answer(db_query(db, section->only_if, 0, NULL, error), &shown)) ||
            (shown && !add_section(db, section, json, out, error)))
            return false;
    }
    buffer_append_text(out, json ? "}\n" : "");
    return true;
}

static bool show(const Invocation *call, const Stop *stop, const char *prefix, Error *error)
{
    Buffer out = {0};
    Db *db = call_connect(call, stop, error);
    bool ok = db && query_begin(db, error) && render(db, call->json, &out, error) &&
              db_run(db, "COMMIT", error);

    if (ok)
        printf("%s%s", prefix, out.data);
    db_close(db);
    buffer_free(&out);
    return ok;
}

static int run_status(const Invocation *call)
{
    const Stop *stop = call_option(call, "watch") ? stop_on_signals() : NULL;
    const char *prefix = stop && !call->json && isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "";
    Error error;

    if (!show(call, stop, prefix, &error))
        return error.kind == ERROR_STOPPED ? EXIT_DONE : report_failure(&error);
    while (stop && fflush(stdout) == 0 && stop_sleep(stop, WATCH_EVERY_MS))
        if (!show(call, stop, prefix, &error) && error.kind != ERROR_STOPPED)
            report_failure(&error);
    return EXIT_DONE;
}

const Command status_commands[] = {
    {"status", "", "show the router, the streams, each group's backlog and alerts", run_status,
     NULL, (const Option[]){{"watch", NULL, "again every two seconds"}, {0}}},
    {0},
};
