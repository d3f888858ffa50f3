-- job dedupe
--
-- Written by `rowmill compile`. To change it, edit the job file.

-- ----------------------------------------------------------------------------
-- step dedupe
--   reads   subscribers
--   writes  subscribers (delete)
--   paced   chunk 4 ways, degree auto, retry 3 backoff 1s

-- The rows to delete are saved before the first change, since the statement reads what it writes.

-- This reads one snapshot, and keeps no writer out. Each batch lists its share of rowmill_picks in
-- rowmill_keys. It skips a row whose digest has changed since.
CREATE TABLE rowmill_picks (k1 INTEGER PRIMARY KEY, r1 INTEGER, digest INTEGER);

INSERT INTO rowmill_picks
SELECT subscribers.id, subscribers.id, rowmill_digest(subscribers.email)
FROM subscribers
WHERE (id NOT IN (SELECT min(id) FROM subscribers GROUP BY email))
ORDER BY subscribers.id;

-- Each batch is one transaction, with its checkpoint.
DELETE FROM subscribers NOT INDEXED
WHERE id IN (SELECT r1 FROM rowmill_keys);

-- ----------------------------------------------------------------------------
-- step verify
--   after   dedupe
--   reads   subscribers

-- The job fails here if this returns a row.
SELECT email FROM subscribers GROUP BY email HAVING count(*) > 1;
