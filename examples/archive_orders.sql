-- job archive_orders
--   param   cutoff = "2022-01-01"
--   attach  archive "{{ db_name }}-archive.db"
--
-- Written by `rowmill compile`. To change it, edit the job file.

-- ----------------------------------------------------------------------------
-- step archive
--   reads   order_lines, orders
--   writes  archive.order_lines (insert), archive.orders (insert),
--           order_lines (delete; delete through a foreign key), orders (delete)
--   paced   chunk 4 ways, degree auto, retry 3 backoff 1s

-- A destination that is missing is made.
CREATE TABLE IF NOT EXISTS archive.orders (
  id INTEGER,
  customer_id INTEGER,
  placed_at TEXT,
  cents INTEGER
);

CREATE INDEX IF NOT EXISTS archive.orders_key ON orders (id);

CREATE TABLE IF NOT EXISTS archive.order_lines (
  order_id INTEGER,
  line INTEGER,
  sku TEXT
);

CREATE INDEX IF NOT EXISTS archive.order_lines_key ON order_lines (order_id, line);

-- Each batch is one transaction, with its checkpoint. :lo and :hi are its ends; the first has no :lo.
CREATE TEMP TABLE rowmill_batch (id INTEGER PRIMARY KEY);

INSERT INTO rowmill_batch (id)
SELECT id FROM orders NOT INDEXED
WHERE id > :lo AND id <= :hi
  AND (placed_at < '2022-01-01');

INSERT INTO archive.orders (id, customer_id, placed_at, cents)
SELECT id, customer_id, placed_at, cents FROM orders
WHERE id IN (SELECT id FROM rowmill_batch);

INSERT INTO archive.order_lines (order_id, line, sku)
SELECT order_id, line, sku FROM order_lines
WHERE order_id IN (SELECT id FROM rowmill_batch);

DELETE FROM order_lines
WHERE order_id IN (SELECT id FROM rowmill_batch);

DELETE FROM orders
WHERE id IN (SELECT id FROM rowmill_batch);

-- The copies are committed to the other file first, and taken back if the deletes are not. A batch
-- fails unless it copies exactly the rows that it deletes.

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
INSERT INTO rowmill_rows_1 (order_id, line)
SELECT order_id, line FROM order_lines
WHERE order_id IN (SELECT id FROM orders WHERE id = :key1)
LIMIT :rows;

-- ----------------------------------------------------------------------------
-- step verify
--   after   archive
--   reads   orders

-- The job fails here if this returns a row.
SELECT id FROM orders WHERE placed_at < '2022-01-01';
