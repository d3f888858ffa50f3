-- job purge_by_copy
--
-- Written by `rowmill compile`. To change it, edit the job file.

-- ----------------------------------------------------------------------------
-- step prepare
--   writes  events_kept (create)

-- Not chunked: one transaction, which holds its locks for as long as it takes.
CREATE TABLE events_kept (id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL, kind TEXT NOT NULL, at TEXT NOT NULL);

-- ----------------------------------------------------------------------------
-- step copy
--   after   prepare
--   reads   customers, events, regions
--   writes  events_kept (insert)
--   paced   chunk 200 ways, degree auto, waves 30 chunks, retry 3 backoff 1s

-- Each batch is one transaction, with its checkpoint. :lo and :hi are its ends; the first has no :lo.
INSERT INTO events_kept
SELECT e.*
FROM events e NOT INDEXED
JOIN customers c ON c.id = e.customer_id
JOIN regions r ON r.id = c.region_id
WHERE likelihood(e.id > :lo, 0.03) AND likelihood(e.id <= :hi, 0.03)
  AND (r.keeps_history AND c.closed_at IS NULL)
ORDER BY e.id;

-- Where few rows match, they are found with no lock held, by an index if there is one,
SELECT e.id AS id FROM events e
JOIN customers c ON c.id = e.customer_id
JOIN regions r ON r.id = c.region_id
WHERE r.keeps_history AND c.closed_at IS NULL;

-- and a batch may test just those again, with this in place of its first statement.
INSERT INTO events_kept
SELECT e.*
FROM events e NOT INDEXED
JOIN customers c ON c.id = e.customer_id
JOIN regions r ON r.id = c.region_id
WHERE e.id IN (SELECT r1 FROM rowmill_keys)
  AND (r.keeps_history AND c.closed_at IS NULL)
ORDER BY e.id;

-- ----------------------------------------------------------------------------
-- step count
--   after   copy
--   reads   customers, events, events_kept, regions

-- The job fails here if this returns a row.
SELECT wanted, copied
FROM (SELECT count(*) AS copied FROM events_kept), (
  SELECT count(*) AS wanted
  FROM events e JOIN customers c ON c.id = e.customer_id JOIN regions r ON r.id = c.region_id
  WHERE r.keeps_history AND c.closed_at IS NULL
)
WHERE wanted <> copied;

-- ----------------------------------------------------------------------------
-- step swap
--   after   count
--   writes  events (change of schema; create; drop), events_kept (rename to events)
--   allow   swap: "the event collector is stopped for the whole job"

-- Not chunked: one transaction, which holds its locks for as long as it takes.
DROP TABLE events;

ALTER TABLE events_kept RENAME TO events;

CREATE INDEX events_customer ON events (customer_id);
