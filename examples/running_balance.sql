-- job running_balance
--
-- Written by `rowmill compile`. To change it, edit the job file.

-- ----------------------------------------------------------------------------
-- step balance
--   reads   ledger
--   writes  ledger (update balance)
--   paced   chunk 4 ways, degree auto, retry 3 backoff 1s

-- First these keys are saved, sorted by account, in short batches. Each batch lists its share in
-- rowmill_keys, and skips any row that has changed since in a column that picked it.
SELECT id FROM ledger;

-- Each batch is one transaction, with its checkpoint.
CREATE TEMP TABLE rowmill_batch (id INTEGER PRIMARY KEY);

INSERT INTO rowmill_batch (id)
SELECT id FROM ledger NOT INDEXED
WHERE id IN (SELECT r1 FROM rowmill_keys);

SELECT id, account, cents FROM ledger NOT INDEXED
WHERE id IN (SELECT id FROM rowmill_batch)
ORDER BY ledger.account, ledger.at, ledger.id, ledger.id;

-- Those rows go through this command, with no lock held:
--   $ python3 running_balance.py

-- If the rows still read the same, this runs for each line that it printed.
UPDATE ledger SET balance = :balance WHERE id IN (SELECT id FROM rowmill_batch)
  AND (id = :id);

-- ----------------------------------------------------------------------------
-- step verify
--   after   balance
--   reads   ledger

-- The job fails here if this returns a row.
SELECT id FROM (SELECT id, balance, sum(cents) OVER (PARTITION BY account ORDER BY at, id) AS wanted FROM ledger)
WHERE balance IS NOT wanted;
