-- job enrich
--
-- Written by `rowmill compile`. To change it, edit the job file.

-- ----------------------------------------------------------------------------
-- step normalise
--   reads   customers
--   writes  customers (update phone)
--   paced   chunk 4 ways, degree 4, retry 3 backoff 1s

-- Each batch is one transaction, with its checkpoint. :lo and :hi are its ends; the first has no :lo.
CREATE TEMP TABLE rowmill_batch (id INTEGER PRIMARY KEY);

INSERT INTO rowmill_batch (id)
SELECT id FROM customers NOT INDEXED
WHERE id > :lo AND id <= :hi
  AND (phone NOT LIKE '+%');

SELECT id, phone FROM customers NOT INDEXED
WHERE id IN (SELECT id FROM rowmill_batch)
ORDER BY customers.id;

-- Those rows go through this command, with no lock held:
--   $ python3 normalise_phone.py

-- If the rows still read the same, this runs for each line that it printed.
UPDATE customers SET phone = :phone WHERE id IN (SELECT id FROM rowmill_batch)
  AND (id = :id);

-- Where few rows match, they are found with no lock held, by an index if there is one,
SELECT id FROM customers
WHERE (phone NOT LIKE '+%');

-- and a batch may test just those again, with this in place of its first statement.
INSERT INTO rowmill_batch (id)
SELECT id FROM customers NOT INDEXED
WHERE id IN (SELECT r1 FROM rowmill_keys)
  AND (phone NOT LIKE '+%');
