-- A producer's cancel may leave the audit log with its stream's messages.
-- Which earlier cancels were a producer's is not known, so they keep their year.

ALTER TABLE _action ADD COLUMN expires_with integer;
CREATE INDEX ON _action (expires_with, logged_at) WHERE expires_with IS NOT NULL;
