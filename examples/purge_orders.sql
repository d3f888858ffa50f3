-- job purge_orders
--   param   cutoff = "2022-01-01"
--
-- Written by `rowmill compile`. To change it, edit the job file.

-- ----------------------------------------------------------------------------
-- step purge
--   reads   order_lines, orders
--   writes  order_lines (delete; delete through a foreign key), orders (delete)
--   paced   chunk 8 ways, degree auto, waves 4 chunks, retry 3 backoff 1s

-- Each batch is one transaction, with its checkpoint. :lo and :hi are its ends; the first has no :lo.
CREATE TEMP TABLE rowmill_batch (id INTEGER PRIMARY KEY);

INSERT INTO rowmill_batch (id)
SELECT id FROM orders NOT INDEXED
WHERE id > :lo AND id <= :hi
  AND (placed_at < '2022-01-01');

DELETE FROM order_lines WHERE order_id IN (SELECT id FROM rowmill_batch);

DELETE FROM orders NOT INDEXED
WHERE id IN (SELECT id FROM rowmill_batch);

-- Where few rows match, they are found with no lock held, by an index if there is one,
SELECT id FROM orders
WHERE (placed_at < '2022-01-01');

-- and a batch may test just those again, with this in place of its first statement.
INSERT INTO rowmill_batch (id)
SELECT id FROM orders NOT INDEXED
WHERE id IN (SELECT r1 FROM rowmill_keys)
  AND (placed_at < '2022-01-01');

-- If one row has too many children for a batch, it is recorded as going, and they go first, :rows at a
-- time. Each of these picks the children of the row :key.
DELETE FROM order_lines
WHERE (order_id, line) IN (SELECT order_id, line FROM (
SELECT order_lines.order_id AS order_id, order_lines.line AS line FROM order_lines
WHERE order_id IN (SELECT id FROM rowmill_batch)
LIMIT :rows
) AS first_rows);

DELETE FROM order_lines
WHERE (order_id, line) IN (SELECT order_id, line FROM (
SELECT order_id AS order_id, line AS line FROM order_lines
WHERE order_id IN (SELECT id FROM orders WHERE id = :key1)
LIMIT :rows
) AS first_rows);

-- ----------------------------------------------------------------------------
-- step verify
--   after   purge
--   reads   orders

-- The job fails here if this returns a row.
SELECT id FROM orders WHERE placed_at < '2022-01-01';
