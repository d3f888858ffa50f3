-- State format 1, which the migrations beside this file bring up to date, in a new database too.
-- The application's own SQLite parses all of this, so it uses nothing newer than 3.8.
-- KEYVALUE stands for a column that keeps any key as it is. Times are ISO 8601 in UTC.
-- A released format cannot rename its columns. `StepRecord::read` and `ChunkRecord::read` give each its meaning.

CREATE TABLE rowmill_format (version BIGINT NOT NULL);

CREATE TABLE rowmill_run (
  job TEXT NOT NULL,
  run BIGINT NOT NULL,
  state TEXT NOT NULL,
  parameters TEXT NOT NULL,
  settings TEXT NOT NULL,
  redoing TEXT,
  started_at TEXT NOT NULL,
  ended_at TEXT,
  error TEXT,
  PRIMARY KEY (job, run)
);

CREATE TABLE rowmill_step (
  id BIGINT NOT NULL PRIMARY KEY,
  job TEXT NOT NULL,
  run BIGINT NOT NULL,
  name TEXT NOT NULL,
  place BIGINT NOT NULL,
  waits_for TEXT NOT NULL,
  kind TEXT NOT NULL,
  takes TEXT NOT NULL,
  does TEXT NOT NULL,
  state TEXT NOT NULL,
  walk TEXT,
  witness TEXT,
  digested TEXT,
  staged TEXT,
  ticket BIGINT NOT NULL DEFAULT 0,
  gated BIGINT NOT NULL DEFAULT 0,
  accepted BIGINT NOT NULL DEFAULT 0,
  started_at TEXT,
  ended_at TEXT
);

CREATE TABLE rowmill_chunk (
  step BIGINT NOT NULL,
  chunk BIGINT NOT NULL,
  wave BIGINT NOT NULL,
  lo TEXT,
  hi TEXT,
  lo_shown KEYVALUE,
  hi_shown KEYVALUE,
  reached TEXT,
  state TEXT NOT NULL DEFAULT 'pending',
  changed BIGINT NOT NULL DEFAULT 0,
  left_alone BIGINT NOT NULL DEFAULT 0,
  faults BIGINT NOT NULL DEFAULT 0,
  started_at TEXT,
  ended_at TEXT,
  error TEXT,
  PRIMARY KEY (step, chunk)
);

CREATE TABLE rowmill_skip (
  step BIGINT NOT NULL,
  id BIGINT NOT NULL,
  chunk BIGINT NOT NULL,
  is_chunk BIGINT NOT NULL,
  lo TEXT,
  hi TEXT,
  shown KEYVALUE,
  error TEXT NOT NULL,
  PRIMARY KEY (step, id)
);

CREATE VIEW rowmill_chunks AS
SELECT s.job AS job, s.run AS run, s.name AS step, c.chunk AS chunk, c.wave AS wave, c.lo_shown AS lo, c.hi_shown AS hi,
  c.state AS state, c.changed AS "rows",
  c.faults + CASE WHEN c.state IN ('failed', 'skipped') OR c.started_at IS NULL THEN 0 ELSE 1 END AS attempts,
  c.started_at AS started_at, c.ended_at AS ended_at,
  CASE WHEN c.state = 'done' THEN NULL ELSE c.error END AS error
FROM rowmill_step s JOIN rowmill_chunk c ON c.step = s.id;

CREATE VIEW rowmill_skipped AS
SELECT s.job AS job, s.run AS run, s.name AS step, k.shown AS "key", k.error AS error
FROM rowmill_step s JOIN rowmill_skip k ON k.step = s.id;
