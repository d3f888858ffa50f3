-- job monthly_totals
--
-- Written by `rowmill compile`. To change it, edit the job file.

-- ----------------------------------------------------------------------------
-- step prepare
--   writes  monthly_totals (create)

-- Not chunked: one transaction, which holds its locks for as long as it takes.
CREATE TABLE monthly_totals (month TEXT, region TEXT, orders INTEGER, cents INTEGER, mean REAL, PRIMARY KEY (month, region));

-- ----------------------------------------------------------------------------
-- step total
--   after   prepare
--   reads   customers, orders, regions
--   writes  monthly_totals (insert)
--   paced   chunk 8 ways, degree auto, retry 3 backoff 1s

-- The statement is split into partial aggregates and a merge, since only that needs all the rows.

-- Each batch is one transaction, with its checkpoint. :lo and :hi are its ends; the first has no :lo.
INSERT INTO rowmill_partials
SELECT substr(o.placed_at, 1, 7), r.name, count(*), sum(o.cents), total(o.cents), count(o.cents)
FROM orders o NOT INDEXED
JOIN customers c ON c.id = o.customer_id
JOIN regions r ON r.id = c.region_id
WHERE likelihood(o.id > :lo, 0.03) AND likelihood(o.id <= :hi, 0.03)
GROUP BY 1, 2;

-- At the end one transaction merges rowmill_partials (group_1, group_2 TEXT, count_3, sum_4, sum_5,
-- count_6). It holds its locks for as long as it takes.
INSERT INTO monthly_totals
SELECT group_1 AS month, group_2, coalesce(sum(count_3), 0), sum(sum_4), (sum(sum_5) / nullif(sum(count_6), 0))
FROM rowmill_partials
GROUP BY group_1, group_2;

-- Where few rows match, they are found with no lock held, by an index if there is one,
SELECT o.id AS id FROM orders o
JOIN customers c ON c.id = o.customer_id
JOIN regions r ON r.id = c.region_id
WHERE 1 = 1;

-- and a batch may test just those again, with this in place of its first statement.
INSERT INTO rowmill_partials
SELECT substr(o.placed_at, 1, 7), r.name, count(*), sum(o.cents), total(o.cents), count(o.cents)
FROM orders o NOT INDEXED
JOIN customers c ON c.id = o.customer_id
JOIN regions r ON r.id = c.region_id
WHERE o.id IN (SELECT r1 FROM rowmill_keys)
GROUP BY 1, 2;
