//! The page's charts, as SVG that scales with its column.

use maud::{Markup, html};
use plimsoll_core::Resource;

use crate::assessment::Charts;
use crate::{Choice, PoolResult};

/// The area in which values are drawn, inside a picture of 360 by 190.
const LEFT: f64 = 56.0;
const RIGHT: f64 = 348.0;
const TOP: f64 = 14.0;
const BOTTOM: f64 = 156.0;
/// A risk beyond this many budgets is drawn at the edge.
const GREATEST_RISK: f64 = 2.0;

/// From shares of the two axes.
fn point(x: f64, y: f64) -> [f64; 2] {
    [LEFT + x * (RIGHT - LEFT), BOTTOM - y * (BOTTOM - TOP)].map(|it| (it * 10.0).round() / 10.0)
}

fn figure(title: &str, key: Markup, drawing: Markup) -> Markup {
    html! {
        figure {
            figcaption { b { (title) } (key) }
            svg viewBox="0 0 360 190" role="img" aria-label=(title) { (drawing) }
        }
    }
}

/// Each has its labels from end to end.
fn axes(x_labels: &[String], y_labels: &[String], x_title: &str) -> Markup {
    let share = |place: usize, labels: &[String]| place as f64 / (labels.len() - 1) as f64;
    html! {
        @for (place, label) in y_labels.iter().enumerate() {
            @let [_, y] = point(0.0, share(place, y_labels));
            line.grid x1=(LEFT) x2=(RIGHT) y1=(y) y2=(y) {}
            text x=(LEFT - 10.0) y=(y + 4.0) text-anchor="end" { (label) }
        }
        @for (place, label) in x_labels.iter().enumerate() {
            @let anchor = if place + 1 == x_labels.len() { "end" } else { "middle" };
            text x=(point(share(place, x_labels), 0.0)[0]) y=(BOTTOM + 15.0) text-anchor=(anchor) { (label) }
        }
        text x=((LEFT + RIGHT) / 2.0) y=(BOTTOM + 30.0) text-anchor="middle" { (x_title) }
    }
}

/// The next number above that halves into a round one.
fn round_top(highest: f64, resource: Resource) -> f64 {
    let unit = if resource == Resource::Memory { 1024f64.powf(highest.max(1.0).log(1024.0).floor()) } else { 1.0 };
    let power = 10f64.powf((highest / unit).max(0.1).log10().floor());
    let steps = [1.0, 2.0, 3.0, 4.0, 6.0, 8.0].into_iter().map(|step| step * power * unit);
    steps.into_iter().find(|&top| top >= highest).unwrap_or(10.0 * power * unit)
}

pub(super) fn over_time(charts: &Charts, resource: Resource, days: f64) -> Markup {
    let [requested, used] = [&charts.requested[resource], &charts.used[resource]];
    let highest = requested.iter().chain(used).copied().fold(0.0, f64::max);
    if highest == 0.0 {
        return html! {};
    }
    let top = round_top(highest, resource);
    let line = |series: &[f64]| {
        let last = (series.len() - 1).max(1) as f64;
        let points = series.iter().enumerate().map(|(place, value)| point(place as f64 / last, value / top));
        Vec::from_iter(points.map(|[x, y]| format!("{x},{y}"))).join(" ")
    };
    let times = [0.0, 0.5, 1.0].map(|share| ((days * share * 10.0).round() / 10.0).to_string());
    let amounts = [0.0, 0.5, 1.0].map(|share| resource.show(top * share));
    let drawing = html! {
        (axes(&times, &amounts, "days"))
        polygon.used points={ (LEFT) "," (BOTTOM) " " (line(used)) " " (RIGHT) "," (BOTTOM) } {}
        polyline.requested points=(line(requested)) {}
    };
    let key = html! { span.key.requested { "requested" } span.key.used { "used" } };
    figure(if resource == Resource::Cpu { "CPUs" } else { "Memory" }, key, drawing)
}

pub(super) fn nodes(pool: &PoolResult) -> Markup {
    let bars = [
        ("now", pool.nodes_now, "plain"),
        ("packed", pool.nodes_packed, "plain"),
        ("careful", pool.nodes_after, "careful"),
        ("bolder", pool.bolder.nodes, "bolder"),
    ];
    let most = bars.iter().map(|&(_, nodes, _)| nodes).max().unwrap_or(0).max(1) as f64;
    let drawing = html! {
        @for (place, (label, nodes, class)) in bars.into_iter().enumerate() {
            @let y = TOP + 42.0 * place as f64;
            @let [end, _] = point(0.88 * nodes as f64 / most, 0.0);
            text x=(LEFT - 5.0) y=(y + 19.0) text-anchor="end" { (label) }
            rect class=(class) x=(LEFT) y=(y) width=(end - LEFT) height="30" {}
            text.value x=(end + 6.0) y=(y + 20.0) { (nodes) }
        }
    };
    figure("Nodes at the peak", html! {}, drawing)
}

pub(super) fn saving_against_risk(pool: &PoolResult) -> Markup {
    let saved = |choice: &Choice| pool.nodes_now.saturating_sub(choice.nodes);
    let top = pool.tried.iter().map(saved).max().unwrap_or(0).max(1).next_multiple_of(2);
    let dot = |choice: &Choice, class: &str, radius: u8| {
        let [x, y] = point((choice.risk / GREATEST_RISK).min(1.0), saved(choice) as f64 / top as f64);
        html! { circle class=(class) cx=(x) cy=(y) r=(radius) { title { (choice.config()) } } }
    };
    let [budget, _] = point(1.0 / GREATEST_RISK, 0.0);
    let risks = ["none", "the budget", "twice, or more"].map(Into::into);
    let drawing = html! {
        (axes(&risks, &[0, top / 2, top].map(|it| it.to_string()), "risk: overload and evictions"))
        line.budget x1=(budget) x2=(budget) y1=(TOP) y2=(BOTTOM) {}
        @for choice in &pool.tried { (dot(choice, "plain", 4)) }
        (dot(&pool.bolder, "bolder", 8))
        (dot(&pool.careful, "careful", 6))
    };
    let key = html! { span.key.careful { "careful" } span.key.bolder { "bolder" } span.key.plain { "also tried" } };
    figure("Nodes saved", key, drawing)
}
