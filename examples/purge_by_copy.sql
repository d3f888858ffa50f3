-- job purge_by_copy
--
-- Written by `rowmill compile`. To change it, edit the job file.

-- ----------------------------------------------------------------------------
-- step purge
--   reads   customers, events, regions
--   writes  events (rebuild)
--   paced   chunk 200 ways, degree auto, waves 30 chunks, retry 3 backoff 1s

-- The table is rebuilt.

-- One short transaction sets this up. Until the switch, all of it can be taken back.
CREATE TABLE rowmill_new_events (id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL, kind TEXT NOT NULL, at TEXT NOT NULL);

CREATE TABLE rowmill_index1_events (c1 COLLATE BINARY, c2 COLLATE BINARY, PRIMARY KEY (c1 COLLATE BINARY, c2 COLLATE BINARY)) WITHOUT ROWID;

CREATE TABLE rowmill_log_events (rowmill_k1 INTEGER, rowmill_place INTEGER PRIMARY KEY);

CREATE TABLE rowmill_due_events (rowmill_k1 INTEGER, PRIMARY KEY (rowmill_k1)) WITHOUT ROWID;

CREATE TRIGGER rowmill_preinsert_events BEFORE INSERT ON events BEGIN
  INSERT INTO rowmill_log_events (rowmill_k1) SELECT id FROM events WHERE id = NEW.id;
END;

CREATE TRIGGER rowmill_preupdate_events BEFORE UPDATE ON events BEGIN
  INSERT INTO rowmill_log_events (rowmill_k1) SELECT id FROM events WHERE id = OLD.id;
  INSERT INTO rowmill_log_events (rowmill_k1) SELECT id FROM events WHERE id = NEW.id;
END;

CREATE TRIGGER rowmill_predelete_events BEFORE DELETE ON events BEGIN
  INSERT INTO rowmill_log_events (rowmill_k1) SELECT id FROM events WHERE id = OLD.id;
END;

CREATE TRIGGER rowmill_insert_events AFTER INSERT ON events BEGIN
  INSERT INTO rowmill_log_events (rowmill_k1) SELECT id FROM events WHERE id = NEW.id;
END;

CREATE TRIGGER rowmill_update_events AFTER UPDATE ON events BEGIN
  INSERT INTO rowmill_log_events (rowmill_k1) SELECT id FROM events WHERE id = NEW.id;
END;

-- The rows are copied in batches, each with its checkpoint. :lo and :hi are a batch's ends.
INSERT OR ABORT INTO rowmill_new_events (id, customer_id, kind, at)
SELECT id, customer_id, kind, at FROM events NOT INDEXED
WHERE likelihood(id > :lo, 0.0001) AND likelihood(id <= :hi, 0.0001)
  AND (EXISTS (
  SELECT 1
  FROM customers c JOIN regions r ON r.id = c.region_id
  WHERE c.id = events.customer_id AND r.keeps_history AND c.closed_at IS NULL
));

-- The entries of an index are sorted with no lock held, and added in batches to a table with the same
-- b-tree. Once a checksum agrees, that is declared as this index, and gets any entries with NULLs in
-- batches.
INSERT INTO temp.rowmill_sorted
SELECT customer_id, id FROM rowmill_new_events NOT INDEXED
WHERE 1 = 1
  AND 1
ORDER BY 1 COLLATE BINARY, 2 COLLATE BINARY;

INSERT OR IGNORE INTO rowmill_index1_events
SELECT * FROM temp.rowmill_sorted WHERE rowid > :done AND rowid <= :done + :rows;

CREATE INDEX rowmill_index1_events ON rowmill_new_events (customer_id COLLATE BINARY)
WHERE (1) AND (1 OR 1);

-- The rows that the application has written meanwhile are removed and read again, :rows at a time.
INSERT OR IGNORE INTO rowmill_due_events SELECT rowmill_k1 FROM (SELECT * FROM rowmill_log_events ORDER BY rowmill_place LIMIT :rows);

DELETE FROM rowmill_new_events WHERE id IN (SELECT rowmill_k1 FROM (SELECT * FROM rowmill_log_events ORDER BY rowmill_place LIMIT :rows));

DELETE FROM rowmill_log_events WHERE rowmill_place <= (SELECT max(rowmill_place) FROM (SELECT * FROM rowmill_log_events ORDER BY rowmill_place LIMIT :rows));

INSERT OR ABORT INTO rowmill_new_events (id, customer_id, kind, at)
SELECT id, customer_id, kind, at FROM events NOT INDEXED
WHERE id IN (SELECT rowmill_k1 FROM (SELECT * FROM rowmill_due_events ORDER BY rowmill_k1 LIMIT :rows) AS rowmill_due)
  AND (EXISTS (
  SELECT 1
  FROM customers c JOIN regions r ON r.id = c.region_id
  WHERE c.id = events.customer_id AND r.keeps_history AND c.closed_at IS NULL
));
DELETE FROM rowmill_due_events WHERE rowmill_k1 IN (SELECT rowmill_k1 FROM (SELECT * FROM rowmill_due_events ORDER BY rowmill_k1 LIMIT :rows) AS rowmill_due);

