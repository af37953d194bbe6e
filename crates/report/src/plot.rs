//! Bar charts in ASCII, for psql.

use common::error::Result;
use common::text_bar::{BAR_WIDTH, format_bar};
use common::units::format_number;

use crate::export::{self, Export, ExportRow, ExportedRun, get_number, get_text, unknown_metric_error};
use crate::points::list_points;

const MAX_LABEL_WIDTH: usize = 200;
const MAX_TIME_BARS: usize = 30;

struct Bar {
    label: String,
    value: f64,
    annotation: String,
}

fn render_bars(title: String, bars: &[Bar]) -> String {
    let max_value = bars.iter().map(|bar| bar.value).fold(f64::MIN_POSITIVE, f64::max);
    let label_width = bars.iter().map(|bar| bar.label.chars().count()).max().unwrap_or(0).min(MAX_LABEL_WIDTH);
    let value_width = bars.iter().map(|bar| format_number(bar.value).len()).max().unwrap_or(0);
    let format_line = |Bar { label, value, annotation }: &Bar| {
        let bar = format_bar(*value, max_value);
        format!(
            "\n{label:>label_width$.label_width$} |{bar:<0$} {1:>value_width$}  {annotation}",
            BAR_WIDTH,
            format_number(*value)
        )
        .trim_end()
        .to_owned()
    };
    title
        + &if bars.is_empty() {
            "\nNo measurements are available.".to_owned()
        } else {
            bars.iter().map(format_line).collect()
        }
}

/// In a long run, each bar aggregates several timeline rows: their mean, or their maximum for a latency.
fn plot_timeline(run: &ExportedRun, metric: &str) -> Result<String> {
    if let Some(row) = run.timeline.first().filter(|row| !row.contains_key(metric) || row[metric].is_string()) {
        return Err(unknown_metric_error(
            metric,
            row.iter().filter(|(_, value)| value.is_number()).map(|(name, _)| name.as_str()),
        ));
    }
    let rows_to_bar = |rows: &[ExportRow]| {
        let column_values = |name| rows.iter().filter_map(move |row| get_number(row, name));
        let get_max = |name| column_values(name).reduce(f64::max);
        let value = if metric.ends_with("_ms") {
            get_max(metric)?
        } else {
            column_values(metric).reduce(|sum, next| sum + next)? / column_values(metric).count() as f64
        };
        let latency = get_max("p99_ms")
            .filter(|_| metric == "tps")
            .map_or(String::new(), |ms| format!("p99 {} ms", format_number(ms)));
        let checkpoint = if column_values("checkpoints").sum::<f64>() > 0.0 { "  checkpoint" } else { "" };
        Some(Bar { label: format!("{:.1} s", get_max("seconds")?), value, annotation: latency + checkpoint })
    };
    let bars: Vec<Bar> =
        run.timeline.chunks(run.timeline.len().div_ceil(MAX_TIME_BARS).max(1)).filter_map(rows_to_bar).collect();
    Ok(render_bars(format!("{metric} of run {}", get_text(&run.run, "run_id")), &bars))
}

pub fn render_plot(export: &Export, metric: Option<&str>) -> Result<String> {
    let Some(experiment) = &export.experiment else {
        return export.runs.iter().map(|run| plot_timeline(run, metric.unwrap_or("tps"))).collect();
    };
    let format_title = |metric| {
        format!("{metric} of experiment {}, {}", get_text(experiment, "experiment_id"), get_text(experiment, "name"))
    };
    let Some(metric) = metric.or(export.list_metrics().first().copied()) else {
        return Ok(render_bars(format_title("Metrics"), &[]));
    };
    let point_to_bar = |point: export::ChartPoint| Bar {
        label: point.x.map_or(point.series.clone(), |x| format!("{} {x:>5}", point.series)),
        value: point.value,
        annotation: point
            .range
            .map_or(String::new(), |(low, high)| format!("range: {} to {}", format_number(low), format_number(high))),
    };
    Ok(render_bars(
        format_title(metric),
        &list_points(export, metric)?.into_iter().map(point_to_bar).collect::<Vec<_>>(),
    ))
}
