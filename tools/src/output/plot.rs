//! A line plot in Braille dots.

use textplots::{Chart, LabelBuilder, LabelFormat, Plot, Shape};

use super::text;

const HEIGHT_DOTS: u32 = 56;
const LABEL_COLUMNS: u32 = 16;

/// Plots finite values at ascending steps. There is no plot for fewer than two points.
pub fn draw(points: &[(u64, f64)]) -> Option<String> {
    let &[(first, _), .., (last, _)] = points else { return None };
    let columns = console::Term::stdout().size_checked().map_or(80, |(_, columns)| u32::from(columns));
    let width = 2 * (columns.clamp(60, 140) - LABEL_COLUMNS);
    let (low, high) = range(points);

    // The chart works in f32, so points are scaled to fractions. Raw steps and values could lose digits or overflow.
    let x = |step: u64| (step - first) as f64 / (last - first) as f64;
    let y = |value: f64| Some((value / 2.0 - low / 2.0) / (high / 2.0 - low / 2.0)).filter(|y| y.is_finite());
    let dot = |step| (x(step) * f64::from(width)).round();
    // Each column of dots keeps its lowest and highest value, so that no spike is lost.
    let line: Vec<(f32, f32)> = (points.chunk_by(|a, b| dot(a.0) == dot(b.0)))
        .flat_map(|column| {
            let (start, end, (low, high)) = (column[0], column[column.len() - 1], range(column));
            [start.1, low, high, end.1].map(|value| (x(start.0) as f32, y(value).unwrap_or(0.5) as f32))
        })
        .collect();

    let shape = Shape::Lines(&line);
    let mut chart = Chart::new_with_y_range(width, HEIGHT_DOTS, 0.0, 1.0, 0.0, 1.0);
    let chart = chart
        .lineplot(&shape)
        .x_label_format(ends(format!("step {first}"), last.to_string()))
        .y_label_format(ends(text::float(low), text::float(high)));
    chart.figures();
    Some(chart.to_string().trim_end().to_owned())
}

/// The lowest and the highest value.
pub fn range(points: &[(u64, f64)]) -> (f64, f64) {
    points.iter().fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), &(_, value)| (low.min(value), high.max(value)))
}

fn ends(start: String, end: String) -> LabelFormat {
    LabelFormat::Custom(Box::new(move |fraction| if fraction < 0.5 { start.clone() } else { end.clone() }))
}
