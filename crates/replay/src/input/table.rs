//! CSV, with one row for each workload and time.

use std::io::Read;

use csv::{ByteRecord, ReaderBuilder};
use plimsoll_core::Resource;
use plimsoll_input::PartLimit;

use super::amount::Amounts;
use super::lines::Lines;
use super::{InputError, Measure, PodName, Sample, Samples, plain, quoted, time};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// A title or a comment may stand above the header.
const MAX_ROWS_ABOVE: usize = 20;
const MAX_ROW_MEBIBYTES: u64 = 1;
const MAX_ROWS: u64 = 200_000_000;
const TIME: [&str; 4] = ["time", "timestamp", "datetime", "date"];
const WORKLOAD: [&str; 4] = ["workload", "pod", "podname", "name"];

struct Header {
    names: Vec<String>,
    time: usize,
    /// The cluster, the namespace and the container.
    scope: [Option<usize>; 3],
    /// Only if there is a column for the pod too.
    workload: Option<usize>,
    pod: usize,
    measures: Vec<(usize, Measure)>,
}

/// `head` is the start of `input`.
pub(super) fn read(samples: &mut Samples, head: &[u8], input: impl Read) -> Result<(), InputError> {
    let (delimiter, rows_above, names) = find_header(head)?;
    let header = Header::read(names).map_err(InputError::Whole)?;
    let mut amounts = Amounts::default();
    let limit = PartLimit::new("row", MAX_ROW_MEBIBYTES, MAX_ROWS);
    let mut rows = reader(delimiter, Lines::new(limit.watch(input)));
    let mut record = ByteRecord::new();
    for index in 0.. {
        if !rows.read_byte_record(&mut record).map_err(std::io::Error::from)? {
            break;
        }
        limit.end_part();
        // The reader stands past the row, while the row's own position includes the empty lines above it.
        let line = rows.position().line().saturating_sub(1) as u32;
        if index > rows_above {
            header.take(&record, line, &mut amounts, samples).map_err(|fault| InputError::Line(line, fault))?;
        }
    }
    amounts.finish()
}

fn reader<R: Read>(delimiter: u8, input: R) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(input)
}

/// The delimiter, the number of rows above the header, and its cells.
fn find_header(head: &[u8]) -> Result<(u8, usize, Vec<String>), InputError> {
    let is_known = |cell: &&String| {
        let name = plain(cell);
        Measure::named(&name).is_some() || TIME.contains(&&*name) || WORKLOAD.contains(&&*name)
    };
    let rows = DELIMITERS.into_iter().flat_map(|delimiter| {
        let rows = reader(delimiter, head).into_byte_records().map_while(Result::ok).take(MAX_ROWS_ABOVE).enumerate();
        rows.map(move |(above, row)| (delimiter, above, Vec::from_iter(row.iter().map(|cell| text(cell).into_owned()))))
    });
    let rows: Vec<_> = rows.collect();
    let known = |(.., cells): &(u8, usize, Vec<String>)| cells.iter().filter(is_known).count();
    if let Some(header) = rows.iter().filter(|row| known(row) > 1).min_by_key(|row| std::cmp::Reverse(known(row))) {
        return Ok(header.clone());
    }
    let columns = "time,workload,cpu_request,cpu_usage,memory_request,memory_usage";
    let starts_with_time = |cells: &[String]| cells.len() > 1 && TIME.contains(&&*plain(&cells[0]));
    Err(InputError::Whole(if rows.iter().any(|(.., cells)| starts_with_time(cells)) {
        format!(
            "it has a column for each series, as Grafana exports them; give it a row for each pod and time, with \
             the columns {columns}, or export from Prometheus as docs/estimator.md shows"
        )
    } else {
        format!("it has no header; start it with {columns}")
    }))
}

fn text(cell: &[u8]) -> std::borrow::Cow<'_, str> {
    match std::str::from_utf8(cell) {
        Ok(text) => text.trim().trim_matches('"').into(),
        // As Latin-1, which keeps different names apart.
        Err(_) => cell.iter().map(|&byte| char::from(byte)).collect::<String>().trim().to_owned().into(),
    }
}

impl Header {
    fn read(names: Vec<String>) -> Result<Self, String> {
        let plain: Vec<_> = names.iter().map(|name| plain(name)).collect();
        let find = |choices: &[&str]| choices.iter().find_map(|choice| plain.iter().position(|name| name == choice));
        let missing = |name: &str| format!("the header has no column {name}; add it, or rename the one that holds it");
        let measures: Vec<_> = (0..).zip(&plain).filter_map(|(at, name)| Some((at, Measure::named(name)?))).collect();
        let count = |measure| measures.iter().filter(|(_, found)| *found == measure).count();
        for resource in Resource::ALL {
            match [Measure::Request(resource), Measure::Usage(resource)].map(count) {
                [0, 0] | [1, 1] => {}
                [0, _] => return Err(missing(&format!("{}_request", resource.name()))),
                [_, 0] => return Err(missing(&format!("{}_usage", resource.name()))),
                _ => return Err(format!("the header has a column for {} twice; remove one", resource.name())),
            }
        }
        if measures.is_empty() {
            return Err(missing(Measure::NAMES));
        }
        if find(&["date"]).and(find(&["time"])).is_some() {
            return Err("the header has both date and time; join them in one column".into());
        }
        let name = find(&WORKLOAD).ok_or_else(|| missing("workload"))?;
        let pod = find(&["pod", "podname"]).unwrap_or(name);
        Ok(Self {
            time: find(&TIME).ok_or_else(|| missing("time"))?,
            scope: ["cluster", "namespace", "container"].map(|name| find(&[name])),
            workload: (name != pod).then_some(name),
            pod,
            measures,
            names,
        })
    }

    /// A note may have line breaks, but not a row's worth of cells with them.
    fn has_swallowed_rows(&self, cell: &[u8]) -> bool {
        let cells = || cell.split(|byte| DELIMITERS.contains(byte)).count();
        cell.contains(&b'\n') && cells() >= self.names.len() - 1
    }

    fn take(&self, record: &ByteRecord, line: u32, amounts: &mut Amounts, samples: &mut Samples) -> Result<(), String> {
        let cell = |index: usize| text(record.get(index).unwrap_or_default());
        let is_empty_from = |first| (first..record.len()).all(|index| cell(index).is_empty());
        if record.iter().any(|cell| self.has_swallowed_rows(cell)) {
            return Err("a quote above this line is not closed; close or remove it".into());
        }
        // Files that were joined repeat their header.
        if is_empty_from(0) || cell(0).starts_with("# ") || cell(self.time) == self.names[self.time] {
            return Ok(());
        }
        if !is_empty_from(self.names.len()) {
            return Err("it has more cells than the header; put a cell that holds the delimiter in quotes".into());
        }
        let millis = time::read(&cell(self.time))?;
        let optional = |index: Option<usize>| index.map(|index| cell(index).into_owned()).unwrap_or_default();
        let name =
            PodName { scope: self.scope.map(optional), workload: optional(self.workload), pod: cell(self.pod).into() };
        if name.workload.is_empty() && name.pod.is_empty() {
            return Err("it names no workload; fill that cell in, or remove the row".into());
        }
        let place = samples.place(name)?;
        for &(index, measure) in &self.measures {
            let value = amounts.read(&cell(index), measure, line);
            if let Some(value) = value.map_err(|fault| format!("in {}, {fault}", quoted(&self.names[index])))? {
                samples.add(place, measure, Sample { millis, value, line })?;
            }
        }
        Ok(())
    }
}
