//! All that the memory store has of one metric, and applying a group of writes to it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::store::batch::{Refusals, WRITER_MEMORY};
use crate::store::{BatchId, Cell, LevelSeries, LevelsVersion, Millis, Record, Refusal, Row, Stamp};
use crate::util::millis::duration_to_millis;

pub(super) type Cells = BTreeMap<String, Cell>;
/// No window in it is empty.
pub(super) type Windows = BTreeMap<Millis, Cells>;
/// By the order in which they were appended.
pub(super) type Queue = BTreeMap<u64, Queued>;

/// A record with its fields packed, in which form it takes a sixth of the memory.
#[derive(Serialize, Deserialize)]
pub(super) struct Queued {
    id: Uuid,
    pub(super) ts: Millis,
    fields: Box<[u8]>,
}

impl Queued {
    pub(super) fn record(&self) -> Record {
        Record { id: self.id, ts: self.ts, fields: postcard::from_bytes(&self.fields).unwrap_or_default() }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Metric {
    pub(super) windows: Windows,
    pub(super) watermark: Option<Millis>,
    pub(super) queue: Queue,
    appended: u64,
    pub(super) levels: BTreeMap<String, LevelSeries>,
    pub(super) levels_version: LevelsVersion,
    /// The windows at which series have started, or to which pointers went back, and when. Both
    /// ascend, since a later start at an earlier window says all that the others did.
    pub(super) starts: BTreeMap<Millis, LevelsVersion>,
    pub(super) claims: HashMap<Uuid, Taken>,
    pub(super) turn: Option<Stamp>,
    writers: HashMap<Uuid, Latest>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Taken {
    pub(super) windows: Windows,
    pub(super) records: Queue,
}

/// A writer's latest batch.
#[derive(Serialize, Deserialize)]
struct Latest {
    sequence: u64,
    /// What each of its parts was answered.
    answers: HashMap<usize, Refusals>,
    #[serde(skip, default = "Instant::now")]
    seen: Instant,
}

pub(super) fn rows<'a>(windows: impl Iterator<Item = (&'a Millis, &'a Cells)>) -> Vec<Row> {
    windows
        .flat_map(|(&window, cells)| {
            cells.iter().map(move |(key, &cell)| Row { window, key: key.clone(), cell })
        })
        .collect()
}

impl Metric {
    pub(super) fn windows_in(
        &self,
        range: Range<Millis>,
    ) -> impl DoubleEndedIterator<Item = (&Millis, &Cells)> {
        self.windows.range(range.start..range.end.max(range.start))
    }

    pub(super) fn cell(&self, window: Millis, key: &str) -> Option<Cell> {
        self.windows.get(&window)?.get(key).copied()
    }

    pub(super) fn landing(&self, window: Millis, resolution: Duration) -> Millis {
        match self.watermark {
            Some(watermark) if window < watermark => {
                Millis(watermark.0 + (-watermark.0).rem_euclid(duration_to_millis(resolution)))
            }
            _ => window,
        }
    }

    /// Applies a group, unless it has been already. Without `id`, one refusal undoes it all.
    pub(super) fn write<T>(
        &mut self,
        operations: &[(usize, &T)],
        id: Option<BatchId>,
        part: usize,
        apply: impl Fn(&mut Draft<'_>, &T) -> Result<(), Refusal>,
    ) -> Refusals {
        if let Some(answer) = id.and_then(|id| self.earlier_answer(id, part)) {
            return answer;
        }
        let mut draft = Draft { metric: self, undo: Vec::new(), earliest_start: None };
        let refused = operations
            .iter()
            .filter_map(|&(index, operation)| Some((index, apply(&mut draft, operation).err()?)));
        let refusals: Refusals = refused.take(if id.is_some() { usize::MAX } else { 1 }).collect();
        if id.is_none() && !refusals.is_empty() {
            draft.roll_back();
        } else {
            draft.commit();
        }
        if let Some(latest) = id.and_then(|id| self.writers.get_mut(&id.writer)) {
            latest.answers.insert(part, refusals.clone());
        }
        refusals
    }

    fn earlier_answer(&mut self, BatchId { writer, sequence }: BatchId, part: usize) -> Option<Refusals> {
        match self.writers.get(&writer) {
            Some(latest) if sequence < latest.sequence => return Some(Refusals::new()),
            Some(latest) if sequence == latest.sequence => return latest.answers.get(&part).cloned(),
            Some(_) => {}
            None => self.writers.retain(|_, latest| latest.seen.elapsed() < WRITER_MEMORY),
        }
        self.writers.insert(writer, Latest { sequence, answers: HashMap::new(), seen: Instant::now() });
        None
    }
}

/// A metric with changes that can still be undone.
pub(super) struct Draft<'a> {
    metric: &'a mut Metric,
    undo: Vec<Undo>,
    earliest_start: Option<Millis>,
}

enum Undo {
    Cell(Millis, String, Option<Cell>),
    Series(String, Option<LevelSeries>),
}

impl Draft<'_> {
    pub(super) fn metric(&self) -> &Metric {
        self.metric
    }

    pub(super) fn put(&mut self, window: Millis, key: &str, cell: Cell) {
        let before = self.metric.windows.entry(window).or_default().insert(key.into(), cell);
        self.undo.push(Undo::Cell(window, key.into(), before));
    }

    pub(super) fn put_series(&mut self, series: LevelSeries) {
        let (key, pointer) = (series.key.clone(), series.held_through);
        let before = self.metric.levels.insert(key.clone(), series);
        if before.as_ref().is_none_or(|before| pointer < before.held_through) {
            self.earliest_start = Some(self.earliest_start.map_or(pointer, |earliest| earliest.min(pointer)));
        }
        self.undo.push(Undo::Series(key, before));
    }

    /// No append is ever refused, so none has to be undone.
    pub(super) fn append(&mut self, &Record { id, ts, ref fields }: &Record) {
        // Writing these types to memory cannot fail.
        let fields = postcard::to_stdvec(fields).unwrap_or_default().into();
        self.metric.appended += 1;
        self.metric.queue.insert(self.metric.appended, Queued { id, ts, fields });
    }

    fn commit(self) {
        if let Some(window) = self.earliest_start {
            self.metric.levels_version.0 += 1;
            self.metric.starts.split_off(&window);
            self.metric.starts.insert(window, self.metric.levels_version);
        }
    }

    fn roll_back(self) {
        let Metric { windows, levels, .. } = self.metric;
        for undo in self.undo.into_iter().rev() {
            match undo {
                Undo::Series(key, Some(before)) => drop(levels.insert(key, before)),
                Undo::Series(key, None) => drop(levels.remove(&key)),
                Undo::Cell(window, key, Some(before)) => {
                    windows.entry(window).or_default().insert(key, before);
                }
                Undo::Cell(window, key, None) => {
                    let cells = windows.entry(window).or_default();
                    cells.remove(&key);
                    if cells.is_empty() {
                        windows.remove(&window);
                    }
                }
            }
        }
    }
}
