use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::*;
use crate::{Case, Fleet, Spec, Trace};

const HEADER: &str = "time,workload,cpu_request,cpu_usage,memory_request,memory_usage\n";
const ROWS: &str = "0,a,2,0.5,1073741824,536870912\n300,a,2,1.25,1073741824,268435456\n";

fn trace(files: &[(&str, &[u8])]) -> Result<Trace, InputError> {
    let mut samples = Samples::default();
    files.iter().try_for_each(|(stem, bytes)| samples.read(stem, *bytes))?;
    samples.into_trace()
}

fn of(text: &str) -> Result<Trace, InputError> {
    trace(&[("", text.as_bytes())])
}

fn usage(trace: &Trace, resource: Resource, workload: usize) -> Vec<f64> {
    (0..trace.steps).map(|step| trace.workloads[resource][workload].usage(step)).collect()
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let plain = format!("{HEADER}{ROWS}");
    let want = of(&plain).unwrap();
    assert_eq!([usage(&want, Resource::Cpu, 0), usage(&want, Resource::Memory, 0)], [[500.0, 1250.0], [512.0, 256.0]]);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(plain.as_bytes()).unwrap();
    let utf16 = Vec::from_iter(format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes));
    let texts = [
        format!("\u{feff}{}", plain.replace('\n', "\r\n")),
        plain.replace('\n', "\r"),
        plain.replace("usage\n", "usage,note\n").replace("912\n", "912,\"high, but\nfine\n\"\n"),
        format!("sep=;\nUsage in March\n\n{}", plain.replace(',', ";").replace('.', ",")),
        format!("{plain},,,,,\n# again\n{plain}"),
        plain.replace(',', "\t").replace("1073741824", "1,073,741,824"),
        "Memory Usage, POD ,CPU-Usage,Timestamp,memoryRequest,note,cpu_request\n\
         256 MiB,a,1250m,2026-03-01T15:05:00+01:00,1Gi,,2000m\n\
         5.36870912e8,\"a\",500000000n,2026-03-01 14:00,1Gi,x,2\n"
            .into(),
        plain.replace("\n0,", "\n1772373600000,").replace("\n300,", "\n01.03.2026 14:05,"),
    ];
    for bytes in texts.into_iter().map(String::into_bytes).chain([gzip.finish().unwrap(), utf16]) {
        assert_eq!(trace(&[("", &bytes)]).unwrap(), want, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn every_form_of_a_time_means_the_same_moment() {
    for text in [
        "1772373900000",
        "202603011405",
        "20260301140500",
        "2026-03-01 15:05:00 +01:00",
        "2026-03-01 14:05:00.000 +0000 UTC",
        "2026/03/01 09:05 -0500",
        "2026-03-01 14:05:00 GMT",
    ] {
        assert_eq!(time::read(text), Ok(1_772_373_900_000), "{text}");
    }
}

#[test]
fn the_pods_of_one_workload_stay_apart() {
    let trace = of("time,workload,pod,cpu_request,cpu_usage\n0,web,a,1,1\n0,web,b,1,2\n300,web,a,1,1\n").unwrap();
    assert_eq!(trace.workloads.cpu.len(), 2);
}

#[test]
fn prometheus_series_are_told_apart_by_a_label_or_by_their_file() {
    let all = [
        ("cpu_request", ["2", "2"]),
        ("cpu_usage", ["0.5", "1.25"]),
        ("memory_request", ["1073741824", "NaN"]),
        ("memory_usage", ["536870912", "268435456"]),
    ];
    let series = |metric, [first, second]: [&str; 2]| {
        json!({
            "metric": metric, "values": [[1.7e9, first], [1.7e9 + 300.0, second]],
        })
    };
    let reply =
        |result| json!({ "status": "success", "data": { "resultType": "matrix", "result": result } }).to_string();
    let labelled = json!(all.map(|(name, values)| series(json!({ "pod": "a", "series": name }), values)));
    let files = all.map(|(name, values)| (name, reply(json!([series(json!({ "pod": "a" }), values)]))));
    let want = of(&format!("{HEADER}{ROWS}")).unwrap();
    assert_eq!(of(&labelled.to_string()).unwrap(), want);
    assert_eq!(of(&reply(labelled)).unwrap(), want);
    assert_eq!(trace(&files.each_ref().map(|(name, text)| (*name, text.as_bytes()))).unwrap(), want);
}

#[test]
fn close_samples_are_merged_and_time_with_no_sample_costs_nothing() {
    let rows = "0,a,1,0.1,1Gi,1Mi\n60,a,1,0.3,1Gi,3Mi\n120,a,4,,1Gi,2Mi\n9000000000,a,1,1,1Gi,5Mi\n0,b,,1,,\n";
    let trace = of(&format!("{HEADER}{rows}")).unwrap();
    assert_eq!([usage(&trace, Resource::Cpu, 0), usage(&trace, Resource::Memory, 0)], [[200.0, 1000.0], [3.0, 5.0]]);
    assert_eq!((trace.step_seconds, trace.workloads.cpu[0].request), (300, 1000.0));
    assert_eq!(trace.notes, ["1 of 2 pods lack a cpu request or usage, and are left out"]);
    assert_eq!(
        of(&format!("{HEADER}0,a,1,1,,\n3601,a,1,1,,\n7199,a,1,1,,\n")).map(|t| (t.step_seconds, t.steps)).unwrap(),
        (3600, 3)
    );
}

#[test]
fn what_is_wrong_or_ambiguous_is_refused_with_its_line_and_cause() {
    let row = |row: &str| format!("{HEADER}{ROWS}{row}\n");
    for (text, want) in [
        (row("01/02/2026 10:00,a,1,1,1,1"), "line 4: \"01/02/2026 10:00\" is in a form that has the day or the month"),
        (format!("{HEADER}0,a,2,1,1Gi,512\n300,a,2,1,1Gi,600\n"), "line 3: 600 bytes is the most memory in its column"),
        (row("600,a,2,\"1,250\",1Gi,1Gi"), "line 4: \"1,250\" could have a decimal mark or a thousands separator"),
        (row("600,a,2,1,25,1Gi,1Gi"), "line 4: it has more cells than the header"),
        (row("600,a,2,1,1Gi,512m"), "line 4: in \"memory_usage\", \"512m\" is in thousandths of a byte"),
        (row("600,a,2,-1,1Gi,1Gi"), "line 4: in \"cpu_usage\", \"-1\" is no amount"),
        (row("600,a,2,40%,1Gi,1Gi"), "line 4: in \"cpu_usage\", \"40%\" is no amount"),
        (row("600,a,2Gi,1,1Gi,1Gi"), "line 4: in \"cpu_request\", \"2Gi\" is no amount"),
        (row("300,a,2,1,,"), "line 4: \"a\" has another usage at the same time in line 3"),
        (row("300,a,2,1,,").replace('\n', "\r\n"), "line 4: \"a\" has another usage at the same time in line 3"),
        (row("\n\n600,,2,1,,"), "line 6: it names no workload"),
        ("time,namespace,pod,cpu_request,cpu_usage\n0,ns,,4,1\n".into(), "line 2: it names no workload"),
        (row("600,a,2,1,1Gi,512mB"), "line 4: in \"memory_usage\", \"512mB\" is in thousandths of a byte"),
        (row("0,\"b,2,1,,\n300,b,2,1,,"), "line 5: a quote above this line is not closed"),
        (row("0,b,2,1,,\"\n300,b,2,1,,\""), "line 5: a quote above this line is not closed"),
        (
            r#"[{"metric":{"pod":"a","series":"memory_usage"},"values":[[1,"900"]]}]"#.into(),
            "no amount of memory comes to a mebibyte",
        ),
        (ROWS.into(), "it has no header"),
        (
            "\"Time\",\"web-1\",\"web-2\"\n2026-03-01 14:00:00,1,1\n".into(),
            "it has a column for each series, as Grafana",
        ),
        (format!("{HEADER}0,a,1,5000,,\n300,a,1,5030,,\n600,a,1,5060,,\n"), "its CPU usage only rises"),
        (
            r#"[{"metric":{"pod":"a","series":"cpu_usage","__name__":"container_cpu_usage_seconds_total"}}]"#.into(),
            "\"container_cpu_usage_seconds_total\" is a counter of seconds",
        ),
        (
            r#"[{"metric":{"pod":"a","series":"cpu_request","resource":"memory"}}]"#.into(),
            "a request is for \"memory\"",
        ),
        (row(&format!("600,{},2,1,,", "a".repeat(2000))), "line 4: the name \"aaa"),
        (HEADER.into(), "it has no usage"),
        (HEADER.replace("cpu_usage", "cpu_usage (%)"), "the header has no column cpu_usage"),
        (r#"{"status":"error","error":"too many points"}"#.into(), "Prometheus refused the query"),
        (r#"[{"metric":{"pod":"a"},"values":[]}]"#.into(), "a series does not say what it holds"),
        (
            r#"[{"metric":{"pod":"a","series":"cpu_usage"},"value":[1,"1"]}]"#.into(),
            "it is the reply to an instant query",
        ),
    ] {
        let got = of(&text).unwrap_err().to_string();
        assert!(got.starts_with(want), "{got}");
    }
}

/// A week of six services with two replicas each, which use 60% of their request for 28% of each day and else 10%.
/// `name` gives a pod's name from its service, its replica and how often it has been replaced.
fn daily_peaks(life: usize, overlap: usize, name: impl Fn(usize, usize, usize) -> String) -> String {
    let mut text = "time,pod,cpu_request,cpu_usage\n".to_owned();
    for step in 0..7 * 288 {
        for (service, replica) in (0..12).map(|index| (index / 2, index % 2)) {
            let usage = if (100..181).contains(&(step % 288)) { 0.6 } else { 0.1 } + 0.001 * service as f64;
            let age = step + 17 * service;
            let mut generations = vec![age / life, (age + overlap) / life];
            generations.dedup();
            for generation in generations {
                text += &format!("{},{},1,{usage:.3}\n", step * 300, name(service, replica, generation));
            }
        }
    }
    text
}

fn hash(parts: [usize; 3]) -> String {
    let hash = parts.iter().fold(7, |hash: u64, &part| (hash ^ part as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    format!("{:08x}", hash >> 32)
}

fn overload_at_ratio_two(text: &str) -> f64 {
    let trace = &of(text).unwrap();
    Case::new(trace, Resource::Cpu, Fleet::Large).run(Spec::Static(2.0), 10.0, 0).overload
}

#[test]
fn pods_that_replace_each_other_read_as_one_whatever_they_are_called() {
    let stable = daily_peaks(usize::MAX, 0, |service, replica, _| format!("svc-{service}-{replica}"));
    assert_eq!(overload_at_ratio_two(&stable), 81.0 / 288.0);
    let deployment = |s, r, g| format!("svc-{s}-{}-{}", hash([s, 9, g]), hash([s, r, g]));
    let daemon_set = |s, r, g| format!("svc{s}-{}", hash([s, r, g]));
    let opaque = |s, r, g| hash([s, r, g]);
    for (case, text) in [
        ("a Deployment", daily_peaks(72, 0, deployment)),
        ("a rolling update", daily_peaks(250, 2, deployment)),
        ("a DaemonSet", daily_peaks(40, 0, daemon_set)),
        ("names that say nothing", daily_peaks(150, 0, opaque)),
    ] {
        assert!(of(&text).unwrap() == of(&stable).unwrap(), "{case}");
    }
}

#[test]
fn pods_that_continue_no_other_keep_the_daily_peak() {
    let in_own_namespace = daily_peaks(48, 0, |s, r, g| format!("ci-{},test", hash([s, r, g])));
    let with_own_request = daily_peaks(48, 0, |s, r, g| format!("svc-{s}-{r},1.{:03}", (g * 12 + s * 2 + r) % 97));
    for (case, text) in [
        ("a namespace for each pod", in_own_namespace.replace("time,", "time,namespace,")),
        ("a request that keeps changing", with_own_request.replace("cpu_request", "cpu_request,unused")),
        ("a slow rolling update", daily_peaks(48, 6, |s, r, g| format!("svc-{s}-{}", hash([s, r, g])))),
    ] {
        let overload = overload_at_ratio_two(&text);
        assert!((overload - 81.0 / 288.0).abs() < 0.005, "{case}: {overload}");
    }
}

#[test]
fn replicas_that_are_added_for_the_peak_count_in_full_then() {
    let mut text = "time,pod,cpu_request,cpu_usage\n".to_owned();
    for step in 0..4 * 288 {
        let is_peak = step % 288 < 72;
        for replica in 0..12 {
            text += &format!("{},steady-{replica},1,{}\n", step * 300, if is_peak { 0.35 } else { 0.1 });
        }
        for replica in (0..24).filter(|_| is_peak) {
            text += &format!("{},scaled-{},1,0.7\n", step * 300, hash([replica, step / 288, 0]));
        }
    }
    assert_eq!(overload_at_ratio_two(&text), 0.25);
}

#[test]
fn a_workload_weighs_by_what_it_runs() {
    let mut text = daily_peaks(72, 0, |s, r, g| format!("svc-{s}-{}", hash([s, r, g])));
    // Five minutes in every hour, at its full request: 168 pods, and less than 1% of what runs.
    for hour in 0..168 {
        text += &format!("{},backup-{}-{},1,1\n", hour * 3600, 29_000_000 + hour * 60, hash([hour, 0, 0]));
    }
    let weights = Vec::from_iter(of(&text).unwrap().workloads.cpu.iter().map(|workload| workload.weight()));
    assert_eq!(weights, [[2016; 12].as_slice(), &[168]].concat());
    assert_eq!(overload_at_ratio_two(&text), 81.0 / 288.0);
}

#[test]
fn a_changed_request_reads_the_same_under_one_name_and_under_two() {
    let rows = |later| format!("{HEADER}0,a-1,4,1,,\n300,a-1,4,1,,\n600,{later},1,1,,\n900,{later},1,1,,\n");
    let trace = of(&rows("a-1")).unwrap();
    assert_eq!(Vec::from_iter(trace.workloads.cpu.iter().map(|workload| workload.request)), [4000.0, 1000.0]);
    assert_eq!(of(&rows("a-2")).unwrap(), trace);
}

#[test]
fn a_container_with_several_series_counts_once_and_warnings_are_passed_on() {
    let series = |name, job, value: &str| {
        let metric = json!({ "series": name, "pod": "a", "container": "main", "job": job });
        json!({ "metric": metric, "values": [[0, value], [300, value]] })
    };
    let result = [
        series("cpu_request", "one", "2"),
        series("cpu_request", "other", "2"),
        series("cpu_usage", "one", "0.49"),
        series("cpu_usage", "other", "0.5"),
    ];
    let reply = json!({ "data": { "result": result }, "warnings": ["a store did not answer"] }).to_string();
    let trace = trace(&[("usage", reply.as_bytes())]).unwrap();
    assert_eq!((trace.workloads.cpu[0].request, usage(&trace, Resource::Cpu, 0)), (2000.0, vec![500.0; 2]));
    assert_eq!(trace.notes, ["Prometheus warned for usage: a store did not answer"]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::with_cases(1000) })]

    #[test]
    fn any_table_is_refused_or_replays_to_finite_figures(
        rows in prop::collection::vec("(-?[0-9]{1,19}|[0-9]{3}),[ab](,([0-9]{0,3}(Gi|m)?|[1-9]|\"[0-9., é]{1,6}\")){4}", 0..4),
    ) {
        if let Ok(trace) = of(&format!("{HEADER}{ROWS}{}", rows.join("\n"))) {
            let case = Case::new(&trace, Resource::Cpu, Fleet::Large);
            for spec in Spec::all(Resource::Cpu, trace.step_seconds) {
                let outcome = case.run(spec, 10.0, 0);
                prop_assert!((0.0..=10.01).contains(&outcome.gain) && (0.0..=1.0).contains(&outcome.overload));
            }
        }
    }
}
