//! Usage as people export it: CSV or Prometheus' JSON, compressed or not.

mod amount;
mod lines;
mod prometheus;
mod table;
#[cfg(test)]
mod tests;
mod time;
mod timeline;

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use plimsoll_core::overcommit::{PerResource, Resource};

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("line {0}: {1}")]
    Line(u32, String),
    #[error("{0}")]
    Whole(String),
    #[error("{0}")]
    Io(#[from] io::Error),
}

/// What has been read so far, from one file or several.
#[derive(Default)]
pub struct Samples {
    places: HashMap<String, usize>,
    workloads: Vec<(String, PerResource<Series>)>,
}

#[derive(Default)]
struct Series {
    /// The largest that was seen.
    request: u32,
    usage: Vec<Sample>,
}

#[derive(Clone, Copy)]
struct Sample {
    millis: i64,
    value: u32,
    /// 0 where there are no lines.
    line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Measure {
    Request(Resource),
    Usage(Resource),
}

impl Measure {
    const NAMES: &str = "cpu_request, cpu_usage, memory_request or memory_usage";

    /// From a name that [`plain`] has been over.
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "cpurequest" | "cpurequests" => Self::Request(Resource::Cpu),
            "cpuusage" | "cpuused" => Self::Usage(Resource::Cpu),
            "memoryrequest" | "memoryrequests" | "memrequest" => Self::Request(Resource::Memory),
            "memoryusage" | "memoryused" | "memusage" => Self::Usage(Resource::Memory),
            _ => return None,
        })
    }

    fn resource(self) -> Resource {
        let (Self::Request(resource) | Self::Usage(resource)) = self;
        resource
    }
}

impl Samples {
    /// The file's `stem` says what its series are, if they do not say so themselves.
    pub fn read(&mut self, stem: &str, input: impl Read) -> Result<(), InputError> {
        let mut raw = BufReader::new(input);
        let bytes: Box<dyn Read> = match raw.fill_buf()? {
            [0x1F, 0x8B, ..] => Box::new(MultiGzDecoder::new(raw)),
            [b'P', b'K', 3, 4, ..] => {
                return Err(InputError::Whole("it is a workbook or an archive; save it as CSV".into()));
            }
            _ => Box::new(raw),
        };
        let (mut text, mut head) =
            (DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes), Vec::new());
        text.by_ref().take(1 << 16).read_to_end(&mut head)?;
        let whole = BufReader::new(head.as_slice().chain(text));
        match head.trim_ascii_start().first() {
            Some(&opening @ (b'{' | b'[')) => prometheus::read(self, stem, opening == b'[', whole),
            _ => table::read(self, &head, whole),
        }
    }

    fn place(&mut self, workload: &str) -> usize {
        self.places.get(workload).copied().unwrap_or_else(|| {
            self.workloads.push((workload.into(), PerResource::default()));
            *self.places.entry(workload.into()).or_insert(self.workloads.len() - 1)
        })
    }

    fn add(&mut self, place: usize, measure: Measure, sample: Sample) {
        let series = &mut self.workloads[place].1[measure.resource()];
        match measure {
            Measure::Request(_) => series.request = series.request.max(sample.value),
            Measure::Usage(_) => series.usage.push(sample),
        }
    }
}

/// A column's or a series' name, without its case and its separators.
fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric() || "%()".contains(*c)).flat_map(char::to_lowercase).collect()
}

/// Enough of a value to find it by.
fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(60)])
}
