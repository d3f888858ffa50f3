-- job nightly_purge
--   param   days = 90
--
-- Written by `rowmill compile`. To change it, edit the job file.
-- :now is the moment at which the run started.

-- ----------------------------------------------------------------------------
-- step purge
--   reads   events
--   writes  events (delete)
--   paced   chunk 4 ways, degree auto, retry 3 backoff 1s, window 22:00..06:00

-- Each batch is one transaction, with its checkpoint. :lo and :hi are its ends; the first has no :lo.
DELETE FROM events NOT INDEXED
WHERE id > :lo AND id <= :hi
  AND (kind = 'search' AND at < date(:now, (-90) || ' days'));

-- Where few rows match, they are found with no lock held, by an index if there is one,
SELECT events.id AS id FROM events
WHERE (kind = 'search' AND at < date(:now, (-90) || ' days'));

-- and a batch may test just those again, with this in place of its first statement.
DELETE FROM events NOT INDEXED
WHERE id IN (SELECT r1 FROM rowmill_keys)
  AND (kind = 'search' AND at < date(:now, (-90) || ' days'));
