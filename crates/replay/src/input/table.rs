//! CSV, with one row for each workload and time.

use std::io::Read;

use csv::{ByteRecord, ReaderBuilder};
use plimsoll_core::overcommit::Resource;

use super::amount::Amounts;
use super::lines::Lines;
use super::{InputError, Measure, Sample, Samples, plain, quoted, time};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// A title or a comment may stand above the header.
const MAX_ROWS_ABOVE: usize = 20;
const TIME: [&str; 4] = ["time", "timestamp", "datetime", "date"];
const WORKLOAD: [&str; 4] = ["workload", "pod", "podname", "name"];

struct Header {
    names: Vec<String>,
    time: usize,
    /// The parts of a workload's name.
    workload: Vec<usize>,
    /// Those of them of which a row needs one.
    names_needed: Vec<usize>,
    measures: Vec<(usize, Measure)>,
}

/// `head` is the start of `input`.
pub(super) fn read(samples: &mut Samples, head: &[u8], input: impl Read) -> Result<(), InputError> {
    let (delimiter, rows_above, names) = find_header(head)?;
    let (header, mut amounts) = (Header::read(names).map_err(InputError::Whole)?, Amounts::default());
    let (mut rows, mut record) = (reader(delimiter, Lines::new(input)), ByteRecord::new());
    for index in 0.. {
        if !rows.read_byte_record(&mut record).map_err(std::io::Error::from)? {
            break;
        }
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
    let known = |(.., cells): &(u8, usize, Vec<String>)| cells.iter().filter(is_known).count();
    rows.filter(|row| known(row) > 1).min_by_key(|row| std::cmp::Reverse(known(row))).ok_or_else(|| {
        InputError::Whole(
            "it has no header; start it with time,workload,cpu_request,cpu_usage,memory_request,memory_usage".into(),
        )
    })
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
        let pod = find(&["pod", "podname"]).filter(|&pod| pod != name);
        let workload = [find(&["namespace"]), Some(name), pod, find(&["container"])].into_iter().flatten().collect();
        let names_needed = pod.into_iter().chain([name]).collect();
        Ok(Self { time: find(&TIME).ok_or_else(|| missing("time"))?, workload, names_needed, measures, names })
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
        let name = Vec::from_iter(self.workload.iter().map(|&index| cell(index))).join("/");
        if self.names_needed.iter().all(|&index| cell(index).is_empty()) {
            return Err("it names no workload; fill that cell in, or remove the row".into());
        }
        let place = samples.place(&name);
        for &(index, measure) in &self.measures {
            let value = amounts.read(&cell(index), measure, line);
            if let Some(value) = value.map_err(|fault| format!("in {}, {fault}", quoted(&self.names[index])))? {
                samples.add(place, measure, Sample { millis, value, line });
            }
        }
        Ok(())
    }
}
