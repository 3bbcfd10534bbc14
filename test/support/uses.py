"""A use of each public function and view."""
import psycopg

from routers import Router

# A use of each that succeeds, and the roles that may make it. :lease is a live lease.
USES = {
    "PCMAR": ["version()"],
    "PCMA": [
        "get_stream('s')",
        "wait_routed('1ms')",
        "test_route('s', 'k')",
        "explain_route('s', 'k')",
        "test_routing('k')",
        "validate_routing_key('k')",
        "validate_topic_pattern('k.#')",
        "cron_times('@daily')",
        "stream_config",
        "schemas",
    ],
    "PA": [
        "produce('s', '{}', 'k', '{}', 'key', 'once', compaction_rank => 2)",
        "produce_batch('typed', ARRAY['{\"n\": 1}'::pg_catalog.jsonb])",
        "send_topic('k', '{}')",
        "send_topic('k', '{}', 1)",
        "send_topic('k', '{}', '{}', 1)",
        *(
            f"send_batch_topic('k', '{{1}}'{rest})"
            for rest in [
                "",
                ", headers => '{\"{}\"}'",
                ", 1",
                ", pg_catalog.now()",
                ", NULL, 1",
                ", NULL, pg_catalog.now()",
                ", '1'::pg_catalog.text",
                ", NULL, '1'::pg_catalog.text",
            ]
        ),
        "lock_compaction_head('s', 'key')",
        "cancel('s', '{4}')",
        "capture_table('public.captured', 's', '{id}')",
        "alter_capture('public.captured', true)",
        "backfill('public.captured')",
        "release_table('public.captured')",
        "register_schedule('new', 's', '@daily')",
        *(f"{verb}_schedule('nightly')" for verb in ["run", "pause", "resume", "destroy"]),
    ],
    "PMA": ["schedules"],
    "PCA": ["compaction_head('s', 'key')", "route_now()"],
    "CA": [
        "register_consumer('s', 'new', '{a.*}', filter => '$.payload == 1')",
        "ensure_consumer('s', 'g', 'beginning', 'none')",
        "heartbeat('s', 'g', 'i')",
        "release_instance('s', 'g', 'i')",
        "channel('s', 'g')",
        "receive('s', 'g')",
        "poll('s', 'g')",
        "ack(:lease)",
        "nack(:lease)",
        "postpone(:lease, '1s')",
        "extend_lease(:lease, '1h')",
        "alter_consumer('s', 'g', 7, '2s', '3s', false, true)",
        "set_flow('s', 'g', rate => 5)",
        "register_endpoint('new', 's', 'hooks', 'https://127.0.0.1/', '{k}')",
        "rotate_endpoint_secret('hook')",
        "enable_endpoint('hook')",
        "destroy_endpoint('hook')",
        "create('new')",
        "bind_topic('a.*', 'q')",
        "unbind_topic('#', 'q')",
        "compaction_heads('s')",
        "key_messages('s', 'key')",
        "list_messages('s')",
        "messages",
        "dead_letters",
        "message_log_1",
    ],
    "CMA": [
        "get_binding('s', 'g')",
        "list_consumers('s')",
        "list_topic_bindings()",
        "list_topic_bindings('q')",
        "explain_delivery('s', 'g', 1)",
        "consumer_group_config",
        "deliveries",
        "bindings",
        "declared_sets",
        "topic_bindings",
        "consumer_status",
        "router_status",
        "leases",
        "stream_totals",
        "endpoints",
        "flows",
        "tenant_status",
        "consumer_totals",
        "consumer_history",
        "summarize_samples('s', 'g')",
        "dead_deliveries",
        "error_kind('order 17')",
        "list_attempts('s', 1)",
        "binding_config_1",
        "binding_config_log_1",
        "delivery_log_1",
    ],
    "MA": [
        "stream_health('s')",
        "stream_metrics('s')",
        "alerts()",
        "list_alerts()",
        "audit_log",
        "access",
        "trace('s', 1)",
        "maintenance_status('s', 'janitor')",
        "migration_version('s')",
        "junctions",
        "routes",
        "emitters",
        "captures",
    ],
    "A": [
        "register_stream('new')",
        "rename_stream('s', 'new')",
        "destroy_stream('s', true)",
        "migrate_stream('s', 1)",
        "suspend_maintenance('s', 'janitor')",
        "unsuspend_maintenance('s', 'vacuum')",
        "destroy_consumer('s', 'g', true)",
        "drop_queue('q')",
        "redrive('s', 'g')",
        "discard('s', 'g')",
        "discard_missing('s')",
        "replay('s', 'g')",
        "redeliver('s', 'g', message_ids => '{1}')",
        "pause('s', 'g')",
        "resume('s', 'g')",
        "skip('s', 'g', pg_catalog.now())",
        "skip_deliveries('s', 'g', pg_catalog.now(), '{[1,3)}')",
        "list_cancelled('s')",
        "erase('s', message_key => 'key')",
        "revoke_lease(:lease)",
        "grant_access('outsider', 'consume', 's', 'g')",
        "revoke_access('outsider', 'monitor', 's')",
        "register_schema('typed', 'public.sample', 2)",
        "register_junction('new', '{s}')",
        "destroy_junction('j', true)",
        "register_route('j', 'out', 'new')",
        "destroy_route('j', 'out', true)",
        "register_emitter('new', 's', 'bus', 'c')",
        "destroy_emitter('e', true)",
    ],
}


def prepare_uses(db, own):
    """Makes all that USES needs, and something for each view to show. Returns the lease."""
    if not db.one("SELECT to_regrole('outsider')"):
        db.run("CREATE ROLE outsider")
    assert db.setup("s") == 1
    db.call("register_consumer", "s", "g", instance="i")
    for stream in ("typed", "in", "out"):
        db.setup(stream)
    db.run("CREATE TYPE sample AS (n integer); SET walroute.allow_destroy = on")
    db.call("register_schema", "typed", "sample")
    db.call("create", "q")
    db.call("bind_topic", "#", "q")
    db.call("produce", "s", {}, message_key="key", compaction_rank=1)
    db.call("set_flow", "s", "g", tenant_segment=1)
    db.produce("s", 3)
    router = own(Router(db)).start()
    db.routed()
    router.stop_and_leave()
    db.call("register_junction", "j", ["in"])
    db.call("register_route", "j", "out")
    db.call("register_emitter", "e", "in", "bus", "c")
    db.call("register_endpoint", "hook", "typed", "hooks", "https://127.0.0.1/", [])
    db.call("register_schedule", "nightly", "s", "@every 52w")
    db.call("nack", db.receive("s", "g", 1)[0].lease_id, terminal=True)
    db.run("CREATE TABLE captured (id integer PRIMARY KEY); ALTER TABLE captured OWNER TO walroute_producer")
    db.call("capture_table", "captured", "s")
    db.call("alter_consumer", "s", "g", max_attempts=6)
    db.call("_take_samples")
    return db.receive("s", "g", 1, lease="1h")[0].lease_id


def try_as(db, role, use, lease):
    """The rows that the use gives, or its error. It is rolled back."""
    try:
        with db.transaction(force_rollback=True):
            if "captured" in use:
                db.run(f"ALTER TABLE public.captured OWNER TO {role}")
            db.run(f"SET LOCAL ROLE {role}")
            return db.rows("SELECT * FROM walroute." + use.replace(":lease", f"'{lease}'"))
    except psycopg.Error as error:
        return error
