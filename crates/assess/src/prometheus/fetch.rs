//! Sends a range query in parts that a server can bear: a few at a time, and smaller ones where it refuses.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use plimsoll_core::DAY_SECONDS;

use super::failure::Failure;
use super::queries::Query;
use super::reply::Reply;
use super::server::Server;
use crate::Error;

const CONCURRENT: usize = 3;
/// A part covers this many points at first, and a day at most.
const POINTS_PER_PART: u64 = 72;
/// Below this it is split by names, if they can be split.
const FEWEST_POINTS: u64 = 12;
/// After this many parts in a row with no answer, smaller ones will not help.
const MAX_SILENCES: usize = 2 * CONCURRENT;
const MAX_WARNINGS: usize = 10;
/// What a name ends in. The last stands for all else.
const ENDINGS: &str = "0123456789abcdefghijklmnopqrstuvwxyz*";

/// The times of a range query.
#[derive(Clone, Copy)]
pub struct Grid {
    pub start_seconds: i64,
    pub step_seconds: u64,
    pub points: u64,
}

impl Grid {
    /// The last `hours` before that point, or before the end.
    pub(super) fn hours_before(self, point: Option<u64>, hours: u64) -> Self {
        let end = point.unwrap_or(self.points);
        let points = (hours * 3600 / self.step_seconds).min(end);
        Self { start_seconds: self.time(end - points), points, ..self }
    }

    fn time(self, point: u64) -> i64 {
        self.start_seconds + (point * self.step_seconds) as i64
    }
}

/// A stretch of one series.
pub(super) struct Series<'a> {
    pub(super) labels: &'a BTreeMap<String, String>,
    /// Each is its place in the grid, and a value that is no less than zero.
    pub(super) points: &'a [(u64, f64)],
}

impl<'a> Series<'a> {
    /// Empty if it has none.
    pub(super) fn label(&self, name: &str) -> &'a str {
        self.labels.get(name).map_or("", String::as_str)
    }
}

/// Some points, for the names that have some endings.
#[derive(Clone)]
struct Part {
    points: Range<u64>,
    endings: Range<usize>,
}

impl Part {
    fn size(&self) -> [u64; 2] {
        [self.points.end - self.points.start, self.endings.len() as u64]
    }

    fn pattern(&self) -> Option<String> {
        let chosen = &ENDINGS[self.endings.clone()];
        match chosen.ends_with('*') {
            true => (self.endings.start > 0).then(|| format!(".*[^{}]", &ENDINGS[..self.endings.start])),
            false => Some(format!(".*[{chosen}]")),
        }
    }

    /// The later first, or the names in two.
    fn halves(&self, by_names: bool) -> [Self; 2] {
        let Self { points, endings } = self.clone();
        if by_names {
            let middle = endings.start.midpoint(endings.end);
            return [middle..endings.end, endings.start..middle]
                .map(|endings| Self { points: points.clone(), endings });
        }
        let middle = points.start.midpoint(points.end);
        [middle..points.end, points.start..middle].map(|points| Self { points, endings: endings.clone() })
    }
}

/// Fetches from one server.
pub(super) struct Fetcher<'a> {
    server: &'a Server,
    warnings: RefCell<BTreeSet<String>>,
}

impl<'a> Fetcher<'a> {
    pub(super) fn new(server: &'a Server) -> Self {
        Self { server, warnings: RefCell::default() }
    }

    pub(super) fn into_warnings(self) -> BTreeSet<String> {
        self.warnings.into_inner()
    }

    pub(super) async fn first_that_has_data<const N: usize>(
        &self,
        queries: [Query; N],
        grid: Grid,
    ) -> Result<Option<Query>, Error> {
        for query in queries {
            if self.fetch(&query, grid, &drop, &mut |_| {}).await? > 0 {
                return Ok(Some(query));
            }
        }
        Ok(None)
    }

    /// Returns how many stretches of series `take` has had. `advance` hears the share that has just been done.
    pub(super) async fn fetch(
        &self,
        query: &Query,
        grid: Grid,
        advance: &dyn Fn(f64),
        take: &mut dyn FnMut(Series<'_>),
    ) -> Result<usize, Error> {
        // What one part has taught spares the others a refusal.
        let mut largest = [POINTS_PER_PART.min(DAY_SECONDS / grid.step_seconds), ENDINGS.len() as u64];
        let starts = (0..grid.points).step_by(largest[0] as usize);
        let part = |start| Part { points: start..(start + largest[0]).min(grid.points), endings: 0..ENDINGS.len() };
        let mut todo = Vec::from_iter(starts.map(part));
        let mut sent = FuturesUnordered::new();
        let mut found = 0;
        let mut silences = 0;
        loop {
            while let Some(part) = todo.pop_if(|_| sent.len() < CONCURRENT) {
                match part.size() {
                    [points, endings] if points > largest[0] || endings > largest[1] => {
                        todo.extend(part.halves(endings > largest[1]))
                    }
                    _ => sent.push(self.send(query, grid, part)),
                }
            }
            let Some((part, reply)) = sent.next().await else { return Ok(found) };
            let [points, endings] = part.size();
            silences = if matches!(reply, Err(Failure::Silent)) { silences + 1 } else { 0 };
            match reply {
                Ok(reply) => {
                    found += self.unpack(reply, take);
                    advance((points * endings) as f64 / (grid.points * ENDINGS.len() as u64) as f64);
                }
                Err(Failure::TooLarge { reason, .. }) if [points, endings] == [1, 1] => {
                    let metric = query.metric;
                    return Err(Error(format!(
                        "{} refuses even the smallest query for {metric}: {reason}; raise that limit",
                        self.server
                    )));
                }
                Err(Failure::Silent) if silences >= MAX_SILENCES => return Err(self.server.silence()),
                Err(failure @ (Failure::TooLarge { .. } | Failure::Silent)) => {
                    let has_too_many_series = matches!(failure, Failure::TooLarge { has_too_many_series: true, .. });
                    let by_names = endings > 1 && (has_too_many_series || points <= FEWEST_POINTS);
                    let axis = usize::from(by_names);
                    largest[axis] = largest[axis].min([points, endings][axis].div_ceil(2));
                    todo.push(part);
                }
                Err(Failure::Final(error)) => return Err(error),
            }
        }
    }

    async fn send(&self, query: &Query, grid: Grid, part: Part) -> (Part, Result<Reply, Failure>) {
        let times = grid.time(part.points.start)..=grid.time(part.points.end - 1);
        let fetch = async {
            let body =
                self.server.query_range(&query.text(part.pattern().as_deref()), times, grid.step_seconds).await?;
            // Decoding is most of the work, so each reply gets a thread.
            let decoded = tokio::task::spawn_blocking(move || Reply::decode(&body, grid).ok_or(body)).await;
            decoded.unwrap_or(Err(Vec::new())).map_err(|body| Failure::Final(self.server.not_prometheus(&body)))
        };
        let reply = fetch.await;
        (part, reply)
    }

    fn unpack(&self, reply: Reply, take: &mut dyn FnMut(Series<'_>)) -> usize {
        let mut warnings = self.warnings.borrow_mut();
        let room = MAX_WARNINGS.saturating_sub(warnings.len());
        warnings.extend(reply.warnings.iter().take(room).map(|it| self.server.quote(it)));
        for (labels, points) in &reply.series {
            take(Series { labels, points });
        }
        reply.series.len()
    }
}
