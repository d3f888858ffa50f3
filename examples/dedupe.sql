-- job dedupe
--
-- Written by `rowmill compile`. To change it, edit the job file.

-- ----------------------------------------------------------------------------
-- step dedupe
--   reads   subscribers
--   writes  subscribers (delete)
--   paced   chunk 4 ways, degree auto, retry 3 backoff 1s

-- First these keys are saved, from one snapshot. Each batch lists its share in rowmill_keys, less any
-- row that has changed since.
SELECT id FROM subscribers
WHERE (id NOT IN (SELECT min(id) FROM subscribers GROUP BY email));

-- Each batch is one transaction, with its checkpoint.
DELETE FROM subscribers NOT INDEXED
WHERE id IN (SELECT r1 FROM rowmill_keys);

-- ----------------------------------------------------------------------------
-- step verify
--   after   dedupe
--   reads   subscribers

-- The job fails here if this returns a row.
SELECT email FROM subscribers GROUP BY email HAVING count(*) > 1;
