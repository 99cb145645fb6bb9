//! A picture of a comparison, as SVG.

use std::error::Error;

use plimsoll_core::DAY_SECONDS;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::simulation::{MAX_RATIO, Moment};
use crate::{Case, Comparison, Experiment, Spec, Table};

const ROW: (u32, u32) = (1280, 360);
const MAX_POINTS: usize = 700;
/// Where an overload of zero is drawn on the logarithmic axis, in percent.
const NO_OVERLOAD: f64 = 0.0001;
/// Told apart with any colour vision.
const BLUE: RGBColor = RGBColor(0, 114, 178);
const ORANGE: RGBColor = RGBColor(213, 94, 0);
const GREEN: RGBColor = RGBColor(0, 158, 115);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn Error>>;

/// One row for each case: a node under the first estimator, and all estimators.
pub fn plot(plan: &Experiment<'_>, comparison: &Comparison) -> Result<String, String> {
    let mut svg = String::new();
    let mut draw = || -> Drawn {
        let root = SVGBackend::with_string(&mut svg, (ROW.0, ROW.1 * plan.cases.len() as u32)).into_drawing_area();
        root.fill(&WHITE)?;
        for ((row, &case), table) in
            root.split_evenly((plan.cases.len(), 1)).iter().zip(&plan.cases).zip(&comparison.cases)
        {
            let (left, right) = row.split_horizontally(ROW.0 * 11 / 20);
            let spec = plan.shown(case).first().copied().unwrap_or(Spec::Peak);
            let seed = plan.seeds.first().copied();
            timeline(&left, case, spec, seed.unwrap_or_default())?;
            trade_off(&right, table)?;
        }
        Ok(root.present()?)
    };
    draw().map_err(|error| error.to_string())?;
    Ok(svg)
}

fn timeline(area: &Area<'_>, case: Case<'_>, spec: Spec, seed: u64) -> Drawn {
    let mut moments = Vec::new();
    case.run_and_watch(spec, MAX_RATIO, seed, |moment| moments.push(moment));
    let top = moments.iter().map(|moment| moment.ratio.max(moment.requested).max(moment.used)).fold(1.0, f64::max);
    let days = |step| step as f64 * case.trace.step_seconds as f64 / DAY_SECONDS as f64;
    let stride = moments.len().div_ceil(MAX_POINTS);
    let title = format!("{}, one {} node under {spec}", case.resource.name(), case.fleet.name());
    let mut chart = frame(area, &title).build_cartesian_2d(0.0..days(moments.len()), 0.0..top * 1.45)?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .x_desc("days")
        .y_desc("times the physical allocatable")
        .draw()?;
    type Line = (&'static str, RGBColor, fn(&Moment) -> f64);
    let lines: [Line; 4] = [
        ("advertised allocatable", GREEN, |moment| moment.ratio),
        ("requests", BLUE, |moment| moment.requested),
        ("usage", ORANGE, |moment| moment.used),
        ("physical allocatable", BLACK, |_| 1.0),
    ];
    for (name, colour, value) in lines {
        // The highest of each stretch, so that no overload is lost in the thinning.
        let points = moments.chunks(stride).enumerate();
        let points =
            points.map(|(index, stretch)| (days(index * stride), stretch.iter().map(value).fold(0.0, f64::max)));
        let key = move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2));
        chart.draw_series(LineSeries::new(points, colour))?.label(name).legend(key);
    }
    Ok(chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft).background_style(WHITE).draw()?)
}

fn trade_off(area: &Area<'_>, table: &Table) -> Drawn {
    let top = 1.1 * table.results.iter().map(|row| row.outcome.gain).fold(1.0, f64::max);
    let mut chart = frame(area, "gain against overload; the line is the budget")
        .build_cartesian_2d((NO_OVERLOAD / 2.0..9000.0).log_scale(), 0.0..top)?;
    // The axis goes on past 100%, to make room for the key.
    let percent = |&x: &f64| match x {
        ..0.00015 => "0".into(),
        ..101.0 => format!("{}%", (x * 1e4).round() / 1e4),
        _ => String::new(),
    };
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .x_label_formatter(&percent)
        .x_desc("overload")
        .y_desc("gain")
        .draw()?;
    chart.draw_series(LineSeries::new([0.0, top].map(|y| (table.budget * 100.0, y)), BLACK))?;
    // Points can coincide, so each has a number, and the key has the names.
    for (number, row) in (1..).zip(&table.results) {
        let at = ((row.outcome.overload * 100.0).max(NO_OVERLOAD), row.outcome.gain);
        let colour = if row.within_budget { BLUE } else { ORANGE };
        let dot = move |at| Circle::new(at, 4, colour.filled());
        let label = Text::new(number.to_string(), (6 + 8 * (number % 3), -6), ("sans-serif", 13));
        chart
            .draw_series([EmptyElement::at(at) + dot((0, 0)) + label])?
            .label(format!("{number} {}", row.estimator))
            .legend(dot);
    }
    Ok(chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerRight)
        .background_style(WHITE)
        .legend_area_size(10)
        .draw()?)
}

fn frame<'a, 'b>(area: &'a Area<'b>, title: &str) -> ChartBuilder<'a, 'static, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(area);
    builder.caption(title, ("sans-serif", 18)).margin(14).x_label_area_size(36).y_label_area_size(48);
    builder
}
