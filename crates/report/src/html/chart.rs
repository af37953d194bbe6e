//! SVG charts. Positions are percentages, so a chart fills any width while its text keeps its size.

use common::units::select_size_unit;
use maud::{Markup, html};

use super::components::format_value;
use super::scale::{AxisScale, format_tick_label};
use crate::export::ChartPoint;

/// A series with more points than this has no point markers.
const MAX_MARKERS: usize = 16;
const COLOR_COUNT: usize = 8;

pub fn get_series_color(series_index: usize) -> String {
    format!("c{}", series_index % COLOR_COUNT)
}

pub fn format_color_style(color: &str) -> String {
    format!("--c:var(--{color})")
}

pub fn format_percent(position: f64) -> String {
    format!("{position:.2}%")
}

pub fn render_legend<'a>(entries: impl IntoIterator<Item = (&'a str, String)>) -> Markup {
    html! { div.legend { @for (name, get_series_color) in entries { span { i style=(format_color_style(&get_series_color)) {} (name) } } } }
}

#[derive(Default)]
pub struct LineChart<'a> {
    pub title: &'a str,
    pub x_name: &'a str,
    /// Sorted by series, then by x.
    pub points: Vec<ChartPoint>,
    pub is_bytes: bool,
    pub is_log_x: bool,
    pub is_log_y: bool,
    pub is_filled: bool,
    pub checkpoints: &'a [f64],
}

impl LineChart<'_> {
    pub fn render(&self) -> Markup {
        let x_values = || self.points.iter().filter_map(|point| point.x);
        let upper_values =
            || self.points.iter().map(|point| point.range.map_or(point.value, |(_, high)| high.min(2.0 * point.value)));
        let (unit, unit_bytes) =
            if self.is_bytes { select_size_unit(5.0 * upper_values().fold(0.0, f64::max)) } else { ("", 1.0) };
        let y_values = upper_values().map(|y| y / unit_bytes);
        let x_scale =
            if self.is_log_x { AxisScale::logarithmic(x_values()) } else { AxisScale::fit_to_data(x_values()) };
        let y_scale = if self.is_log_y { AxisScale::logarithmic(y_values) } else { AxisScale::linear(y_values) };
        let get_x_position = |point: &ChartPoint| x_scale.get_position(point.x.unwrap_or(0.0));
        let get_y_position = |y: f64| 100.0 - y_scale.get_position(y / unit_bytes);
        let all_series: Vec<&[ChartPoint]> = self.points.chunk_by(|left, right| left.series == right.series).collect();
        let format_path = |series: &[ChartPoint]| -> String {
            series
                .iter()
                .map(|point| format!("{},{:.2} ", get_x_position(point), get_y_position(point.value)))
                .collect()
        };
        let legend_entries = all_series
            .iter()
            .enumerate()
            .filter(|_| all_series.len() > 1)
            .map(|(index, series)| (series[0].series.as_str(), get_series_color(index)));
        let checkpoint = (!self.checkpoints.is_empty()).then(|| ("checkpoint (dashed)", "muted".to_owned()));
        html! {
            figure {
                figcaption { (self.title) @if self.is_bytes { ", " (unit) } }
                (render_legend(legend_entries.chain(checkpoint)))
                div.plot { svg role="img" aria-label=(self.title) {
                    @for tick in y_scale.compute_ticks() {
                        @let y = format_percent(get_y_position(tick * unit_bytes));
                        line x2="100%" y1=(y) y2=(y) {}
                        text x="-8" y=(y) dy="4" text-anchor="end" { (format_tick_label(tick)) }
                    }
                    @for tick in Self::select_x_ticks(x_scale, &all_series) {
                        text x=(format_percent(x_scale.get_position(tick))) y="100%" dy="18" text-anchor="middle" { (format_tick_label(tick)) }
                    }
                    text x="50%" y="100%" dy="36" text-anchor="middle" { (self.x_name) }
                    @for x in self.checkpoints.iter().map(|&x| format_percent(x_scale.get_position(x))) { line.mark x1=(x) x2=(x) y2="100%" {} }
                    @for (index, series) in all_series.iter().enumerate() { g style=(format_color_style(&get_series_color(index))) {
                        svg viewBox="0 0 100 100" preserveAspectRatio="none" {
                            @if self.is_filled {
                                polygon points={ (get_x_position(&series[0])) ",100 " (format_path(series)) (get_x_position(&series[series.len() - 1])) ",100" } {}
                            }
                            polyline points=(format_path(series)) {}
                        }
                        @for point in series.iter().filter(|_| series.len() <= MAX_MARKERS) {
                            @let x = format_percent(get_x_position(point));
                            @if let Some((low, high)) = point.range {
                                line.interval x1=(x) x2=(x) y1=(format_percent(get_y_position(low))) y2=(format_percent(get_y_position(high))) {}
                            }
                            circle cx=(x) cy=(format_percent(get_y_position(point.value))) r="3.5" { title { (format_value(point.value, self.is_bytes)) } }
                        }
                    } }
                } }
            }
        }
    }

    /// Uses a sweep's x values as ticks, omitting those that would overlap.
    fn select_x_ticks(scale: AxisScale, all_series: &[&[ChartPoint]]) -> Vec<f64> {
        let longest_series = all_series.iter().max_by_key(|series| series.len()).copied().unwrap_or_default();
        let mut x_values: Vec<f64> = longest_series.iter().filter_map(|point| point.x).collect();
        if x_values.len() > MAX_MARKERS || x_values.iter().any(|x| x.fract() != 0.0) {
            return scale.compute_ticks();
        }
        x_values.dedup_by(|next, previous| scale.get_position(*next) - scale.get_position(*previous) < 9.0);
        x_values
    }
}

/// Renders `rows` of (label, SVG, value).
pub fn render_bar_rows(class: &str, rows: impl IntoIterator<Item = (String, Markup, Markup)>) -> Markup {
    html! { div.bars.(class) { @for (label, graphic, value) in rows { span { (label) } div { (graphic) } span { (value) } } } }
}

pub fn render_bar_chart(title: &str, points: &[ChartPoint], is_bytes: bool) -> Markup {
    let upper_values =
        points.iter().map(|point| point.range.map_or(point.value.abs(), |(_, high)| high.min(2.0 * point.value)));
    let scale = AxisScale::fit_to_data(upper_values);
    let render_row = |(index, point): (usize, &ChartPoint)| {
        let svg = html! { svg style=(format_color_style(&get_series_color(index))) {
            rect width=(format_percent(scale.get_position(point.value))) height="100%" rx="2" {}
            @if let Some((low, high)) = point.range {
                line x1=(format_percent(scale.get_position(low))) x2=(format_percent(scale.get_position(high))) y1="50%" y2="50%" {}
            }
        } };
        (point.series.clone(), svg, html! { (format_value(point.value, is_bytes)) })
    };
    html! { figure { figcaption { (title) } (render_bar_rows("", points.iter().enumerate().map(render_row))) } }
}
