//! The reply to a Prometheus range query, or the list of series that `promtool` prints. It is read series by series.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{BufReader, Read};

use plimsoll_input::PartLimit;
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::amount::Amounts;
use super::{InputError, Measure, PodName, Sample, Samples, plain, quoted, time};

const MAX_SERIES_MEBIBYTES: u64 = 16;
const MAX_SERIES: u64 = 10_000_000;
const MAX_WARNINGS: usize = 20;

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
    values: Option<Vec<(f64, Box<str>)>>,
}

struct Reader<'a> {
    samples: &'a mut Samples,
    stem: &'a str,
    amounts: Amounts,
    limit: PartLimit,
    has_result: bool,
    /// What is wrong with JSON that is well-formed.
    fault: Option<String>,
}

pub(super) fn read(samples: &mut Samples, stem: &str, input: impl Read) -> Result<(), InputError> {
    let limit = PartLimit::new("series", MAX_SERIES_MEBIBYTES, MAX_SERIES);
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(limit.watch(input)));
    let mut reader = Reader { samples, stem, amounts: Amounts::default(), limit, has_result: false, fault: None };
    let fault = match (&mut reader).deserialize(&mut json).and_then(|()| json.end()) {
        Err(error) if error.is_io() => return Err(InputError::Io(error.into())),
        Err(error) => {
            reader.fault.unwrap_or_else(|| format!("{error}; save the whole reply of Prometheus' /api/v1/query_range"))
        }
        Ok(()) if !reader.has_result => "it has no data; save the reply of Prometheus' /api/v1/query_range".into(),
        Ok(()) if reader.amounts.missing_unit().is_some() => {
            "no amount of memory comes to a mebibyte; have the query give bytes".into()
        }
        Ok(()) => return Ok(()),
    };
    Err(InputError::Whole(fault))
}

impl<'de> DeserializeSeed<'de> for &mut Reader<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

/// Goes down through the reply's `data` and `result` to the list of series.
impl<'de> Visitor<'de> for &mut Reader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a reply or a list of series")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(name) = fields.next_key::<String>()? {
            match name.as_str() {
                "data" | "result" => fields.next_value_seed(&mut *self)?,
                "error" => {
                    if let Some(error) = fields.next_value::<Option<String>>()? {
                        return Err(self.fail(format!("Prometheus refused the query with {}; fix it", quoted(&error))));
                    }
                }
                "warnings" => {
                    let warnings = fields.next_value::<Option<Vec<String>>>()?.into_iter().flatten().take(MAX_WARNINGS);
                    self.samples.warnings.extend(warnings.map(|warning| format!("for {}: {warning}", self.stem)));
                }
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        self.has_result = true;
        while let Some(series) = list.next_element()? {
            self.take(series).map_err(|fault| self.fail(fault))?;
            self.limit.end_part();
        }
        Ok(())
    }
}

impl Reader<'_> {
    fn fail<E: de::Error>(&mut self, fault: String) -> E {
        E::custom(self.fault.insert(fault))
    }

    fn take(&mut self, Series { metric, values }: Series) -> Result<(), String> {
        let label = |name: &str| metric.get(name).map(String::as_str);
        let names = [label("series"), label("__name__"), Some(self.stem)];
        let measure = names.into_iter().find_map(|name| Measure::named(&plain(name?))).ok_or_else(|| {
            format!(
                "a series does not say what it holds; label it with series, or name its file, as {}",
                Measure::NAMES
            )
        })?;
        check_metric(measure, label("__name__"), label("resource"))?;
        let pod = label("pod").or(label("workload")).ok_or("a series has no label pod; use sum by (namespace, pod)")?;
        let name = PodName {
            scope: ["cluster", "namespace", "container"].map(|name| label(name).unwrap_or_default().into()),
            workload: label("pod").and(label("workload")).unwrap_or_default().into(),
            pod: pod.into(),
        };
        let place = self.samples.place(name.clone())?;
        self.samples.pods[place][measure.resource()].may_have_copies |= label("container").is_some();
        for (seconds, text) in values.ok_or("it is the reply to an instant query; use /api/v1/query_range")? {
            let at = |fault| format!("{name} at {seconds}: {fault}");
            let millis = time::from_number(seconds).ok_or_else(|| at("that is no time".into()))?;
            if let Some(value) = self.amounts.read(&text, measure, 0).map_err(at)? {
                self.samples.add(place, measure, Sample { millis, value, line: 0 })?;
            }
        }
        Ok(())
    }
}

/// A series that was exported as it is stored says what it is.
fn check_metric(measure: Measure, metric: Option<&str>, resource: Option<&str>) -> Result<(), String> {
    let wanted = measure.resource().name();
    if let Some(counter) = metric.filter(|metric| metric.ends_with("_total")) {
        return Err(format!("{} is a counter of seconds, and not cores; export rate(…[5m]) of it", quoted(counter)));
    }
    match resource.filter(|&resource| resource != wanted && matches!(measure, Measure::Request(_))) {
        Some(other) => Err(format!("a request is for {}; add {{resource=\"{wanted}\"}} to the query", quoted(other))),
        None => Ok(()),
    }
}
