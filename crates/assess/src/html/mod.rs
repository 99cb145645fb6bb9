//! An assessment as one page that needs nothing else. The templates escape every value.

mod charts;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use plimsoll_core::{Resource, count};

use crate::workloads::with_its_unit;
use crate::{Assessment, Choice, PoolResult};

pub fn page(assessment: &Assessment) -> String {
    let Assessment { days, nodes_now, nodes_packed, nodes_after, nodes_bolder, verdict, pools, configs, notes, .. } =
        assessment;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "What Plimsoll would save" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "What Plimsoll would save" }
                p.verdict { (verdict) }
                dl.counts {
                    div { dd { (nodes_now) } dt { "nodes now" } }
                    div { dd { (nodes_packed) } dt { "packed tightly" } }
                    div.chosen { dd { (nodes_after) } dt { "careful overcommit" } }
                    div { dd { (nodes_bolder) } dt { "bolder overcommit" } }
                }
                p.aside {
                    "From " (format!("{days:.1}")) " days of this cluster's own pods, replayed through Plimsoll's estimator and "
                    "relief. Each count is that at the peak."
                }
                @if !notes.is_empty() {
                    ul.notes { @for note in notes { li { (note) "." } } }
                }
                @for pool in pools { (section(pool, *days)) }
                @if !configs.is_empty() {
                    h2 { "What to do next" }
                    p {
                        "These are the careful configs. Check them with "
                        code { "plimsoll plan -f" } ", and apply them."
                    }
                    pre { (configs) }
                }
                h2 { "What is not modelled" }
                ul { @for item in assessment.not_modelled { li { (item) "." } } }
            }
        }
    };
    page.into_string()
}

fn section(pool: &PoolResult, days: f64) -> Markup {
    let [cpu, memory] = Resource::ALL.map(|resource| resource.show(pool.node_size[resource].approximate()));
    html! {
        section {
            h2 { "Pool " (pool.name) }
            p {
                "Up to " (count(pool.pods, "pod")) " on nodes of " (cpu) " CPUs and " (memory) ". "
                "What keeps it from shrinking further is " (pool.limit()) "."
            }
            div.charts {
                @for resource in Resource::ALL { (charts::over_time(&pool.charts, resource, days)) }
                (charts::nodes(pool))
                (charts::saving_against_risk(pool))
            }
            (choices(pool))
            @if !pool.wasteful.is_empty() {
                table {
                    caption { "The workloads that waste the most" }
                    tr { th { "Workload" } th.number { "Requests" } th.number { "Uses" } th.number { "Idle nodes" } }
                    @for waste in &pool.wasteful {
                        tr {
                            td.name { (waste.workload) }
                            @for amount in [waste.requested, waste.used] {
                                td.number { (with_its_unit(waste.resource, amount.approximate())) }
                            }
                            td.number { (format!("{:.1}", waste.nodes)) }
                        }
                    }
                }
            }
            @if !pool.risky.is_empty() {
                table {
                    caption { "The workloads that make overcommit risky" }
                    tr { th { "Workload" } th { "Why" } }
                    @for risk in &pool.risky { tr { td.name { (risk.workload) } td { "It " (risk.why) "." } } }
                }
            }
        }
    }
}

fn choices(pool: &PoolResult) -> Markup {
    let row = |label: &str, cell: &dyn Fn(&Choice) -> String| {
        html! { tr { th scope="row" { (label) } td { (cell(&pool.careful)) } td { (cell(&pool.bolder)) } } }
    };
    html! {
        table {
            caption { "Two choices" }
            tr { td {} th { "Careful" } th { "Bolder" } }
            (row("Config", &Choice::config))
            (row("Nodes", &|choice| choice.nodes.to_string()))
            (row("A node is short of CPU, each day", &|choice| choice.overloaded(Resource::Cpu)))
            (row("A node is short of memory, each day", &|choice| choice.overloaded(Resource::Memory)))
            (row("Evictions a day", &|choice| format!("{:.1}", choice.evictions_per_day)))
            @if pool.careful.saving_per_month.is_some() {
                (row("Saving a month", &|choice| format!("{:.0}", choice.saving_per_month.unwrap_or(0.0))))
            }
        }
    }
}
