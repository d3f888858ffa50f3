//! Gives a step its chunks, from its `chunk` clause and from how its rows are found.

use rowmill_compiler::base::limits;
use rowmill_compiler::catalog::distribution::Shard;
use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::KeyedSource;
use rowmill_compiler::job::pacing::{Chunking, Pacing};
use rowmill_compiler::program::plan::Chunk;

use super::approach::{Approach, Extent};
use super::matches::{IndexSearch, MOST_IN_A_CHUNK, ROWS_IN_A_PAGE};
use super::{Shares, Splitter, ranges, seek};
use crate::base::{Fault, FaultKind};
use crate::db::Connection;
use crate::engine::{Engine, FEW_PAGES, SizedPartition};

const CHUNKS_PER_WORKER: u64 = 8;
/// Each chunk of a pipe starts the program at least once.
const PIPE_CHUNKS_PER_WORKER: u64 = 4;
const LEAST_ROWS_IN_A_CHUNK: u64 = 100;
/// Each chunk repeats the search by an index, so fewer matches than this are not shared between workers.
const LEAST_SHARED_MATCHES: u64 = 5_000;

pub struct Planner<'a> {
    pub engine: &'a dyn Engine,
    pub approach: &'a Approach,
    pub pacing: &'a Pacing,
    pub degree: usize,
}

