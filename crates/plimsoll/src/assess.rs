//! `plimsoll assess`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use plimsoll_assess::prometheus::{self, Access, Server};
use plimsoll_assess::{Assessment, Choice, History, NodeSize, PoolResult, from_samples, is_saved, page};
use plimsoll_core::{DAY_SECONDS, Resource, count};
use plimsoll_kube::ClusterOptions;
use plimsoll_replay::Samples;

use crate::output::{self, OutputOptions, amount, printable, table};

/// The length of a progress bar whose work comes in shares.
const WHOLE: f64 = 1e6;
/// This much of a file tells its kind.
const HEAD_BYTES: u64 = 4096;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// A history from --save, or usage as for replay; - is the standard input [default: ask Prometheus]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How many days to ask Prometheus for
    #[arg(long, env = "PLIMSOLL_DAYS", value_name = "N", default_value_t = 14, value_parser = clap::value_parser!(u16).range(1..=366))]
    days: u16,
    /// The allocatable of a node, where the data has none, such as cpu=16,memory=64Gi,pods=110
    #[arg(long, env = "PLIMSOLL_NODE_SIZE", value_name = "SIZE")]
    node_size: Option<NodeSize>,
    /// What one node costs an hour, in any currency; POOL=PRICE is for one pool, and can be repeated
    #[arg(long, env = "PLIMSOLL_NODE_PRICE", value_name = "PRICE", value_parser = price)]
    node_price: Vec<(Option<String>, f64)>,
    /// The node label that names a pool [default: those of Karpenter, EKS, GKE, AKS and kOps]
    #[arg(long, env = "PLIMSOLL_POOL_LABEL", value_name = "LABEL")]
    pool_label: Option<String>,
    /// The kubelets' policy; under static, Guaranteed pods with whole CPUs have them to themselves
    #[arg(long, env = "PLIMSOLL_CPU_MANAGER", value_name = "POLICY", default_value = "static", value_parser = ["static", "none"])]
    cpu_manager: String,
    /// Also write the report as one page
    #[arg(long, env = "PLIMSOLL_HTML", value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write the recommended NodeOvercommitConfigs
    #[arg(long, env = "PLIMSOLL_CONFIGS", value_name = "FILE")]
    configs: Option<PathBuf>,
    /// Also keep the history, to assess it again offline
    #[arg(long, env = "PLIMSOLL_SAVE", value_name = "FILE")]
    save: Option<PathBuf>,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    cluster: ClusterOptions,
}

fn price(text: &str) -> Result<(Option<String>, f64), &'static str> {
    let (pool, number) = text.rsplit_once('=').map_or((None, text), |(pool, number)| (Some(pool.into()), number));
    let price = number.trim().parse().ok().filter(|price| (0.0..1e9).contains(price));
    Ok((pool, price.ok_or("write a number with a decimal point and no currency, such as 0.77 or general=0.77")?))
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let Options { files, html, configs, save, .. } = &options;
    ensure!(files.is_empty() || options.access.prometheus.is_none(), "give either files or --prometheus, and not both");
    check_targets(&[
        (html, |head| head.starts_with(b"<!DOCTYPE html>")),
        (configs, |head| head.starts_with(plimsoll_assess::CONFIGS_HEAD.as_bytes())),
        (save, is_saved),
    ])?;
    let history = if files.is_empty() { ask_prometheus(&options).await? } else { read(files)? };
    write(save.as_deref(), |file| history.save(file))?;

    let settings = plimsoll_assess::Options {
        node_size: options.node_size,
        pool_label: options.pool_label.clone(),
        pins_cpus: options.cpu_manager == "static",
        prices: options.node_price.clone(),
    };
    let bar = progress_bar("Replaying");
    let assessment = Assessment::of(&history, &settings, &|runs| bar.inc(WHOLE as u64 / runs as u64))?;
    drop(bar);
    options.output.show(&assessment, |assessment| Ok(render(assessment)))?;
    write(html.as_deref(), |mut file| file.write_all(page(&assessment).as_bytes()))?;
    write(configs.as_deref(), |mut file| file.write_all(assessment.configs.as_bytes()))
}

/// Tells from its start whether a file is of one kind.
type Kind = fn(&[u8]) -> bool;

/// Before the work, which may be long. A file replaces only an earlier one of its kind.
fn check_targets(targets: &[(&Option<PathBuf>, Kind)]) -> Result<()> {
    let mut seen = HashSet::new();
    for (path, is_of_its_kind) in targets.iter().filter_map(|&(path, kind)| Some((path.as_ref()?, kind))) {
        let whole = std::path::absolute(path)?;
        ensure!(whole.parent().is_some_and(Path::is_dir), "cannot write {path:?}; make its directory first");
        ensure!(seen.insert(whole), "{path:?} is named twice; give each output a file of its own");
        if path.is_file() {
            let mut head = Vec::new();
            File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
            ensure!(
                head.is_empty() || is_of_its_kind(&head),
                "{path:?} holds something else; remove it, or name another"
            );
        }
    }
    Ok(())
}

fn write(path: Option<&Path>, fill: impl FnOnce(File) -> std::io::Result<()>) -> Result<()> {
    path.map_or(Ok(()), |path| File::create(path).and_then(fill).with_context(|| format!("cannot write {path:?}")))
}

