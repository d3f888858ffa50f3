-- job erase_customer
--   param   customer = 7
--
-- Written by `rowmill compile`. To change it, edit the job file.

-- ----------------------------------------------------------------------------
-- step erase
--   reads   customers
--   writes  customers (delete), order_lines (delete through a foreign key),
--           orders (delete through a foreign key)
--   paced   chunk auto, degree auto, retry 3 backoff 1s

-- These rows are deleted, with those that refer to them:
--   customers
--     orders, by customer_id
--       order_lines, by order_id

-- Each batch is one transaction, with its checkpoint. :lo and :hi are its ends; the first has no :lo.
CREATE TEMP TABLE rowmill_batch (id INTEGER PRIMARY KEY);

CREATE TEMP TABLE rowmill_rows_1 (id INTEGER PRIMARY KEY);

INSERT INTO rowmill_batch (id)
SELECT id FROM customers NOT INDEXED
WHERE likelihood(id > :lo, 0.0001) AND likelihood(id <= :hi, 0.0001)
  AND (id = 7);

INSERT INTO rowmill_rows_1 (id)
SELECT id FROM orders
WHERE customer_id IN (SELECT id FROM rowmill_batch)
  AND NOT EXISTS (SELECT 1 FROM rowmill_rows_1 AS listed WHERE listed.id = orders.id);

DELETE FROM order_lines
WHERE order_id IN (SELECT id FROM rowmill_rows_1);

DELETE FROM orders
WHERE id IN (SELECT id FROM rowmill_rows_1);

DELETE FROM customers
WHERE id IN (SELECT id FROM rowmill_batch);

-- Where few rows match, they are found with no lock held, by an index if there is one,
SELECT id FROM customers
WHERE (id = 7);

-- and a batch may test just those again, with this in place of its first statement.
INSERT INTO rowmill_batch (id)
SELECT id FROM customers NOT INDEXED
WHERE id IN (SELECT r1 FROM rowmill_keys)
  AND (id = 7);

-- If one row has too many children for a batch, it is recorded as going, and they go first, :rows at a
-- time. Each of these picks the children of the row :key.
INSERT INTO rowmill_rows_1 (id)
SELECT id FROM orders
WHERE customer_id IN (SELECT id FROM customers WHERE id = :key1)
LIMIT :rows;

DELETE FROM order_lines
WHERE (order_id, line) IN (SELECT order_id, line FROM (
SELECT order_id AS order_id, line AS line FROM order_lines
WHERE order_id IN (SELECT id FROM orders WHERE id = :key1)
LIMIT :rows
) AS first_rows);
