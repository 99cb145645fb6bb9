//! `plimsoll replay`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressFinish};
use plimsoll_core::relief::Relief;
use plimsoll_core::{DAY_SECONDS, Resource, count};
use plimsoll_replay::{
    Case, Comparison, EVICTION_BUDGET, Experiment, Fleet, MAX_PODS, Outcome, Samples, Spec, Stress, Table, Trace,
    WAIT_BUDGET_SECONDS,
};

use crate::output::{self, OutputOptions, table};

const FIGURES: [&str; 4] = ["GAIN", "OVERLOAD", "EVICTIONS", "WAIT"];

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Usage as CSV or as Prometheus' JSON, gzipped or not; - is the standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// [default: both]
    #[arg(long, env = "PLIMSOLL_RESOURCE", value_parser = one_of(Resource::ALL, Resource::name))]
    resource: Option<Resource>,
    /// 32 nodes of 32 CPUs and 128Gi, or 8 nodes of four times that [default: both]
    #[arg(long, env = "PLIMSOLL_FLEET", value_parser = one_of(Fleet::ALL, Fleet::name))]
    fleet: Option<Fleet>,
    /// Picks the backlog of pods; several are averaged [default: 0,1,2,3]
    #[arg(long, env = "PLIMSOLL_SEED", value_name = "N,...", value_delimiter = ',')]
    seed: Vec<u16>,
    /// peak, target-load, oracle, static:RATIO, katalyst:TARGET,LOAD, nsigma:N,WARM,HISTORY or
    /// percentile:MARGIN,Q,WARM,HISTORY; can be repeated [default: all, or peak for one resource, fleet and seed]
    #[arg(long, env = "PLIMSOLL_ESTIMATOR", value_name = "SPEC")]
    estimator: Vec<Spec>,
    /// Makes pods live this many times as long as an hour to a week
    #[arg(long, env = "PLIMSOLL_LONGEVITY", value_name = "FACTOR", default_value = "1", value_parser = factor)]
    longevity: f64,
    /// What peak and target-load may evict pods for, as a config's spec.relief
    #[arg(long, env = "PLIMSOLL_RELIEF", default_value = "memory", ignore_case = true)]
    #[arg(value_parser = one_of([Relief::Memory, Relief::All, Relief::Off], name_of_relief))]
    relief: Relief,
    /// Another number of nodes for each fleet
    #[arg(long, env = "PLIMSOLL_NODES", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    nodes: Option<u16>,
    /// Makes it harder: 30% of pods have no workload, replicas come in eights, or half the workloads change for good
    #[arg(long, env = "PLIMSOLL_STRESS", value_parser = one_of(Stress::ALL, Stress::name))]
    stress: Option<Stress>,
    /// Also draw the result
    #[arg(long, env = "PLIMSOLL_PLOT", value_name = "FILE.svg", value_parser = svg_path)]
    plot: Option<PathBuf>,
    #[command(flatten)]
    output: OutputOptions,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let trace = read(&options.files)?;
    trace.notes.iter().for_each(|note| output::note(&format!("Note: {note}.")));
    let mut plan = options.plan(&trace)?;
    let is_one_run =
        options.resource.and(options.fleet).is_some() && options.seed.len() == 1 && options.estimator.len() < 2;
    if is_one_run {
        plan.estimators.resize(1, Spec::Peak);
        let outcome = plan.cases[0].run(plan.estimators[0], f64::INFINITY, plan.seeds[0]);
        if outcome.is_crowded && options.plot.is_none() {
            note_crowding(plan.cases[0].resource.name(), plan.cases[0].fleet.name());
        }
        options.output.show(&outcome, |&outcome| Ok(table(&FIGURES, &[0, 1, 2, 3], [cells(outcome).into()]) + "\n"))?;
        if options.plot.is_none() {
            return Ok(());
        }
    }
    let bar = ProgressBar::new(plan.length() as u64).with_finish(ProgressFinish::AndClear);
    let comparison = plan.run(&|| bar.inc(1));
    drop(bar);
    for case in comparison.cases.iter().filter(|case| case.results.iter().any(|row| row.outcome.is_crowded)) {
        note_crowding(case.resource, case.fleet);
    }
    if !is_one_run {
        options.output.show(&comparison, |comparison| Ok(render(&trace, comparison)))?;
    }
    if let Some(path) = &options.plot {
        let svg =
            plimsoll_replay::plot(&plan, &comparison).map_err(|error| anyhow!("cannot draw the plot: {error}"))?;
        std::fs::write(path, svg).with_context(|| format!("cannot write the plot to {path:?}"))?;
    }
    Ok(())
}

fn note_crowding(resource: &str, fleet: &str) {
    output::note(&format!(
        "Warning: {resource} requests are so small that {fleet} nodes fill up with {MAX_PODS} pods, which lowers gain \
         and overload alike; check their unit."
    ));
}

