-- Which roles may use this folder's functions and views. install/rights.sql grants it.

INSERT INTO _objects_duties (roles, names) VALUES
    ('{producer, consumer, monitor, admin}', '{get_stream, stream_config, schemas}'),
    ('{producer, admin}', '{produce, produce_batch, _produce_once, compaction_head, lock_compaction_head}'),
    ('{consumer, admin}', '{compaction_head, compaction_heads, key_messages}'),
    ('{monitor, admin}', '{migration_version, _stream_settings}'),
    ('{admin}', '{register_stream, rename_stream, migrate_stream}'),
    ('{owner}', '{_idempotency_key}');
