//! Cores and bytes, as numbers or quantities, with either decimal mark.

use plimsoll_core::{Quantity, Resource};

use super::{InputError, Measure, quoted};

const GAPS: [&str; 8] = ["", "-", "nan", "na", "n/a", "#n/a", "null", "none"];
const MEBIBYTE: f64 = 1_048_576.0;
const MARKS: [char; 2] = ['.', ','];

/// Reads one file's amounts. Only the whole file can tell whether `1,500` is one and a half.
#[derive(Default)]
pub(super) struct Amounts {
    /// For each mark: it has been seen where it can only be a decimal mark.
    is_decimal: [bool; 2],
    /// For each mark: the first value in which it could as well set off thousands.
    doubts: [Option<(u32, String)>; 2],
    /// For memory requests and usage: the largest number with no unit, and its line.
    most_bytes: [(f64, u32); 2],
}

impl Amounts {
    /// In millicores or mebibytes. `None` is a gap.
    pub(super) fn read(&mut self, text: &str, measure: Measure, line: u32) -> Result<Option<u32>, String> {
        let resource = measure.resource();
        if GAPS.iter().any(|gap| gap.eq_ignore_ascii_case(text)) {
            return Ok(None);
        }
        let length = text.find(|c: char| c.is_alphabetic() || c == '%').unwrap_or(text.len());
        let number = self.plain_number(text[..length].trim(), line);
        let suffix = &text[length..];
        let units = match (resource, suffix) {
            (_, "") => number.parse().ok(),
            (Resource::Memory, "m" | "mB") => {
                return Err(format!("{} is in thousandths of a byte; write Mi or M", quoted(text)));
            }
            (Resource::Memory, "KB") => number.parse::<f64>().ok().map(|number| number * 1000.0),
            (Resource::Memory, _) => quantity(&number, suffix.strip_suffix('B').unwrap_or(suffix)),
            (Resource::Cpu, _) => quantity(&number, suffix).filter(|_| suffix.starts_with(['n', 'u', 'm', 'e', 'E'])),
        };
        let most = &mut self.most_bytes[usize::from(matches!(measure, Measure::Usage(_)))];
        if let Some(bytes) = units.filter(|&bytes| resource == Resource::Memory && suffix.is_empty() && bytes > most.0)
        {
            *most = (bytes, line);
        }
        let (scaled, hint) = match resource {
            Resource::Cpu => {
                (units.map(|cores| cores * 1000.0), "cores, such as 0.5 or 500m, and for a counter its rate")
            }
            Resource::Memory => (units.map(|bytes| bytes / MEBIBYTE), "bytes, such as 536870912 or 512Mi"),
        };
        let whole = scaled.filter(|scaled| (0.0..f64::from(u32::MAX)).contains(scaled)).map(f64::round);
        whole.map(|whole| Some(whole as u32)).ok_or_else(|| format!("{} is no amount; write {hint}", quoted(text)))
    }

    /// Fails if a value was read with a decimal mark that the rest of the file does not bear out, or if a
    /// column of memory is plainly in another unit than bytes.
    pub(super) fn finish(self) -> Result<(), InputError> {
        if let Some((line, fault)) = self.missing_unit() {
            return Err(InputError::Line(line, fault));
        }
        let [point, comma] = self.doubts;
        let has_decimal_commas = self.is_decimal[1];
        let doubt =
            point.filter(|_| has_decimal_commas).or(comma.filter(|_| !has_decimal_commas || self.is_decimal[0]));
        doubt.map_or(Ok(()), |(line, text)| {
            let hint = "could have a decimal mark or a thousands separator; \
                        export numbers with no thousands separator and with a decimal point";
            Err(InputError::Line(line, format!("{} {hint}", quoted(&text))))
        })
    }

    /// Where memory is plainly in another unit than bytes.
    pub(super) fn missing_unit(&self) -> Option<(u32, String)> {
        let (bytes, line) = self.most_bytes.into_iter().find(|&(bytes, _)| bytes > 0.0 && bytes < MEBIBYTE)?;
        Some((line, format!("{bytes} bytes is the most memory in its column; add the unit, as in {bytes}Mi")))
    }

    /// With a decimal point, and nothing between the thousands.
    fn plain_number(&mut self, text: &str, line: u32) -> String {
        let is_group = |digits: &str| digits.len() == 3 && digits.bytes().all(|byte| byte.is_ascii_digit());
        let is_grouped = |whole: &str, marks: &[char]| {
            let mut groups = whole.split(marks);
            groups.next().is_some_and(|head| (1..=3).contains(&head.len()) && !head.starts_with('0'))
                && groups.all(is_group)
        };
        let last = text.rfind(MARKS).map(|at| (at, usize::from(text[at..].starts_with(','))));
        // A mark that occurs twice is no decimal mark.
        let (whole, fraction) = match last.filter(|&(at, mark)| !text[..at].contains(MARKS[mark])) {
            Some((at, mark)) if is_grouped(text, &[MARKS[mark]]) => {
                self.doubts[mark].get_or_insert_with(|| (line, text.into()));
                (&text[..at], &text[at + 1..])
            }
            Some((at, mark)) => {
                self.is_decimal[mark] = true;
                (&text[..at], &text[at + 1..])
            }
            None => (text, ""),
        };
        let separators = ['.', ',', ' ', '\'', '’', '\u{a0}', '\u{202f}'];
        let whole = if is_grouped(whole, &separators) { whole.replace(separators, "") } else { whole.into() };
        if fraction.is_empty() { whole } else { whole + "." + fraction }
    }
}

fn quantity(number: &str, suffix: &str) -> Option<f64> {
    format!("{number}{suffix}").parse().ok().map(Quantity::approximate)
}
