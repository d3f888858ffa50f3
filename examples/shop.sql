-- job shop
--   param   customers = 100000
--
-- Written by `rowmill compile`. To change it, edit the job file.

-- ----------------------------------------------------------------------------
-- step tables
--   writes  customers (create; insert), events (change of schema; create), ledger (create),
--           order_lines (create), orders (change of schema; create), regions (create; insert),
--           subscribers (create)

-- Not chunked: one transaction, which holds its locks for as long as it takes.
CREATE TABLE regions (id INTEGER PRIMARY KEY, name TEXT NOT NULL, keeps_history INTEGER NOT NULL);

CREATE TABLE customers (
  id INTEGER PRIMARY KEY,
  email TEXT NOT NULL,
  phone TEXT,
  region_id INTEGER NOT NULL REFERENCES regions,
  closed_at TEXT
);

CREATE TABLE orders (
  id INTEGER PRIMARY KEY,
  customer_id INTEGER NOT NULL REFERENCES customers,
  placed_at TEXT NOT NULL,
  cents INTEGER NOT NULL CHECK (cents >= 0)
);

CREATE INDEX orders_customer ON orders (customer_id);

CREATE TABLE order_lines (
  order_id INTEGER NOT NULL REFERENCES orders ON DELETE CASCADE,
  line INTEGER NOT NULL,
  sku TEXT NOT NULL,
  PRIMARY KEY (order_id, line)
) WITHOUT ROWID;

CREATE TABLE events (id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL, kind TEXT NOT NULL, at TEXT NOT NULL);

CREATE INDEX events_customer ON events (customer_id);

CREATE TABLE subscribers (id INTEGER PRIMARY KEY, email TEXT NOT NULL);

CREATE TABLE ledger (id INTEGER PRIMARY KEY, account INTEGER NOT NULL, at TEXT NOT NULL, cents INTEGER NOT NULL, balance INTEGER);

INSERT INTO regions VALUES (1, 'north', 1), (2, 'south', 0), (3, 'east', 1), (4, 'west', 0);

WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
INSERT INTO customers
SELECT i, 'Customer' || i || '@Example.com', printf('(555) %03d-%04d', i / 10000, i % 10000), i % 4 + 1, iif(i % 5 = 0, '2023-06-30', NULL)
FROM n;

-- ----------------------------------------------------------------------------
-- step orders
--   after   tables
--   reads   customers
--   writes  orders (insert)
--   paced   chunk auto, degree auto, retry 3 backoff 1s

-- Each batch is one transaction, with its checkpoint. :lo and :hi are its ends; the first has no :lo.
WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 9)
INSERT INTO orders
SELECT c.id * 10 + i, c.id, date('2021-01-01', ((c.id * 37 + i * 149) % 1460) || ' days'), iif(c.id % 50000 = 7 AND i = 0, 40, 500 + (c.id * 613 + i) % 20000)
FROM customers c NOT INDEXED CROSS JOIN n
WHERE likelihood(c.id > :lo, 0.03) AND likelihood(c.id <= :hi, 0.03)
ORDER BY c.id;

-- ----------------------------------------------------------------------------
-- step order_lines
--   after   orders
--   reads   orders, regions
--   writes  order_lines (insert)
--   paced   chunk auto, degree auto, retry 3 backoff 1s

-- Each batch is one transaction, with its checkpoint. :lo and :hi are its ends; the first has no :lo.
INSERT INTO order_lines SELECT o.id, r.id, 'SKU-' || (o.id * r.id % 9973) FROM orders o NOT INDEXED CROSS JOIN regions r WHERE likelihood(o.id > :lo, 0.03) AND likelihood(o.id <= :hi, 0.03)
  AND (r.id <= 2)
ORDER BY o.id;

-- Where few rows match, they are found with no lock held, by an index if there is one,
SELECT o.id AS id FROM orders o CROSS JOIN regions r WHERE r.id <= 2;

-- and a batch may test just those again, with this in place of its first statement.
INSERT INTO order_lines SELECT o.id, r.id, 'SKU-' || (o.id * r.id % 9973) FROM orders o NOT INDEXED CROSS JOIN regions r WHERE o.id IN (SELECT r1 FROM rowmill_keys)
  AND (r.id <= 2)
ORDER BY o.id;

-- ----------------------------------------------------------------------------
-- step events
--   after   order_lines
--   reads   orders, regions
--   writes  events (insert)
--   paced   chunk auto, degree auto, retry 3 backoff 1s

-- Each batch is one transaction, with its checkpoint. :lo and :hi are its ends; the first has no :lo.
INSERT INTO events (customer_id, kind, at)
SELECT o.customer_id, iif(r.id = 1, 'login', 'search'), o.placed_at FROM orders o NOT INDEXED CROSS JOIN regions r WHERE likelihood(o.id > :lo, 0.03) AND likelihood(o.id <= :hi, 0.03)
  AND (r.id <= 2)
ORDER BY o.id;

-- Where few rows match, they are found with no lock held, by an index if there is one,
SELECT o.id AS id FROM orders o CROSS JOIN regions r WHERE r.id <= 2;

-- and a batch may test just those again, with this in place of its first statement.
INSERT INTO events (customer_id, kind, at)
SELECT o.customer_id, iif(r.id = 1, 'login', 'search'), o.placed_at FROM orders o NOT INDEXED CROSS JOIN regions r WHERE o.id IN (SELECT r1 FROM rowmill_keys)
  AND (r.id <= 2)
ORDER BY o.id;

-- ----------------------------------------------------------------------------
-- step ledger
--   after   events
--   reads   orders
--   writes  ledger (insert)
--   paced   chunk auto, degree auto, retry 3 backoff 1s

-- Each batch is one transaction, with its checkpoint. :lo and :hi are its ends; the first has no :lo.
INSERT INTO ledger (account, at, cents) SELECT id % 997, placed_at, iif(id % 3 = 0, -cents, cents) FROM orders NOT INDEXED
WHERE id > :lo AND id <= :hi
ORDER BY orders.id;

-- ----------------------------------------------------------------------------
-- step subscribers
--   after   ledger
--   reads   customers
--   writes  subscribers (insert)
--   paced   chunk auto, degree auto, retry 3 backoff 1s

-- Each batch is one transaction, with its checkpoint. :lo and :hi are its ends; the first has no :lo.
INSERT INTO subscribers (email) SELECT 'reader' || (id * 3 / 4) || '@example.com' FROM customers NOT INDEXED
WHERE id > :lo AND id <= :hi
ORDER BY customers.id;
