-- From state format 1 to 2. `StepRecord`, `ChunkRecord` and `RunRecord` say what each column means.
-- `objects.rs` adds the table `rowmill_object`.

ALTER TABLE rowmill_run ADD COLUMN session TEXT;
ALTER TABLE rowmill_run ADD COLUMN job_text TEXT;
ALTER TABLE rowmill_run ADD COLUMN has_saved_changes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE rowmill_run ADD COLUMN undoes BIGINT;

ALTER TABLE rowmill_step ADD COLUMN revision BIGINT NOT NULL DEFAULT 0;
ALTER TABLE rowmill_step ADD COLUMN is_saved BIGINT NOT NULL DEFAULT 0;
ALTER TABLE rowmill_step ADD COLUMN has_exact_digests BIGINT NOT NULL DEFAULT 0;
ALTER TABLE rowmill_step ADD COLUMN types TEXT;
ALTER TABLE rowmill_step ADD COLUMN archive TEXT;
ALTER TABLE rowmill_step ADD COLUMN narrowed_by TEXT;
ALTER TABLE rowmill_step ADD COLUMN phase TEXT;
ALTER TABLE rowmill_step ADD COLUMN prepared_for TEXT;

ALTER TABLE rowmill_chunk ADD COLUMN in_partition TEXT;
ALTER TABLE rowmill_chunk ADD COLUMN in_shard TEXT;
ALTER TABLE rowmill_chunk ADD COLUMN going TEXT;

ALTER TABLE rowmill_skip ADD COLUMN has_changed BIGINT NOT NULL DEFAULT 0;

-- Every batch looks up the first chunk of its step that has not ended.
CREATE INDEX rowmill_chunk_open ON rowmill_chunk (step, chunk) WHERE state <> 'done' AND state <> 'skipped';

UPDATE rowmill_format SET version = 2;
