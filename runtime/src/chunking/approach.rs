//! Chooses how a step finds its rows, from the data as it is when the step starts. The result never depends on that.

use rowmill_compiler::catalog::distribution::Shard;
use rowmill_compiler::catalog::key::{KeyRange, Partition};
use rowmill_compiler::generate::{ChunkedStep, KeyedSource, RangeEnd, RowSearch};
use rowmill_compiler::job::pacing::{Chunking, OnError, Pacing};

use super::matches::{IndexSearch, within_time_limit};
use super::seek;
use crate::base::Fault;
use crate::db::{Connection, params};
use crate::engine::{Engine, FEW_PAGES, SizedPartition, SourceLayout};

pub struct Approach {
    /// The step, in the order that it goes by.
    pub chunked: ChunkedStep,
    pub extent: Extent,
    /// Present if each chunk lies in one of these.
    pub partitions: Option<Vec<SizedPartition>>,
    /// The same for shards.
    pub shards: Option<Vec<Shard>>,
    /// Present if an index finds the rows.
    pub index_search: Option<IndexSearch>,
    /// About how many the source has.
    pub pages: u64,
    /// Whether the chunks leave out rows, so that the step's condition must not come to match more.
    pub is_narrowed: bool,
    /// Sentences for `plan`.
    pub reasons: Vec<String>,
}

/// The keys that the chunks cover.
pub enum Extent {
    Whole,
    Part(KeyRange),
    Nothing,
}

/// For a step that has not started.
pub fn choose(
    engine: &dyn Engine,
    connection: &mut dyn Connection,
    chunked: &ChunkedStep,
    pacing: &Pacing,
) -> Result<Approach, Fault> {
    let keyed = &chunked.keyed;
    // `catch up` is for the rows that come later, of which no search can know.
    let can_narrow = !pacing.catch_up && chunked.groups().is_none() && chunked.saved_result().is_none();
    let search = chunked.search.as_ref().filter(|search| search.has_condition && can_narrow);
    let layout = engine.source_layout(connection, keyed, search)?;
    let mut approach = Approach {
        chunked: chunked.clone(),
        extent: Extent::Whole,
        partitions: None,
        shards: None,
        index_search: None,
        pages: layout.pages,
        is_narrowed: false,
        reasons: chunked.rewrites.clone(),
    };
    if let Some(search) = search
        && (layout.pages >= FEW_PAGES || !keyed.key.has_same_order(&keyed.row_key))
    {
        approach.keep_to_bounds(connection, search)?;
    }
    if keyed.table.is_distributed() {
        approach.follow_shards(connection)?;
    } else if let Some(search) = search {
        approach.try_index(connection, search, &layout)?;
    } else if chunked.filter_once().is_none() && chunked.saved_result().is_none() {
        approach.reasons.push("It reads every row, since it has no condition that an index could serve.".to_owned());
    }
    if approach.index_search.is_none() && !matches!(approach.extent, Extent::Nothing) {
        approach.follow_storage(layout, pacing);
    }
    for index in &chunked.job_indexes {
        if connection.exists(&index.size_query, params![]).unwrap_or(false) {
            approach.reasons.push(format!("It first builds an index for itself: {}", index.definition));
        }
    }
    if chunked.saved_keys.is_some() {
        approach
            .reasons
            .push("Its rows are saved first, and those of a big table are then cut into chunks anew.".to_owned());
    }
    Ok(approach)
}

/// For a step that has started, whose chunks are given.
pub fn index_search(
    engine: &dyn Engine,
    connection: &mut dyn Connection,
    chunked: &ChunkedStep,
) -> Result<Option<IndexSearch>, Fault> {
    let Some(search) = chunked.narrowing_search() else { return Ok(None) };
    let layout = engine.source_layout(connection, &chunked.keyed, Some(search))?;
    if layout.pages < FEW_PAGES || layout.index.is_none() {
        return Ok(None);
    }
    IndexSearch::probe(connection, &chunked.keyed, search, layout.pages)
}

impl Approach {
    /// False if the step is known to have nothing to do.
    pub fn may_have_rows(&self) -> bool {
        !matches!(self.extent, Extent::Nothing) && self.index_search.as_ref().is_none_or(|found| found.matches > 0)
    }

    /// Leaves out the keys that the condition's own bounds on them rule out.
    fn keep_to_bounds(&mut self, connection: &mut dyn Connection, search: &RowSearch) -> Result<(), Fault> {
        let keyed = &self.chunked.keyed;
        if search.bounds_on_key.is_empty() || keyed.key.is_by_storage() {
            return Ok(());
        }
        let bounds = search.bounds_on_key.join(" AND ");
        if let Some(extent) = within_time_limit(connection, |connection| extent(connection, keyed, &bounds))? {
            self.extent = extent;
            self.is_narrowed = true;
            self.reasons.push(format!(
                "It reads only the keys for which {}.",
                bounds.split_whitespace().collect::<Vec<_>>().join(" ")
            ));
        }
        Ok(())
    }

