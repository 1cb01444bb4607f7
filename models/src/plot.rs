//! Line charts with confidence intervals, as small SVG files.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use plotters::prelude::*;

use crate::report::{Estimate, Report};

const PANEL: (u32, u32) = (440, 340);
const LEGEND_WIDTH: u32 = 150;
const FONT: &str = "sans-serif";
/// The first is black, for the line that matters most. The rest are told apart by colour-blind readers.
const COLOURS: [RGBColor; 10] = [
    RGBColor(0, 0, 0),
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(140, 140, 140),
    RGBColor(102, 51, 153),
    RGBColor(136, 85, 34),
];

pub struct Line {
    pub name: String,
    pub points: Vec<(f64, Estimate)>,
}

pub struct Chart {
    pub x_label: String,
    pub y_label: String,
    pub lines: Vec<Line>,
}

impl Chart {
    /// One `metric` of `policies`, from a report at each value of x. A report may lack a policy.
    pub fn sweep(x_label: &str, metric: &str, policies: &[&str], reports: &[(f64, Report)]) -> Self {
        let line = |policy: &&str| Line {
            name: (*policy).into(),
            points: reports
                .iter()
                .filter_map(|(x, report)| Some((*x, report.get(policy, metric)?)))
                .collect(),
        };
        Self { x_label: x_label.into(), y_label: metric.into(), lines: policies.iter().map(line).collect() }
    }

    fn draw(&self, area: &DrawingArea<SVGBackend, plotters::coord::Shift>) -> Result<()> {
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let ends = |&(_, Estimate { mean, margin }): &(f64, Estimate)| {
            [mean - margin.unwrap_or(0.0), mean + margin.unwrap_or(0.0)]
        };
        let mut chart = ChartBuilder::on(area)
            .margin(10)
            .x_label_area_size(40)
            .y_label_area_size(56)
            .build_cartesian_2d(span(points().map(|point| point.0))?, span(points().flat_map(ends))?)?;
        // Rounding hides the noise of binary fractions.
        let number = |value: &f64| ((value * 1e6).round() / 1e6 + 0.0).to_string();
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(RGBColor(230, 230, 230))
            .x_labels(7)
            .y_labels(7)
            .x_label_formatter(&number)
            .y_label_formatter(&number)
            .label_style((FONT, 15))
            .x_desc(&self.x_label)
            .y_desc(&self.y_label)
            .draw()?;
        for (line, colour) in self.lines.iter().zip(COLOURS.iter().cycle()) {
            let edge = |end: usize| line.points.iter().map(move |point| (point.0, ends(point)[end]));
            let band: Vec<_> = edge(0).chain(edge(1).rev()).collect();
            chart.draw_series([Polygon::new(band, colour.mix(0.15))])?;
            let means = line.points.iter().map(|(x, estimate)| (*x, estimate.mean));
            chart.draw_series(LineSeries::new(means, colour.filled().stroke_width(2)).point_size(2))?;
        }
        Ok(())
    }
}

/// Draws `charts` side by side, with a band for each 95% confidence interval. They share the first's legend.
pub fn draw(path: &Path, title: &str, charts: &[Chart]) -> Result<()> {
    let first = charts.first().context("a plot needs a chart")?;
    let width = PANEL.0 * charts.len() as u32;
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (width + LEGEND_WIDTH, PANEL.1)).into_drawing_area();
        page.fill(&WHITE)?;
        let (panels, legend) = page.titled(title, (FONT, 19))?.split_horizontally(width);
        for (chart, area) in charts.iter().zip(panels.split_evenly((1, charts.len()))) {
            chart.draw(&area).with_context(|| format!("cannot draw {} in {title:?}", chart.y_label))?;
        }
        for ((line, colour), y) in first.lines.iter().zip(COLOURS.iter().cycle()).zip((20..).step_by(22)) {
            legend.draw(&PathElement::new([(4, y), (24, y)], colour.stroke_width(3)))?;
            legend.draw(&Text::new(line.name.as_str(), (30, y - 5), (FONT, 15)))?;
        }
        page.present()?;
    }
    fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))
}

/// The values' range, with a margin.
fn span(values: impl Iterator<Item = f64> + Clone) -> Result<std::ops::Range<f64>> {
    ensure!(values.clone().all(f64::is_finite), "a value is not a number");
    let (low, high) =
        values.clone().reduce(f64::min).zip(values.reduce(f64::max)).context("there are no points")?;
    let margin = if high > low { 0.04 * (high - low) } else { 1.0 };
    Ok(low - margin..high + margin)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plot_names_its_lines_and_refuses_what_is_not_a_number() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("plot.svg");
        let chart = |mean| {
            let points = vec![(1.0, Estimate { mean, margin: Some(0.5) }), (2.0, Estimate::of(&[3.0]))];
            Chart {
                x_label: "x".into(),
                y_label: "y".into(),
                lines: vec![Line { name: "a<b".into(), points }],
            }
        };
        assert!(draw(&path, "title", &[chart(f64::NAN)]).is_err() && !path.exists());
        draw(&path, "title", &[chart(2.0)]).unwrap();
        assert!(fs::read_to_string(path).unwrap().contains("a&lt;b"));
    }
}
