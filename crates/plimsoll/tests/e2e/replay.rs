//! `plimsoll replay`, on the example and on the public traces.

use std::fs::File;

use anyhow::Result;
use plimsoll_core::Resource::{self, Cpu, Memory};
use plimsoll_core::relief::Relief;
use plimsoll_lab::{items, stdout_of};
use plimsoll_replay::{Case, Fleet, Outcome, Samples, Spec, Stress, Trace, budget};
use serde_json::Value;

use crate::support::{assert_contains, plimsoll, shared};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/synthetic-usage.csv");

async fn replay(arguments: &[&str]) -> Result<String> {
    stdout_of(plimsoll().command(&[&["replay", EXAMPLE], arguments].concat())).await
}

fn public_trace(name: &str) -> Result<Trace> {
    let mut samples = Samples::default();
    samples.read(name, File::open(shared("traces")?.join(format!("{name}.csv.gz")))?)?;
    Ok(samples.into_trace()?)
}

/// Each trace on small nodes, then on large ones.
fn cases(traces: &[Trace], resource: Resource) -> impl Iterator<Item = Case<'_>> {
    traces.iter().flat_map(move |trace| Fleet::ALL.map(|fleet| Case::new(trace, resource, fleet)))
}

fn mean_of_seeds(case: Case<'_>, spec: Spec) -> Outcome {
    Outcome::mean(&[0, 1, 2, 3].map(|seed| case.run(spec, 10.0, seed)))
}

#[tokio::test]
async fn a_file_alone_gives_a_comparison_a_ceiling_and_a_plot() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let plot = directory.path().join("plot.svg");
    let text = replay(&["--plot", &plot.to_string_lossy()]).await?;
    for part in [
        "7.0 days in steps of 60 minutes",
        "memory on large nodes, 6 workloads",
        "katalyst:0.8,0.8",
        "Recommended ceiling",
    ] {
        assert_contains(&text, part);
    }
    assert_contains(&std::fs::read_to_string(plot)?, "memory, one large node under peak");

    let all: Value = serde_json::from_str(&replay(&["--seed=2", "-o", "json"]).await?)?;
    let one: Value =
        serde_json::from_str(&replay(&["--seed=2", "--resource=cpu", "--fleet=small", "-o", "json"]).await?)?;
    let peak = items(&all["cases"][0]["results"]).find(|row| row["estimator"] == "peak").unwrap();
    for figure in ["gain", "overload", "evictions", "waitSeconds"] {
        assert!(one[figure].is_number() && one[figure] == peak[figure], "{figure}: {one}");
    }
    assert!(one["gain"].as_f64() > Some(1.2), "{one}");
    Ok(())
}

#[test]
#[ignore = "needs the shared data; see docs/lab.md"]
fn peak_keeps_its_scores_within_the_budgets_with_shared_data() -> Result<()> {
    let traces = [public_trace("bitbrains")?, public_trace("google")?, public_trace("azure")?];
    let (first_two, azure) = traces.split_at(2);
    // These come from an independent implementation of the same replay.
    for (resource, spec, want) in [
        (Cpu, Spec::Static(1.4), "1.278617 1.376754 1.344250 1.387524"),
        (Cpu, Spec::Oracle, "4.252178 4.613534 2.129826 2.174178"),
        (Memory, Spec::Static(1.4), "1.295331 1.375438 1.342703 1.388731"),
        (Memory, Spec::Oracle, "7.652674 7.919384 1.711517 1.740396"),
    ] {
        let gains = cases(first_two, resource).map(|case| format!("{:.6}", case.run(spec, 10.0, 0).gain));
        assert_eq!(Vec::from_iter(gains).join(" "), want, "{resource:?} {spec}");
    }
    for (traces, resource, relief, least) in [
        (first_two, Cpu, Relief::All, 0.76),
        (first_two, Memory, Relief::All, 0.64),
        (azure, Cpu, Relief::All, 0.68),
        (first_two, Cpu, Relief::Off, 0.655),
        (first_two, Memory, Relief::Off, 0.6),
    ] {
        let mut scores = Vec::new();
        for case in cases(traces, resource).map(|case| Case { relief, ..case }) {
            let outcome = mean_of_seeds(case, Spec::Peak);
            assert!(outcome.is_within_budgets(resource), "{resource:?} {relief:?}, case {}: {outcome:?}", scores.len());
            scores.push(outcome.gain / mean_of_seeds(case, Spec::Oracle).gain);
        }
        assert!(scores.iter().sum::<f64>() >= least * scores.len() as f64, "{resource:?} {relief:?}: {scores:?}");
    }
    Ok(())
}

/// On the trace that is hardest for it.
#[test]
#[ignore = "needs the shared data; see docs/lab.md"]
fn peak_keeps_the_overload_budget_under_stress_with_shared_data() -> Result<()> {
    let traces = [public_trace("bitbrains")?];
    for case in Resource::ALL.into_iter().flat_map(|resource| cases(&traces, resource)) {
        let stressed = Stress::ALL.map(|stress| Case { stress: Some(stress), ..case });
        for case in stressed.into_iter().chain([Case { longevity: 4.0, ..case }]) {
            let Case { resource, fleet, stress, .. } = case;
            let outcome = mean_of_seeds(Case { relief: Relief::All, ..case }, Spec::Peak);
            assert!(outcome.overload <= budget(resource), "{resource:?} {fleet:?} {stress:?}: {outcome:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn pod_names_do_not_change_the_answer() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let mut answers = Vec::new();
    for life in [usize::MAX, 6] {
        let mut text = "time,pod,cpu_request,cpu_usage\n".to_owned();
        for (hour, service) in (0..7 * 24).flat_map(|hour| (0..4).map(move |service| (hour, service))) {
            let usage = if (9..16).contains(&(hour % 24)) { 0.6 } else { 0.1 };
            text += &format!("{},svc{service}-{:x},1,{usage}\n", hour * 3600, 0xb7d9f + (hour + service) / life * 977);
        }
        let file = directory.path().join("usage.csv");
        std::fs::write(&file, text)?;
        answers.push(stdout_of(plimsoll().command(&["replay", "--seed=0", "-o=json", &file.to_string_lossy()])).await?);
    }
    assert_eq!(answers[0], answers[1]);
    let answer: Value = serde_json::from_str(&answers[1])?;
    assert_eq!(plimsoll_lab::find(&answer["cases"][0]["results"], "estimator", "static:2")["overload"], 7.0 / 24.0);
    Ok(())
}