    fn try_index(
        &mut self,
        connection: &mut dyn Connection,
        search: &RowSearch,
        layout: &SourceLayout,
    ) -> Result<(), Fault> {
        let keyed = &self.chunked.keyed;
        let reason = match &layout.index {
            _ if matches!(self.extent, Extent::Nothing) => return Ok(()),
            _ if layout.pages < FEW_PAGES => "there is little to read".to_owned(),
            None => "no index serves its condition".to_owned(),
            Some(index) => match IndexSearch::probe(connection, keyed, search, layout.pages)? {
                Some(found) if !self.is_dense(connection, &found)? => {
                    self.reasons.push(format!(
                        "It finds its rows by {index}, since only {} match, and reads no others.",
                        found.matches
                    ));
                    self.index_search = Some(found);
                    return Ok(());
                }
                _ => format!("too many match for a search by {index} to be quicker"),
            },
        };
        let rows = if self.is_narrowed { "all of those" } else { "every row" };
        self.reasons.push(format!("It reads {rows}, since {reason}."));
        Ok(())
    }

    /// Whether a good share of the rows within the bounds match, so that they are quickest read in order.
    fn is_dense(&self, connection: &mut dyn Connection, found: &IndexSearch) -> Result<bool, Fault> {
        let Extent::Part(range) = &self.extent else { return Ok(false) };
        Ok(seek::nth(connection, &self.chunked.keyed, None, range, found.matches * 4 + 1)?.is_none())
    }

    fn follow_shards(&mut self, connection: &mut dyn Connection) -> Result<(), Fault> {
        let table = &self.chunked.keyed.table;
        if self.chunked.follows_shards {
            let shards: Vec<_> = connection.shards(table)?.into_iter().map(|placed| placed.shard).collect();
            self.reasons.push(format!("It goes shard by shard, through {}.", shards.len()));
            self.shards = Some(shards);
        } else if table.distribution_column().is_some() {
            self.reasons.push("Each batch spans the shards, so more nodes do not make it quicker.".to_owned());
        }
        Ok(())
    }

    /// Goes by partitions or by pages, where the step allows that and gains by it.
    fn follow_storage(&mut self, layout: SourceLayout, pacing: &Pacing) {
        let counts_rows = matches!(pacing.chunking, Chunking::Auto | Chunking::Rows(_) | Chunking::Matches(_));
        if let Some(partitions) = layout.partitions.filter(|_| self.chunked.may_go_by_partition && counts_rows) {
            let mut reason = format!("It goes partition by partition, through {}", partitions.len());
            if layout.other_partitions > 0 {
                reason += &format!("; its condition rules out {} more, or they are empty", layout.other_partitions);
                self.is_narrowed = true;
            }
            self.reasons.push(reason + ".");
            self.partitions = Some(small_ones_together(partitions));
        }
        // A row that is skipped is known by its key.
        let is_free = pacing.chunking == Chunking::Auto && pacing.on_error == OnError::Stop && !pacing.catch_up;
        if layout.has_scattered_key
            && is_free
            && matches!(self.extent, Extent::Whole)
            && let Some(chunked) = self.chunked.in_storage_order()
        {
            self.chunked = chunked;
            self.reasons.push("It goes page by page, since its key is scattered over the table.".to_owned());
        }
    }
}

/// The keys of the rows of which some bounds on the key's first column are true.
fn extent(connection: &mut dyn Connection, keyed: &KeyedSource, bounds: &str) -> Result<Extent, Fault> {
    let first = connection.bound(&keyed.outermost_row(bounds, RangeEnd::First), params![])?;
    let last = connection.bound(&keyed.outermost_row(bounds, RangeEnd::Last), params![])?;
    let Some(first) = first else { return Ok(Extent::Nothing) };
    Ok(Extent::Part(KeyRange::new(seek::last_before(connection, keyed, &first.0[0])?, last)))
}

/// Where there are many partitions, a few that are too small to fill a batch share one chunk.
fn small_ones_together(partitions: Vec<SizedPartition>) -> Vec<SizedPartition> {
    const FEWEST_GROUPS: usize = 48;
    const MOST_IN_A_GROUP: usize = 8;
    const MOST_PAGES_IN_A_GROUP: u64 = 128;
    let most = (partitions.len() / FEWEST_GROUPS).clamp(1, MOST_IN_A_GROUP);
    let mut groups = Vec::new();
    let mut rest = partitions.as_slice();
    while !rest.is_empty() {
        let pages = |count: usize| rest[..count].iter().map(|partition| partition.pages).sum::<u64>();
        let count =
            (2..=most.min(rest.len())).take_while(|count| pages(*count) <= MOST_PAGES_IN_A_GROUP).last().unwrap_or(1);
        let members: Vec<_> = rest[..count].iter().map(|sized| &sized.partition).collect();
        groups.push(SizedPartition { partition: Partition::together(&members), pages: pages(count) });
        rest = &rest[count..];
    }
    groups
}
