//! A history in a file: gzip of JSON, with the cluster on the first line and a pod on each of the others.

use std::io::{self, BufReader, BufWriter, Read, Write};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use plimsoll_input::PartLimit;
use serde::{Deserialize, Serialize};

use crate::{Error, History};

const VERSION: u32 = 1;
const MARK: &[u8] = br#"{"plimsollHistory":"#;
const MAX_LINE_MEBIBYTES: u64 = 64;
const MAX_PODS: u64 = 5_000_000;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head<T> {
    plimsoll_history: u32,
    /// So that a file that was cut off after a line is not taken for a smaller cluster.
    pods: usize,
    cluster: T,
}

/// Whether a file that starts with these bytes is one. It may have been unpacked.
pub fn is_saved(head: &[u8]) -> bool {
    let mut start = [0; MARK.len()];
    unpacked(head, head).read_exact(&mut start).is_ok() && start == MARK
}

fn unpacked<'a>(head: &[u8], input: impl Read + 'a) -> Box<dyn Read + 'a> {
    if head.starts_with(&[0x1F, 0x8B]) { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) }
}

impl History {
    pub fn save(&self, output: impl Write) -> io::Result<()> {
        let mut output = BufWriter::new(GzEncoder::new(output, Compression::fast()));
        serde_json::to_writer(&mut output, &Head { plimsoll_history: VERSION, pods: self.pods.len(), cluster: self })?;
        for pod in &self.pods {
            output.write_all(b"\n")?;
            serde_json::to_writer(&mut output, pod)?;
        }
        output.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?.flush()
    }

    /// `head` is the start of `input`.
    pub fn load(head: &[u8], input: impl Read) -> Result<Self, Error> {
        let damaged = |cause: &dyn std::fmt::Display| Error(format!("it is damaged ({cause}); save it again"));
        let limit = PartLimit::new("line", MAX_LINE_MEBIBYTES, MAX_PODS);
        let mut json = serde_json::Deserializer::from_reader(BufReader::new(limit.watch(unpacked(head, input))));
        let first = Head::<serde_json::Value>::deserialize(&mut json).map_err(|error| damaged(&error))?;
        if first.plimsoll_history > VERSION {
            return Err(Error("a later release of Plimsoll saved it; use that one".into()));
        }
        let mut history = Self::deserialize(first.cluster).map_err(|error| damaged(&error))?;
        for pod in json.into_iter::<crate::Pod>() {
            let mut pod = pod.map_err(|error| damaged(&error))?;
            pod.usage.cpu.shrink_to_fit();
            pod.usage.memory.shrink_to_fit();
            history.pods.push(pod);
            limit.end_part();
        }
        let is_whole = history.pods.len() == first.pods && history.is_sound();
        is_whole.then_some(history).ok_or_else(|| damaged(&"its parts do not fit together"))
    }
}
