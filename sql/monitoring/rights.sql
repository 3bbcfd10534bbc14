-- Which roles may use this folder's functions and views. install/rights.sql grants it.

INSERT INTO _objects_duties (roles, names) VALUES
    ('{producer, consumer, monitor, admin}', '{test_route, explain_route}'),
    ('{consumer, admin}', '{messages, dead_letters, list_messages}'),
    ('{consumer, monitor, admin}',
     '{explain_delivery, deliveries, bindings, declared_sets, consumer_status, router_status, leases,
       dead_deliveries, error_kind, list_attempts, stream_totals, consumer_totals, tenant_status, endpoints, consumer_history,
       summarize_samples}'),
    ('{monitor, admin}',
     '{stream_health, stream_metrics, alerts, list_alerts, junctions, routes, emitters, _stream_overview, _graph, trace,
       captures}'),
    ('{admin}', '{_topology, _topology_snapshot, _topology_changes}'),
    ('{monitor, admin, router}', '{_checks, _slow_checks}'),
    ('{router}', '{_announce_alerts, _take_samples, _gauges}');