impl Planner<'_> {
    /// The chunks of the source as it is now.
    pub fn chunks(&self, connection: &mut dyn Connection) -> Result<Vec<Chunk>, Fault> {
        // Rows that are saved to be inserted have no order until then.
        if self.approach.chunked.inserts_saved_rows() {
            return self.numbered(vec![KeyRange::default()]);
        }
        self.numbered(self.ranges_of_source(connection)?)
    }

    /// The chunks of a step that has saved its keys in the table `saved`.
    pub fn chunks_of_saved_keys(
        &self,
        connection: &mut dyn Connection,
        saved: &KeyedSource,
    ) -> Result<Vec<Chunk>, Fault> {
        if let Some(shards) = &self.approach.shards {
            return self.numbered(self.split_saved_keys_by_shard(connection, saved, shards)?);
        }
        // A pipe's groups and rows to insert are only in order among the saved keys, and those of a big table may be few.
        let is_big = self.approach.pages >= FEW_PAGES && self.pacing.chunking == Chunking::Auto;
        if self.approach.chunked.own_order().is_some() || is_big {
            let Some(mut splitter) = Splitter::of_table(self.engine, connection, saved)? else { return Ok(Vec::new()) };
            return self.numbered(self.split(&mut splitter, None)?);
        }
        // A row may have left the end of the source since its key was saved.
        let mut ranges = self.ranges_of_source(connection)?;
        let beyond = KeyRange::new(ranges.last().and_then(|last| last.hi.clone()), None);
        if let Some(top) = seek::last(connection, saved, &beyond)? {
            let last = ranges.pop().unwrap_or_default();
            ranges.push(last.up_to(Some(top)));
        }
        self.numbered(ranges)
    }

    fn numbered(&self, mut ranges: Vec<KeyRange>) -> Result<Vec<Chunk>, Fault> {
        if ranges.len() > limits::CHUNKS {
            return Err(FaultKind::Fatal.fault(format!(
                "this makes more than {} chunks; ask for bigger ones, and use `batch N rows` for small commits",
                limits::CHUNKS
            )));
        }
        // With `catch up` the last chunk has no end, so that it takes in the rows that are added meanwhile.
        if self.pacing.catch_up {
            let last = ranges.pop().unwrap_or_default();
            ranges.push(last.up_to(None));
        }
        let mut chunks = Vec::new();
        for (range, wave) in ranges.into_iter().zip(self.pacing.waves.numbers()) {
            chunks.push(Chunk { number: chunks.len() + 1, wave, range, segments: Vec::new() });
        }
        Ok(chunks)
    }

    fn ranges_of_source(&self, connection: &mut dyn Connection) -> Result<Vec<KeyRange>, Fault> {
        let chunked = &self.approach.chunked;
        // Until keys are saved, they have no hashes to be cut by.
        if let Some(shards) = self.approach.shards.as_ref().filter(|_| chunked.saved_keys.is_some()) {
            return Ok(shards
                .iter()
                .map(|shard| KeyRange { shard: Some(shard.clone()), ..KeyRange::default() })
                .collect());
        }
        let keyed = chunked.keyed.in_order_of(chunked.order());
        let filter = chunked.both_filters();
        let mut splitter = match &self.approach.extent {
            Extent::Nothing => return Ok(Vec::new()),
            Extent::Part(range) => Splitter {
                engine: self.engine,
                connection,
                keyed: &keyed,
                range: range.clone(),
                is_part: true,
                partition: None,
            },
            Extent::Whole => match Splitter::of_table(self.engine, connection, &keyed)? {
                Some(splitter) => splitter,
                None => return Ok(Vec::new()),
            },
        };
        if let Some(shards) = &self.approach.shards {
            let mut ranges = Vec::new();
            for shard in shards {
                splitter.range.shard = Some(shard.clone());
                ranges.extend(self.split_shard(&mut splitter, shards.len(), filter.as_deref())?);
            }
            return Ok(ranges);
        }
        if let Some(partitions) = &self.approach.partitions {
            let mut ranges = Vec::new();
            for partition in partitions {
                splitter.range.partition = Some(partition.partition.clone());
                splitter.partition = Some(partition);
                ranges.extend(self.split_partition(&mut splitter, partition, filter.as_deref())?);
            }
            return Ok(ranges);
        }
        if let (Some(found), Some(search)) = (&self.approach.index_search, chunked.narrowing_search())
            && let Some(size) = self.matches_in_a_chunk(found)
        {
            let mut cuts = if size < found.matches { splitter.cut_after_matches(search, size)? } else { Vec::new() };
            // What follows the last match is no chunk of its own.
            cuts.truncate(found.matches.div_ceil(size).saturating_sub(1) as usize);
            return Ok(ranges(cuts, &splitter.range));
        }
        self.split(&mut splitter, filter.as_deref())
    }

    /// `filter` is that of the rows which count as matches.
    fn split(&self, splitter: &mut Splitter, filter: Option<&str>) -> Result<Vec<KeyRange>, Fault> {
        let chunked = &self.approach.chunked;
        let cuts = match self.pacing.chunking {
            Chunking::Rows(rows) => splitter.cut_after_rows(None, std::iter::repeat(rows))?,
            Chunking::Matches(matches) => splitter.cut_after_rows(filter, std::iter::repeat(matches))?,
            Chunking::Ways(ways) => splitter.divide(None, ways, Shares::Even { least_rows: 1 })?,
            Chunking::Blocks(pages) => match splitter.cut_by_pages(&|_| Some(pages))? {
                Some(cuts) => cuts,
                None => splitter.cut_after_rows(None, std::iter::repeat(pages.saturating_mul(ROWS_IN_A_PAGE)))?,
            },
            Chunking::By => splitter.cut_at_values(chunked.chunk_by.as_deref().unwrap_or_default())?,
            Chunking::Auto if chunked.pipe().is_some() => {
                splitter.auto(filter, self.usual_chunks(), Shares::Tapering)?
            }
            Chunking::Auto => {
                splitter.auto(None, self.usual_chunks(), Shares::Even { least_rows: LEAST_ROWS_IN_A_CHUNK })?
            }
        };
        Ok(ranges(cuts, &splitter.range))
    }

    /// Under `chunk auto`, a partition gets its share of the chunks, and at least one.
    fn split_partition(
        &self,
        splitter: &mut Splitter,
        partition: &SizedPartition,
        filter: Option<&str>,
    ) -> Result<Vec<KeyRange>, Fault> {
        if splitter.keyed.key.is_by_storage() {
            splitter.range.hi = Some(Bound::before_page(partition.pages));
        }
        if self.pacing.chunking != Chunking::Auto {
            return self.split(splitter, filter);
        }
        let chunks = (self.usual_chunks() * partition.pages).div_ceil(self.approach.pages.max(1));
        if chunks <= 1 && partition.pages < FEW_PAGES {
            return Ok(vec![splitter.range.clone()]);
        }
        let cuts = splitter.auto(None, chunks, Shares::Even { least_rows: LEAST_ROWS_IN_A_CHUNK })?;
        Ok(ranges(cuts, &splitter.range))
    }

    /// A shard is one chunk under `chunk auto`, and gets its share of those of `chunk N ways`.
    fn split_shard(
        &self,
        splitter: &mut Splitter,
        shards: usize,
        filter: Option<&str>,
    ) -> Result<Vec<KeyRange>, Fault> {
        let ways = match self.pacing.chunking {
            Chunking::Auto => 1,
            Chunking::Ways(ways) => ways.div_ceil(shards as u64),
            Chunking::Rows(_) | Chunking::Matches(_) | Chunking::Blocks(_) | Chunking::By => {
                return self.split(splitter, filter);
            }
        };
        let cuts = if ways > 1 { splitter.divide(None, ways, Shares::Even { least_rows: 1 })? } else { Vec::new() };
        Ok(ranges(cuts, &splitter.range))
    }

    /// Their order starts with the hash, so each shard is one range of it. One with no saved key gets no chunk.
    fn split_saved_keys_by_shard(
        &self,
        connection: &mut dyn Connection,
        saved: &KeyedSource,
        shards: &[Shard],
    ) -> Result<Vec<KeyRange>, Fault> {
        let mut ranges = Vec::new();
        let mut lo = None;
        for shard in shards {
            let hi = seek::last_before(connection, saved, &(shard.max_hash + 1).into())?;
            if hi != lo {
                let range = KeyRange { shard: Some(shard.clone()), ..KeyRange::new(lo, hi.clone()) };
                let mut splitter =
                    Splitter { engine: self.engine, connection, keyed: saved, range, is_part: true, partition: None };
                ranges.extend(self.split_shard(&mut splitter, shards.len(), None)?);
            }
            lo = hi;
        }
        Ok(ranges)
    }

    fn usual_chunks(&self) -> u64 {
        let per_worker =
            if self.approach.chunked.pipe().is_some() { PIPE_CHUNKS_PER_WORKER } else { CHUNKS_PER_WORKER };
        self.degree as u64 * per_worker
    }

    /// Absent unless the step's chunks go by the number of matches.
    fn matches_in_a_chunk(&self, found: &IndexSearch) -> Option<u64> {
        let chunked = &self.approach.chunked;
        let shared_out = |chunks: u64, least: u64| found.matches.div_ceil(chunks).clamp(least, MOST_IN_A_CHUNK);
        let degree = self.degree as u64;
        Some(match self.pacing.chunking {
            Chunking::Matches(matches) => matches,
            Chunking::Auto if chunked.pipe().is_some() => shared_out(self.usual_chunks(), 1),
            Chunking::Auto if !self.pacing.waves.sizes.is_empty() => {
                shared_out(self.usual_chunks(), LEAST_ROWS_IN_A_CHUNK)
            }
            Chunking::Auto if self.engine.writers().is_single() => MOST_IN_A_CHUNK,
            Chunking::Auto if chunked.family.is_some() => shared_out(degree * 2, LEAST_ROWS_IN_A_CHUNK),
            Chunking::Auto => shared_out(degree, LEAST_SHARED_MATCHES),
            Chunking::Rows(_) | Chunking::Ways(_) | Chunking::Blocks(_) | Chunking::By => return None,
        })
    }
}
