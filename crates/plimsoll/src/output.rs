use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Table,
    Json,
    Yaml,
}

#[derive(Debug, clap::Args)]
pub(crate) struct OutputOptions {
    /// How to show the result
    #[arg(short, long, env = "PLIMSOLL_OUTPUT", value_enum, value_name = "FORMAT", default_value = "table")]
    pub(crate) output: Format,
}

impl OutputOptions {
    pub(crate) fn show<T: Serialize>(&self, value: &T, for_people: impl FnOnce(&T) -> Result<String>) -> Result<()> {
        print(&match self.output {
            Format::Json => json(value)?,
            Format::Yaml => yaml(value)?,
            Format::Table => for_people(value)?,
        })
    }
}

/// A reader that has seen enough, such as `head`, is no error.
pub(crate) fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the output"),
    }
}

/// Says something beside the output, where a program that reads that does not see it.
pub(crate) fn note(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(text));
}

pub(crate) fn json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

pub(crate) fn yaml(value: &impl Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(value)?)
}

/// For a terminal.
pub(crate) fn indented_yaml(value: &impl Serialize) -> Result<String> {
    Ok(yaml(value)?.lines().map(|line| format!("  {}", printable(line))).collect::<Vec<_>>().join("\n"))
}

pub(crate) fn yaml_documents(values: &[impl Serialize]) -> Result<String> {
    Ok(values.iter().map(yaml).collect::<Result<Vec<_>>>()?.join("---\n"))
}

/// The columns in `numeric` are aligned to the right.
pub(crate) fn table(header: &[&str], numeric: &[usize], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.iter().map(|cell| if cell.is_empty() { "-".into() } else { printable(cell) }));
    }
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if numeric.contains(&index) { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.trim_fmt()
}

/// Keeps text from a cluster or a file from steering the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}
