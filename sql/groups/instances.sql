-- The live workers of a group, whose set another declaration has to wait for.

CREATE VIEW _live_instance AS
SELECT DISTINCT i.group_id, i.name
FROM _instance i JOIN _group g ON g.id = i.group_id AND g.declaration_id = i.declaration_id
WHERE i.expires_at > clock_timestamp();

CREATE FUNCTION _add_instance(g _group, instance text, ttl interval) RETURNS void
LANGUAGE sql BEGIN ATOMIC
    INSERT INTO _instance (group_id, name, declaration_id, ttl, expires_at)
    VALUES (g.id, instance, g.declaration_id, ttl, _after(clock_timestamp(), ttl));
END;

-- A busy worker adds a row only once a twentieth of the time has gone.
CREATE FUNCTION _renew_instance(g _group, instance text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    latest walroute._instance;
BEGIN
    SELECT * INTO latest FROM walroute._instance i
    WHERE i.group_id = g.id AND i.name = instance AND i.declaration_id = g.declaration_id
    ORDER BY i.expires_at DESC LIMIT 1;
    IF latest.expires_at < clock_timestamp() + latest.ttl * 0.95 THEN
        PERFORM walroute._add_instance(g, instance, latest.ttl);
    END IF;
    RETURN latest.group_id IS NOT NULL;
END
$$;

CREATE FUNCTION heartbeat(stream text, consumer_group text, instance text) RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN _renew_instance(_group_for('heartbeat', stream, consumer_group), instance);

CREATE FUNCTION release_instance(stream text, consumer_group text, instance text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g walroute._group := walroute._group_for('release_instance', stream, consumer_group);
BEGIN
    DELETE FROM walroute._instance i WHERE i.group_id = g.id AND i.name = instance;
    RETURN FOUND;
END
$$;
