//! The reply to a Prometheus range query, or the list of series that `promtool` prints.

use std::collections::BTreeMap;
use std::io::Read;

use serde::Deserialize;

use super::amount::Amounts;
use super::{InputError, Measure, Sample, Samples, plain, quoted, time};

#[derive(Deserialize)]
struct Reply {
    data: Option<Data>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
    values: Option<Vec<(f64, Box<str>)>>,
}

pub(super) fn read(samples: &mut Samples, stem: &str, is_list: bool, input: impl Read) -> Result<(), InputError> {
    let all = match is_list {
        true => serde_json::from_reader(input).map(|result| Reply { data: Some(Data { result }), error: None }),
        false => serde_json::from_reader(input),
    };
    let series = match all {
        Ok(Reply { error: Some(error), .. }) => {
            Err(format!("Prometheus refused the query with {}; mend it", quoted(&error)))
        }
        Ok(Reply { data: Some(data), .. }) => Ok(data.result),
        Ok(_) => Err("it has no data; save the reply of Prometheus' /api/v1/query_range".into()),
        Err(error) => Err(format!("{error}; save the whole reply of Prometheus' /api/v1/query_range")),
    };
    let mut amounts = Amounts::default();
    for series in series.map_err(InputError::Whole)? {
        take(samples, &mut amounts, stem, series).map_err(InputError::Whole)?;
    }
    let fault = "no amount of memory comes to a mebibyte; have the query give bytes";
    amounts.missing_unit().map_or(Ok(()), |_| Err(InputError::Whole(fault.into())))
}

fn take(
    samples: &mut Samples,
    amounts: &mut Amounts,
    stem: &str,
    Series { metric, values }: Series,
) -> Result<(), String> {
    let label = |name: &str| metric.get(name).map(String::as_str);
    let measure =
        [label("series"), label("__name__"), Some(stem)].into_iter().find_map(|name| Measure::named(&plain(name?)));
    let measure = measure.ok_or_else(|| {
        format!("a series does not say what it holds; label it with series, or name its file, as {}", Measure::NAMES)
    })?;
    let pod = label("pod").or(label("workload")).ok_or("a series has no label pod; use sum by (namespace, pod)")?;
    let name = Vec::from_iter([label("namespace"), Some(pod), label("container")].into_iter().flatten()).join("/");
    let place = samples.place(&name);
    for (seconds, text) in values.ok_or("it is the reply to an instant query; use /api/v1/query_range")? {
        let at = |fault| format!("{} at {seconds}: {fault}", quoted(&name));
        let millis = time::from_number(seconds).ok_or_else(|| at("that is no time".into()))?;
        if let Some(value) = amounts.read(&text, measure, 0).map_err(at)? {
            samples.add(place, measure, Sample { millis, value, line: 0 });
        }
    }
    Ok(())
}
