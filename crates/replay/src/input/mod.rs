//! Usage as people export it: CSV or Prometheus' JSON, compressed or not.

mod amount;
mod lines;
mod prometheus;
mod succession;
mod table;
#[cfg(test)]
mod tests;
mod time;
mod timeline;

use std::collections::HashMap;
use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use plimsoll_core::{PerResource, Resource};
pub use timeline::{PodSamples, Timeline};

/// Prometheus gives at most 50 million samples for one query, unless it is told otherwise.
const MAX_USAGE_SAMPLES: usize = 100_000_000;
/// More than one a second for two weeks.
const MAX_SAMPLES_OF_A_POD: usize = 2_000_000;
const MAX_PODS: usize = 1_000_000;
const MAX_NAME_BYTES: usize = 1024;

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
    places: HashMap<PodName, usize>,
    /// At the places that the names have.
    pods: Vec<PerResource<Series>>,
    usage_samples: usize,
    /// What Prometheus said beside its data.
    warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct PodName {
    /// Its cluster, namespace and container, as far as the input has them.
    scope: [String; 3],
    /// Empty unless the input names both the pod and its workload.
    workload: String,
    pod: String,
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [cluster, namespace, container] = &self.scope;
        let parts = [cluster, namespace, &self.workload, &self.pod, container];
        let name = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty()).map(String::as_str)).join("/");
        f.write_str(&quoted(&name))
    }
}

#[derive(Default)]
struct Series {
    /// Of samples that follow each other with one value, only the first and the last.
    requests: Vec<Sample>,
    usage: Vec<Sample>,
    /// It is one container's, of which Prometheus can have several series: one for each scrape job and each restart.
    may_have_copies: bool,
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
        let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let mut head = Vec::new();
        text.by_ref().take(1 << 16).read_to_end(&mut head)?;
        let whole = head.as_slice().chain(text);
        match head.trim_ascii_start().first() {
            Some(b'{' | b'[') => prometheus::read(self, stem, whole),
            _ => table::read(self, &head, whole),
        }
    }

    fn place(&mut self, name: PodName) -> Result<usize, String> {
        if let Some(&place) = self.places.get(&name) {
            return Ok(place);
        }
        if name.scope.iter().chain([&name.workload, &name.pod]).map(String::len).sum::<usize>() > MAX_NAME_BYTES {
            return Err(format!("the name {name} is longer than the limit of {MAX_NAME_BYTES} bytes"));
        }
        if self.pods.len() == MAX_PODS {
            return Err(format!("there are more pods than the limit of {MAX_PODS}; export one pool at a time"));
        }
        self.places.insert(name, self.pods.len());
        self.pods.push(PerResource::default());
        Ok(self.pods.len() - 1)
    }

    fn add(&mut self, place: usize, measure: Measure, sample: Sample) -> Result<(), String> {
        let series = &mut self.pods[place][measure.resource()];
        let list = match measure {
            Measure::Request(_) if sample.value == 0 => return Ok(()),
            Measure::Request(_) => &mut series.requests,
            Measure::Usage(_) => &mut series.usage,
        };
        if let (Measure::Request(_), [.., before, last]) = (measure, &mut list[..])
            && [before.value, last.value] == [sample.value; 2]
            && [before.millis, last.millis, sample.millis].is_sorted()
        {
            *last = sample;
            return Ok(());
        }
        self.usage_samples += usize::from(matches!(measure, Measure::Usage(_)));
        if list.len() == MAX_SAMPLES_OF_A_POD {
            return Err(format!(
                "one pod has more samples than the limit of {MAX_SAMPLES_OF_A_POD}; use a longer step"
            ));
        }
        if self.usage_samples > MAX_USAGE_SAMPLES {
            return Err(format!(
                "there are more samples than the limit of {MAX_USAGE_SAMPLES}; export one pool at a time"
            ));
        }
        list.try_reserve(1).map_err(|_| "this process is at its limit of memory; export one pool at a time")?;
        list.push(sample);
        Ok(())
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
