-- Which roles may use this folder's functions and views. install/rights.sql grants it.

INSERT INTO _objects_duties (roles, names) VALUES
    ('{monitor, admin}', '{maintenance_status}'),
    ('{producer, admin}', '{cancel}'),
    ('{admin}',
     '{destroy_stream, suspend_maintenance, unsuspend_maintenance, destroy_consumer, discard_missing, skip, erase,
       skip_deliveries, list_cancelled}'),
    ('{router}',
     '{_check_in, _passes, _begin_pass, _do_step, _end_pass, _settle_ids, _missing_partitions, _make_partition,
       _sweep_checkpoints, _purge_destroyed}');
