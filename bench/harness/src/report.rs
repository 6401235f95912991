//! The figures as Markdown, for the terminal and for the page that publishes them.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::{
    contender::Contender,
    results::{Results, Sheet},
    targets,
};

/// Each part with its name.
pub fn parts(results: &Results) -> [(&'static str, String); 4] {
    [
        (
            "figures",
            results
                .workloads
                .values()
                .map(table)
                .collect::<Vec<_>>()
                .join("\n"),
        ),
        ("conditions", conditions(results)),
        ("peers", targets::against_peers(results)),
        ("alone", targets::on_its_own(results)),
    ]
}

/// Puts each part between the page's `<!-- NAME -->` and `<!-- /NAME -->`.
pub fn fill(mut page: String, results: &Results) -> Result<String> {
    for (name, text) in parts(results) {
        let find = |mark: String| {
            page.find(&mark)
                .with_context(|| format!("the page lacks {mark}"))
        };
        let (start, end) = (
            find(format!("<!-- {name} -->"))?,
            find(format!("<!-- /{name} -->"))?,
        );
        page = format!(
            "{}<!-- {name} -->\n\n{text}\n{}",
            &page[..start],
            &page[end..]
        );
    }
    Ok(page)
}

fn conditions(results: &Results) -> String {
    let machines = BTreeSet::from_iter(
        results
            .workloads
            .values()
            .map(|sheet| sheet.hardware.as_str()),
    );
    format!("Measured on {}.\n", Vec::from_iter(machines).join(" or "))
}

fn table(sheet: &Sheet) -> String {
    let ran = |contender: &Contender| {
        sheet
            .figures
            .iter()
            .any(|figure| figure.contender == *contender)
    };
    let contenders: Vec<_> = Contender::value_variants()
        .iter()
        .copied()
        .filter(ran)
        .collect();
    let compared = contenders.len() > 1;

    let mut heading = vec![String::new()];
    heading.extend(contenders.iter().map(Contender::to_string));
    heading.extend(compared.then(|| "best peer ÷ fleetwatch".into()));
    let rows = sheet.metrics().into_iter().map(|metric| {
        let mut row = vec![metric.to_owned()];
        row.extend(
            contenders
                .iter()
                .map(|it| sheet.value(metric, *it).map(rounded).unwrap_or_default()),
        );
        row.extend(compared.then(|| sheet.ratio(metric).map(rounded).unwrap_or_default()));
        row
    });
    let loads = || sheet.figures.iter().map(|figure| figure.load_average);
    let (least, most) = (
        loads().fold(f64::MAX, f64::min),
        loads().fold(0.0, f64::max),
    );
    let kept = if sheet.peers_kept {
        ", with the peers' figures from an earlier one"
    } else {
        ""
    };
    format!(
        "**{}** ({}{kept}; load average {least:.1} to {most:.1})\n\n{}",
        sheet.title,
        if sheet.runs == 1 {
            "one run".into()
        } else {
            format!("the median of {} runs", sheet.runs)
        },
        markdown(&heading, rows)
    )
}

/// A table whose first column is text, and whose others are aligned as numbers.
pub fn markdown(heading: &[impl ToString], body: impl Iterator<Item = Vec<String>>) -> String {
    let rule = (0..heading.len())
        .map(|column| if column == 0 { "---" } else { "--:" }.into())
        .collect();
    let mut rows: Vec<Vec<String>> = vec![heading.iter().map(ToString::to_string).collect(), rule];
    rows.extend(body);
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or_default()
    };
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .enumerate()
            .map(|(column, cell)| match (column, width(column)) {
                (0, width) => format!("| {cell:width$} "),
                (_, width) => format!("| {cell:>width$} "),
            });
        cells.chain(["|\n".into()]).collect::<String>()
    };
    rows.iter().map(line).collect()
}

/// About three significant digits.
pub fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 100.0.. => 0,
        10.0.. => 1,
        0.1.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}