fn progress_bar(what: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}%").unwrap_or(ProgressStyle::default_bar());
    ProgressBar::new(WHOLE as u64).with_style(style).with_message(what).with_finish(ProgressFinish::AndClear)
}

async fn ask_prometheus(options: &Options) -> Result<History> {
    let server = Server::connect(&options.access, &options.cluster).await?;
    if options.access.prometheus.is_none() {
        output::note(&format!("Reading from {server}."));
    }
    let bar = progress_bar("Reading");
    let span = Duration::from_secs(u64::from(options.days) * DAY_SECONDS);
    Ok(prometheus::read(&server, span, plimsoll_kube::now().seconds(), &|share| bar.inc((share * WHOLE) as u64))
        .await?)
}

fn read(files: &[PathBuf]) -> Result<History> {
    let mut samples = Samples::default();
    for path in files {
        let cannot_read = || format!("cannot read {path:?}");
        let (stem, mut input) = crate::replay::open(path).with_context(cannot_read)?;
        let mut head = Vec::new();
        input.by_ref().take(HEAD_BYTES).read_to_end(&mut head).with_context(cannot_read)?;
        let whole = head.as_slice().chain(input);
        if is_saved(&head) {
            ensure!(files.len() == 1, "{path:?} is a saved history; assess it by itself");
            return History::load(&head, whole).with_context(cannot_read);
        }
        samples.read(&stem, whole).with_context(cannot_read)?;
    }
    from_samples(samples).with_context(|| format!("cannot assess {files:?}"))
}

fn render(assessment: &Assessment) -> String {
    let pools = &assessment.pools;
    let mut parts = vec![format!("{:.1} days of history. {}", assessment.days, assessment.verdict)];
    let counts = pools.iter().map(|pool| {
        let [cpu, memory] = Resource::ALL.map(|resource| amount(resource, pool.node_size[resource]));
        let counts = [pool.nodes_now, pool.nodes_packed, pool.nodes_after, pool.bolder.nodes].map(|it| it.to_string());
        [&[pool.name.clone(), format!("{cpu} CPUs, {memory}")][..], &counts, &[pool.limit().into()]].concat()
    });
    parts.push(table(&["POOL", "NODE", "NOW", "PACKED", "CAREFUL", "BOLDER", "LIMITED BY"], &[2, 3, 4, 5], counts));
    parts.push(render_choices(pools, assessment.saving_per_month.is_some()));

    let mut wasteful = Vec::from_iter(pools.iter().flat_map(|pool| &pool.wasteful));
    wasteful.sort_by(|a, b| b.nodes.total_cmp(&a.nodes));
    let rows = wasteful.iter().take(5).map(|it| {
        let amounts = [it.requested, it.used, it.peak].map(|quantity| amount(it.resource, quantity));
        [&[it.workload.clone(), it.resource.name().into()][..], &amounts, &[format!("{:.1}", it.nodes)]].concat()
    });
    let header = ["WASTES MOST", "RESOURCE", "REQUESTS", "USES", "PEAK", "IDLE NODES"];
    parts.extend((!wasteful.is_empty()).then(|| table(&header, &[2, 3, 4, 5], rows)));
    let risky =
        Vec::from_iter(pools.iter().flat_map(|pool| &pool.risky).map(|it| vec![it.workload.clone(), it.why.clone()]));
    parts.extend((!risky.is_empty()).then(|| table(&["RISKY", "WHY"], &[], risky)));

    let notes = Vec::from_iter(assessment.notes.iter().map(|note| format!("! {}.", printable(note))));
    parts.extend((!notes.is_empty()).then(|| notes.join("\n")));
    parts.push(format!("Not modelled:\n- {}.", assessment.not_modelled.join(".\n- ")));
    let configs = assessment.configs.matches("kind:").count();
    parts.extend((configs > 0).then(|| {
        format!(
            "Next: --configs FILE writes the careful choice as {}, for `plimsoll plan -f FILE`.",
            count(configs, "NodeOvercommitConfig")
        )
    }));
    parts.join("\n\n") + "\n"
}

fn render_choices(pools: &[PoolResult], has_prices: bool) -> String {
    let row = |pool: &PoolResult, name: &str, choice: &Choice| {
        let mut cells = vec![pool.name.clone(), name.into(), choice.config()];
        cells.extend(Resource::ALL.map(|resource| choice.overloaded(resource)));
        cells.push(format!("{:.1}", choice.evictions_per_day));
        cells
            .extend(has_prices.then(|| choice.saving_per_month.map(|money| format!("{money:.0}")).unwrap_or_default()));
        cells
    };
    let rows = pools.iter().flat_map(|pool| [row(pool, "careful", &pool.careful), row(pool, "bolder", &pool.bolder)]);
    let header = ["POOL", "CHOICE", "CONFIG", "SHORT OF CPU", "OF MEMORY", "EVICTIONS", "SAVES A MONTH"];
    let table = table(&header[..header.len() - usize::from(!has_prices)], &[3, 4, 5, 6], rows);
    table + "\nThe time short is that of an average node in a day, and the evictions are the pool's in a day."
}
