/* The functions that PostgreSQL calls. Each tries the common case, and else calls its fallback. */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/syscache.h"

#include "attempts.h"
#include "compat.h"
#include "cursor.h"

PG_MODULE_MAGIC;

static bool is_enabled = true;

void _PG_init(void) /* NOLINT(bugprone-reserved-identifier) */
{
    DefineCustomBoolVariable("walroute.native", "Uses the C versions of walroute's hot calls.",
                             NULL, &is_enabled, true, PGC_USERSET, 0, NULL, NULL, NULL);
}

static HeapTuple catalog_row(FunctionCallInfo fcinfo)
{
    HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(fcinfo->flinfo->fn_oid));

    if (!HeapTupleIsValid(tuple))
        elog(ERROR, "cache lookup failed for function %u", fcinfo->flinfo->fn_oid);
    return tuple;
}

/* Its name is the same in every release, since a library may meet the SQL of another. */
static FmgrInfo *fallback_of(const Call *call)
{
    FmgrInfo *own = call->fcinfo->flinfo;

    if (!own->fn_extra) {
        HeapTuple tuple = catalog_row(call->fcinfo);
        Form_pg_proc function = (Form_pg_proc)GETSTRUCT(tuple);
        FmgrInfo *fallback = MemoryContextAlloc(own->fn_mcxt, sizeof(FmgrInfo));

        fmgr_info_cxt(call_find_function(call, psprintf("_%s_twin", call->name), function->pronargs,
                                         function->proargtypes.values, function->prorettype,
                                         function->proretset),
                      fallback, own->fn_mcxt);
        ReleaseSysCache(tuple);
        own->fn_extra = fallback;
    }
    return own->fn_extra;
}

static Datum call_fallback(const Call *call)
{
    FunctionCallInfo ours = call->fcinfo;
    FunctionCallInfo theirs = palloc(SizeForFunctionCallInfo(ours->nargs));
    Datum result;

    memcpy(theirs, ours, SizeForFunctionCallInfo(ours->nargs));
    theirs->flinfo = fallback_of(call);
    result = FunctionCallInvoke(theirs);
    ours->isnull = theirs->isnull;
    return result;
}

/* After an error the transaction's abort releases everything, and restores the user. */
static bool attempt_as(Oid owner, Call *call, Attempt attempt, Datum *result)
{
    Oid user;
    int context;
    bool done;

    GetUserIdAndSecContext(&user, &context);
    SetUserIdAndSecContext(owner, context | SECURITY_LOCAL_USERID_CHANGE);
    call->state = CreateExecutorState();
    call->results = MemoryContextSwitchTo(call->state->es_query_cxt);

    done = attempt(call, result) && !call->unfit;
    if (!done)
        call_give_up(call);

    cursors_close(call);
    tables_close(call);
    call_drop_snapshot(call);
    CommandCounterIncrement();
    MemoryContextSwitchTo(call->results);
    FreeExecutorState(call->state);
    SetUserIdAndSecContext(user, context);
    return done;
}

static Call call_of(FunctionCallInfo fcinfo, const char *name, Oid *owner)
{
    HeapTuple tuple = catalog_row(fcinfo);
    Call call = {fcinfo, name, .schema = ((Form_pg_proc)GETSTRUCT(tuple))->pronamespace};

    *owner = ((Form_pg_proc)GETSTRUCT(tuple))->proowner;
    ReleaseSysCache(tuple);
    return call;
}

static Datum run(FunctionCallInfo fcinfo, const char *name, int argument_count, Attempt attempt)
{
    Oid owner;
    Call call = call_of(fcinfo, name, &owner);
    Datum result = (Datum)0;

    if (attempt && is_enabled && fcinfo->nargs == argument_count && !XactReadOnly &&
        !IsInParallelMode() && !RecoveryInProgress() && attempt_as(owner, &call, attempt, &result))
        return result;
    return call_fallback(&call);
}

/* Every later release must have these symbols, since its library comes before its SQL. */

PG_FUNCTION_INFO_V1(walroute_produce);
Datum walroute_produce(PG_FUNCTION_ARGS)
{
    return run(fcinfo, "produce", 9, try_produce);
}

PG_FUNCTION_INFO_V1(walroute_produce_batch);
Datum walroute_produce_batch(PG_FUNCTION_ARGS)
{
    return run(fcinfo, "produce_batch", 9, try_produce_batch);
}

/* poll comes here too. A symbol of its own would be missing in a session that has loaded an earlier
 * library, which as it is calls the fallback. */
PG_FUNCTION_INFO_V1(walroute_receive);
Datum walroute_receive(PG_FUNCTION_ARGS)
{
    return PG_NARGS() == 6 ? run(fcinfo, "receive", 6, try_poll)
                           : run(fcinfo, "receive", 5, try_receive);
}

PG_FUNCTION_INFO_V1(walroute_ack);
Datum walroute_ack(PG_FUNCTION_ARGS)
{
    return run(fcinfo, "ack", 2, try_ack);
}

/* Only 0.2.0's SQL has this one. */
PG_FUNCTION_INFO_V1(walroute_write_batch);
Datum walroute_write_batch(PG_FUNCTION_ARGS)
{
    return run(fcinfo, "write_batch", 7, NULL);
}

PG_FUNCTION_INFO_V1(walroute_lease_to_emit);
Datum walroute_lease_to_emit(PG_FUNCTION_ARGS)
{
    return run(fcinfo, "lease_to_emit", 8, try_lease_to_emit);
}

PG_FUNCTION_INFO_V1(walroute_obstacle);
Datum walroute_obstacle(PG_FUNCTION_ARGS)
{
    Oid owner;
    Call call = call_of(fcinfo, "obstacle", &owner);
    Datum result = (Datum)0;

    attempt_as(owner, &call, try_obstacle, &result);
    return result;
}