-- The two tables are compared, a range of keys at a time. Any row that this finds is copied again.
SELECT rowmill_k1 FROM (
SELECT wanted.rowmill_k1 FROM (
SELECT id AS rowmill_k1, +id AS rowmill_v1, +customer_id AS rowmill_v2, +kind AS rowmill_v3, +at AS rowmill_v4 FROM events NOT INDEXED
WHERE 1 = 1
  AND (EXISTS (
  SELECT 1
  FROM customers c JOIN regions r ON r.id = c.region_id
  WHERE c.id = events.customer_id AND r.keeps_history AND c.closed_at IS NULL
))
) AS wanted LEFT JOIN (
SELECT id AS rowmill_k1, rowmill_new_events.id AS rowmill_v1, rowmill_new_events.customer_id AS rowmill_v2, rowmill_new_events.kind AS rowmill_v3, rowmill_new_events.at AS rowmill_v4 FROM rowmill_new_events
WHERE 1 = 1
) AS copied ON copied.rowmill_k1 = wanted.rowmill_k1
WHERE copied.rowmill_k1 IS NULL OR NOT ((copied.rowmill_v1 IS wanted.rowmill_v1 COLLATE BINARY AND copied.rowmill_v2 IS wanted.rowmill_v2 COLLATE BINARY AND copied.rowmill_v3 IS wanted.rowmill_v3 COLLATE BINARY AND copied.rowmill_v4 IS wanted.rowmill_v4 COLLATE BINARY))
) AS found
WHERE NOT (found.rowmill_k1 IN (SELECT rowmill_k1 FROM rowmill_due_events)
  OR found.rowmill_k1 IN (SELECT rowmill_k1 FROM rowmill_log_events));

SELECT rowmill_k1 FROM (
SELECT rowmill_k1 FROM (
SELECT id AS rowmill_k1, rowmill_new_events.id AS rowmill_v1, rowmill_new_events.customer_id AS rowmill_v2, rowmill_new_events.kind AS rowmill_v3, rowmill_new_events.at AS rowmill_v4 FROM rowmill_new_events
WHERE 1 = 1
) AS copied
WHERE NOT EXISTS (SELECT 1 FROM events NOT INDEXED WHERE id = copied.rowmill_k1 AND (EXISTS (
  SELECT 1
  FROM customers c JOIN regions r ON r.id = c.region_id
  WHERE c.id = events.customer_id AND r.keeps_history AND c.closed_at IS NULL
)))
) AS found
WHERE NOT (found.rowmill_k1 IN (SELECT rowmill_k1 FROM rowmill_due_events)
  OR found.rowmill_k1 IN (SELECT rowmill_k1 FROM rowmill_log_events));

-- One short transaction catches up for the last time, and switches to the new table.
CREATE VIEW rowmill_edit AS SELECT 1;

PRAGMA writable_schema = ON;

UPDATE sqlite_master SET rootpage = (SELECT sum(rootpage) FROM sqlite_master WHERE name IN ('events', 'rowmill_new_events') AND rootpage > 0) - rootpage
WHERE name IN ('events', 'rowmill_new_events') AND rootpage > 0;

UPDATE sqlite_master SET sql = 'CREATE TABLE events (id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL, kind TEXT NOT NULL, at TEXT NOT NULL)' WHERE name IN ('events') AND rootpage > 0;

INSERT INTO sqlite_master SELECT 'table', 'rowmill_old_events', 'rowmill_old_events', rootpage, 'CREATE TABLE rowmill_old_events (id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL, kind TEXT NOT NULL, at TEXT NOT NULL)'
FROM sqlite_master WHERE name IN ('rowmill_new_events') AND rootpage > 0;

DELETE FROM sqlite_master WHERE rowid = (SELECT min(rowid) FROM sqlite_master WHERE name IN ('rowmill_new_events') AND rootpage > 0);

UPDATE sqlite_master SET rootpage = (SELECT sum(rootpage) FROM sqlite_master WHERE name IN ('events_customer', 'rowmill_index1_events') AND rootpage > 0) - rootpage
WHERE name IN ('events_customer', 'rowmill_index1_events') AND rootpage > 0;

UPDATE sqlite_master SET sql = 'CREATE INDEX events_customer ON events (customer_id)' WHERE name IN ('events_customer') AND rootpage > 0;

INSERT INTO sqlite_master SELECT 'index', 'rowmill_old1_events', 'rowmill_old_events', rootpage, 'CREATE INDEX rowmill_old1_events ON rowmill_old_events (customer_id COLLATE BINARY)
WHERE (1) AND (1 OR 1)'
FROM sqlite_master WHERE name IN ('rowmill_index1_events') AND rootpage > 0;

DELETE FROM sqlite_master WHERE rowid = (SELECT min(rowid) FROM sqlite_master WHERE name IN ('rowmill_index1_events') AND rootpage > 0);

PRAGMA writable_schema = RESET;

DROP VIEW rowmill_edit;

-- The old b-trees are emptied in batches, and dropped.
