-- job add_column
--
-- Written by `rowmill compile`. To change it, edit the job file.

-- ----------------------------------------------------------------------------
-- step add
--   writes  orders (change of schema)

-- Not chunked: one transaction, which holds its locks for as long as it takes.
ALTER TABLE orders ADD COLUMN region_id INTEGER REFERENCES regions;

-- ----------------------------------------------------------------------------
-- step backfill
--   after   add
--   reads   customers, orders
--   writes  orders (update region_id)
--   paced   chunk 4 ways, degree auto, retry 3 backoff 1s, catch up

-- Each batch is one transaction, with its checkpoint. :lo and :hi are its ends; the first has no :lo.
UPDATE orders NOT INDEXED SET region_id = c.region_id FROM customers c WHERE likelihood(orders.id > :lo, 0.03) AND likelihood(orders.id <= :hi, 0.03)
  AND (orders.region_id IS NULL)
  AND (c.id = orders.customer_id);

-- Where few rows match, they are found with no lock held, by an index if there is one,
SELECT orders.id AS id FROM orders, customers c WHERE (orders.region_id IS NULL)
  AND (c.id = orders.customer_id);

-- and a batch may test just those again, with this in place of its first statement.
UPDATE orders NOT INDEXED SET region_id = c.region_id FROM customers c WHERE orders.id IN (SELECT r1 FROM rowmill_keys)
  AND (orders.region_id IS NULL)
  AND (c.id = orders.customer_id);

-- ----------------------------------------------------------------------------
-- step verify
--   after   backfill
--   reads   orders

-- The job fails here if this returns a row.
SELECT id FROM orders WHERE region_id IS NULL;
