use std::io::{ErrorKind, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use comfy_table::{CellAlignment, Table, presets};
use plimsoll_core::{Quantity, Resource};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Table,
    /// A table with more rows
    Wide,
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
            Format::Table | Format::Wide => for_people(value)?,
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
    let mut text = String::new();
    // The serializer escapes only ASCII. The others can only be inside strings, where an escape means the same.
    for character in serde_json::to_string_pretty(value)?.chars() {
        if character != '\n' && steers_terminals(character) {
            text.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            text.push(character);
        }
    }
    Ok(text + "\n")
}

pub(crate) fn yaml(value: &impl Serialize) -> Result<String> {
    let text = serde_saphyr::to_string(value)?;
    // The serializer leaves some of those characters raw. JSON escapes them all, and is YAML too.
    let is_safe = text.chars().all(|character| "\n\t".contains(character) || !steers_terminals(character));
    if is_safe { Ok(text) } else { json(value) }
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

/// Cores or a size.
pub(crate) fn amount(resource: Resource, amount: Quantity) -> String {
    resource.show(amount.approximate())
}

/// Rounded up, so that a little never shows as nothing.
pub(crate) fn bar(part: f64, whole: f64, width: usize) -> String {
    if whole <= 0.0 {
        return String::new();
    }
    let share_of = |steps: usize| (part * steps as f64 / whole).ceil() as usize;
    let full = share_of(width).min(width);
    format!("{}{} {:>3}%", "█".repeat(full), "░".repeat(width - full), share_of(100))
}

/// The first five, and how many more there are.
pub(crate) fn some_of(names: &[String]) -> String {
    plimsoll_core::first_few(5, names.iter().cloned())
}

/// Such as `20m`, `7h` or `12d`.
pub(crate) fn hours(hours: f64) -> String {
    match hours {
        ..1.0 => format!("{:.0}m", (hours * 60.0).floor()),
        ..48.0 => format!("{:.0}h", hours.floor()),
        _ => format!("{:.0}d", (hours / 24.0).floor()),
    }
}

pub(crate) fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Only on a terminal.
pub(crate) fn coloured(colour: AnsiColor, text: &str) -> String {
    let style = if wants_colour(&std::io::stdout()) { colour.on_default() } else { Style::new() };
    format!("{style}{text}{style:#}")
}

/// Keeps text from a cluster or a file from steering the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|c| if steers_terminals(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Control characters, and those that are invisible or change the direction of the text around them.
fn steers_terminals(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}'
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_format_lets_a_name_steer_the_terminal() {
        for character in ['\u{1b}', '\u{7f}', '\u{9b}', '\u{202e}', '\u{2066}', '\u{200f}', '\u{2028}'] {
            let names = [format!("é{character}z")];
            let table = table(&["NAME"], &[], [names.to_vec()]);
            for text in [json(&names).unwrap(), yaml(&names).unwrap()] {
                assert!(!text.contains(character), "{text:?}");
                assert_eq!(serde_saphyr::from_str::<[String; 1]>(&text).unwrap(), names);
            }
            assert!(table.contains("é\\u{") && !table.contains(character), "{table:?}");
        }
    }
}
