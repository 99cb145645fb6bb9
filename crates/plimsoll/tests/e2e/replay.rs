//! `plimsoll replay`, on the example and on the public traces.

use std::fs::File;

use anyhow::Result;
use plimsoll_core::Resource::{self, Cpu, Memory};
use plimsoll_lab::{items, stdout_of};
use plimsoll_replay::{Case, Fleet, Outcome, Samples, Spec, Trace, budget};
use serde_json::Value;

use crate::support::{assert_contains, plimsoll, shared};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/synthetic-usage.csv");

async fn replay(arguments: &[&str]) -> Result<String> {
    stdout_of(plimsoll().command(&[&["replay", EXAMPLE], arguments].concat())).await
}

fn public_traces() -> Result<[Trace; 2]> {
    let directory = shared("traces")?;
    let read = |name: &str| {
        let mut samples = Samples::default();
        samples.read(name, File::open(directory.join(name))?)?;
        samples.into_trace()
    };
    Ok([read("bitbrains.csv.gz")?, read("google.csv.gz")?])
}

/// Bitbrains small and large, then Google small and large.
fn run(traces: &[Trace; 2], resource: Resource, spec: Spec, seed: u64) -> Vec<Outcome> {
    let cases = traces.iter().flat_map(|trace| Fleet::ALL.map(|fleet| Case { trace, resource, fleet, longevity: 1.0 }));
    cases.map(|case| case.run(spec, 10.0, seed)).collect()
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
    assert_eq!(one, serde_json::json!({ "gain": peak["gain"], "overload": peak["overload"] }));
    assert!(one["gain"].as_f64() > Some(1.2), "{one}");
    Ok(())
}

/// The figures come from an independent implementation of the same replay.
#[test]
#[ignore = "needs the shared data; see docs/lab.md"]
fn the_baselines_give_the_reference_figures_with_shared_data() -> Result<()> {
    let traces = public_traces()?;
    for (resource, spec, want) in [
        (Cpu, "static:2", "1.9372/1.5629 1.9850/0.0000 1.9680/4.3764 1.9922/0.5980"),
        (Cpu, "katalyst:0.6,0.4", "8.7987/44.0480 8.8485/45.3342 1.4765/0.0000 1.4811/0.0000"),
        (Cpu, "nsigma:5,24,24", "5.6334/24.6590 6.0807/26.0525 1.9541/2.0640 2.0238/3.2311"),
        (Cpu, "nsigma:3,288,864", "1.5655/0.0752 1.7673/0.0000 1.3507/0.0000 1.4170/0.0000"),
        (Cpu, "percentile:1,99,288,864", "1.7229/0.0500 1.8706/0.0000 1.3224/0.0000 1.3616/0.0000"),
        (Cpu, "oracle", "3.8953/0.0000 4.6915/0.0000 2.0933/0.0000 2.1512/0.0000"),
        (Memory, "static:1.45", "1.3768/0.0000 1.4320/0.0000 1.4118/0.0012 1.4430/0.0000"),
        (Memory, "katalyst:0.14,0.4", "1.8652/0.0093 3.0477/0.0016 0.9735/0.0000 0.9939/0.0000"),
        (Memory, "nsigma:8.5,72,288", "2.7434/0.0078 3.2131/0.0000 1.3688/0.0000 1.4567/0.0000"),
        (Memory, "percentile:1,99,144,288", "2.5558/0.0027 2.7398/0.0000 1.4177/0.0024 1.4496/0.0000"),
        (Memory, "oracle", "7.2444/0.0000 7.8026/0.0000 1.7017/0.0000 1.7410/0.0000"),
    ] {
        let outcomes = run(&traces, resource, spec.parse().unwrap(), 0);
        let got = Vec::from_iter(outcomes.iter().map(|it| format!("{:.4}/{:.4}", it.gain, it.overload * 100.0)));
        assert_eq!(got.join(" "), want, "{resource:?} {spec}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the shared data; see docs/lab.md"]
fn peak_keeps_its_score_within_the_budget_with_shared_data() -> Result<()> {
    let traces = public_traces()?;
    for (resource, least) in [(Cpu, 0.64), (Memory, 0.63)] {
        let runs = |spec| Vec::from_iter((0..4).map(|seed| run(&traces, resource, spec, seed)));
        let peak = runs(Spec::Peak);
        let oracle = runs(Spec::Oracle);
        let mut score = 0.0;
        for case in 0..4 {
            let mean = |runs: &[Vec<Outcome>], figure: fn(Outcome) -> f64| {
                runs.iter().map(|run| figure(run[case])).sum::<f64>() / 4.0
            };
            assert!(mean(&peak, |it| it.overload) <= budget(resource), "{resource:?}, case {case}");
            score += mean(&peak, |it| it.gain) / mean(&oracle, |it| it.gain) / 4.0;
        }
        assert!(score >= least, "{resource:?}: {score}");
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