impl Options {
    fn plan<'a>(&self, trace: &'a Trace) -> Result<Experiment<'a>> {
        let resources = Resource::ALL.into_iter().filter(|&resource| self.resource.is_none_or(|only| only == resource));
        let Self { relief, longevity, stress, .. } = *self;
        let case = |resource, fleet: Fleet| {
            let nodes = self.nodes.map_or(fleet.nodes(), usize::from);
            Case { trace, resource, fleet, nodes, relief, longevity, stress }
        };
        let cases = resources.flat_map(|resource| Fleet::ALL.map(|fleet| case(resource, fleet)));
        let mut cases: Vec<_> = cases.filter(|case| self.fleet.is_none_or(|only| only == case.fleet)).collect();
        for case in cases.iter().filter(|case| case.too_large() > 0) {
            let left_out = count(case.too_large(), "workload");
            let resource = case.resource.name();
            let fleet = case.fleet.name();
            output::note(&format!("Note: left out {left_out} with more {resource} than a {fleet} node has."));
        }
        let has_too_large = cases.iter().any(|case| case.too_large() > 0);
        cases.retain(|case| !case.is_empty());
        if cases.is_empty() && has_too_large {
            bail!("no workload has a request that fits a node; check that CPU is in cores and memory in bytes");
        } else if cases.is_empty() {
            let resource = self.resource.map_or("any resource", Resource::name);
            bail!("no workload has both a request and usage of {resource}; export both, or see --resource");
        }
        let seeds =
            if self.seed.is_empty() { (0..4).collect() } else { self.seed.iter().map(|&seed| seed.into()).collect() };
        Ok(Experiment { cases, seeds, estimators: self.estimator.clone() })
    }
}

/// With the start of the file's name, which may say what its series are.
pub(crate) fn open(path: &Path) -> std::io::Result<(String, Box<dyn Read>)> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let input: Box<dyn Read> =
        if path == Path::new("-") { Box::new(std::io::stdin().lock()) } else { Box::new(File::open(path)?) };
    Ok((name.split('.').next().unwrap_or_default().into(), input))
}

fn read(files: &[PathBuf]) -> Result<Trace> {
    let mut samples = Samples::default();
    for path in files {
        let cannot_read = || format!("cannot read {path:?}");
        let (stem, input) = open(path).with_context(cannot_read)?;
        samples.read(&stem, input).with_context(cannot_read)?;
    }
    samples.into_trace().with_context(|| {
        format!("cannot replay {}", Vec::from_iter(files.iter().map(|path| format!("{path:?}"))).join(", "))
    })
}

fn render(trace: &Trace, comparison: &Comparison) -> String {
    let days = trace.steps as f64 * trace.step_seconds as f64 / DAY_SECONDS as f64;
    let seeds = Vec::from_iter(comparison.seeds.iter().map(u64::to_string)).join(", ");
    let mut parts = vec![format!(
        "{days:.1} days in steps of {} minutes, seeds {seeds}. Gain is requests over physical allocatable, \
         overload is\n\
         the share of time in which usage exceeds it, and the score is the gain as a share of the oracle's.\n\
         Evictions are for 1,000 pod-days, with a budget of {EVICTION_BUDGET}, and an evicted pod may wait {} minutes on average.",
        trace.step_seconds / 60,
        WAIT_BUDGET_SECONDS / 60.0
    )];
    for Table { resource, fleet, relief, workloads, budget, results, .. } in &comparison.cases {
        let rows = results.iter().map(|row| {
            let verdict = if row.within_budget { "within" } else { "OVER" };
            [&[row.estimator.clone()][..], &cells(row.outcome), &[format!("{:.3}", row.score), verdict.into()]].concat()
        });
        let rows = table(&[&["ESTIMATOR"][..], &FIGURES, &["SCORE", "BUDGET"]].concat(), &[1, 2, 3, 4, 5], rows);
        let workloads = count(*workloads, "workload");
        let relief = if *relief { "with" } else { "without" };
        parts.push(format!(
            "{resource} on {fleet} nodes, {workloads}, {relief} relief, budget {}%\n{rows}",
            budget * 100.0
        ));
    }
    let advice = comparison
        .cases
        .iter()
        .filter_map(|case| Some(vec![case.resource.into(), case.fleet.into(), case.recommended_ceiling?.to_string()]));
    let advice: Vec<_> = advice.collect();
    if !advice.is_empty() {
        let ceilings = table(&["RESOURCE", "NODES", "CEILING"], &[2], advice);
        parts.push(format!(
            "Recommended ceiling, for a NodeOvercommitConfig with enableDynamicOvercommit: true\n{ceilings}"
        ));
        parts.extend((days < 7.0).then(|| "Warning: less than a week of usage misses the weekly peaks.".into()));
    }
    parts.join("\n\n") + "\n"
}

fn cells(Outcome { gain, overload, evictions, wait_seconds, .. }: Outcome) -> [String; 4] {
    [
        format!("{gain:.4}"),
        format!("{:.4}%", overload * 100.0),
        format!("{evictions:.1}"),
        format!("{:.0}m", wait_seconds / 60.0),
    ]
}

fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    all: [T; N],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let find =
        move |text: String| all.into_iter().find(|&it| name(it).eq_ignore_ascii_case(&text)).ok_or("it is not known");
    PossibleValuesParser::new(all.map(name)).try_map(find)
}

fn name_of_relief(relief: Relief) -> &'static str {
    match relief {
        Relief::Memory => "memory",
        Relief::All => "all",
        Relief::Off => "off",
    }
}

fn factor(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|factor| (0.01..=1000.0).contains(factor)).ok_or("write a number from 0.01 to 1000")
}

/// The ending keeps a slip of the arguments from overwriting a trace.
fn svg_path(text: &str) -> Result<PathBuf, &'static str> {
    text.to_lowercase().ends_with(".svg").then(|| text.into()).ok_or("name a file that ends in .svg")
}
