-- job quickstart
--   param   cutoff = "2024-04-01"
--   param   visitors = 100000
--
-- Written by `rowmill compile`. To change it, edit the job file.

-- ----------------------------------------------------------------------------
-- step tables
--   writes  views (create), visitors (create; insert)

-- Not chunked: one transaction, which holds its locks for as long as it takes.
CREATE TABLE visitors (id INTEGER PRIMARY KEY, email TEXT NOT NULL, country TEXT NOT NULL);

CREATE TABLE views (
  id INTEGER PRIMARY KEY,
  visitor_id INTEGER NOT NULL REFERENCES visitors,
  path TEXT NOT NULL,
  seen_at TEXT NOT NULL,
  country TEXT
);

WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
INSERT INTO visitors
SELECT i, 'visitor' || i || '@example.com', substr('USDEFRJPBRINGBNG', i * 7 % 8 * 2 + 1, 2) FROM n;

-- ----------------------------------------------------------------------------
-- step fill
--   after   tables
--   reads   visitors
--   writes  views (insert)
--   paced   chunk auto, degree auto, retry 3 backoff 1s

-- Each batch is one transaction, with its checkpoint. :lo and :hi are its ends; the first has no :lo.
-- Thirty views for each visitor, spread over 2024.
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30)
INSERT INTO views (visitor_id, path, seen_at)
SELECT v.id, '/products/' || ((v.id * 31 + i * 17) % 5000), datetime(1704067200 + (v.id * 7919 + i * 1047299) % 31622400, 'unixepoch')
FROM visitors v NOT INDEXED CROSS JOIN n
WHERE likelihood(v.id > :lo, 0.03) AND likelihood(v.id <= :hi, 0.03)
ORDER BY v.id;

-- ----------------------------------------------------------------------------
-- step purge
--   after   fill
--   reads   views
--   writes  views (delete)
--   paced   chunk auto, degree auto, retry 3 backoff 1s

-- Each batch is one transaction, with its checkpoint. :lo and :hi are its ends; the first has no :lo.
DELETE FROM views NOT INDEXED
WHERE id > :lo AND id <= :hi
  AND (seen_at < '2024-04-01');

-- Where few rows match, they are found with no lock held, by an index if there is one,
SELECT views.id AS id FROM views
WHERE (seen_at < '2024-04-01');

-- and a batch may test just those again, with this in place of its first statement.
DELETE FROM views NOT INDEXED
WHERE id IN (SELECT r1 FROM rowmill_keys)
  AND (seen_at < '2024-04-01');

-- ----------------------------------------------------------------------------
-- step backfill
--   after   purge
--   reads   views, visitors
--   writes  views (update country)
--   paced   chunk auto, degree auto, retry 3 backoff 1s

-- Each batch is one transaction, with its checkpoint. :lo and :hi are its ends; the first has no :lo.
UPDATE views NOT INDEXED SET country = (SELECT country FROM visitors WHERE visitors.id = views.visitor_id)
WHERE id > :lo AND id <= :hi;

-- ----------------------------------------------------------------------------
-- step verify
--   after   backfill
--   reads   views

-- The job fails here if this returns a row.
SELECT id, seen_at, country FROM views WHERE seen_at < '2024-04-01' OR country IS NULL;
