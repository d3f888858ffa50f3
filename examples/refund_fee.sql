-- job refund_fee
--   param   fee = 150
--   undo    each batch saves what it changes, deleted rows too, until the next run or `forget`
--
-- Written by `rowmill compile`. To change it, edit the job file.
-- :now is the moment at which the run started.

-- ----------------------------------------------------------------------------
-- step prepare
--   writes  refunds (create)
--   allow   irreversible: "the table stays, empty"

-- Not chunked: one transaction, which holds its locks for as long as it takes.
CREATE TABLE IF NOT EXISTS refunds (order_id INTEGER PRIMARY KEY, cents_before INTEGER NOT NULL, at TEXT NOT NULL);

-- ----------------------------------------------------------------------------
-- step refund
--   after   prepare
--   reads   orders
--   writes  orders (update cents), refunds (insert)
--   saves   refunds (whole rows), orders (id, cents)
--   paced   chunk 10 ways, degree auto, waves 1 then 3 chunks, retry 3 backoff 1s,
--           on error skip rows up to 10

-- Each batch is one transaction, with its checkpoint. :lo and :hi are its ends; the first has no :lo.
CREATE TEMP TABLE rowmill_batch (id INTEGER PRIMARY KEY);

INSERT INTO rowmill_batch (id)
SELECT id FROM orders NOT INDEXED
WHERE id > :lo AND id <= :hi
  AND (placed_at BETWEEN '2021-01-01' AND '2021-12-31');

INSERT INTO refunds SELECT id, cents, datetime(:now) FROM orders NOT INDEXED
WHERE id IN (SELECT id FROM rowmill_batch)
ORDER BY orders.id;

UPDATE orders NOT INDEXED SET cents = cents - 150
WHERE id IN (SELECT id FROM rowmill_batch);

-- Where few rows match, they are found with no lock held, by an index if there is one,
SELECT id FROM orders
WHERE (placed_at BETWEEN '2021-01-01' AND '2021-12-31');

-- and a batch may test just those again, with this in place of its first statement.
INSERT INTO rowmill_batch (id)
SELECT id FROM orders NOT INDEXED
WHERE id IN (SELECT r1 FROM rowmill_keys)
  AND (placed_at BETWEEN '2021-01-01' AND '2021-12-31');

-- After each wave, the job fails if this returns a row.
SELECT o.id FROM refunds r JOIN orders o ON o.id = r.order_id WHERE o.cents >= r.cents_before;
