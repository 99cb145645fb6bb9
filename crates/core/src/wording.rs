/// Such as `1 node` or `3 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as `a, b, c and 2 more`, if three are `shown`.
pub fn first_few(shown: usize, items: impl IntoIterator<Item = String>) -> String {
    let mut items = items.into_iter();
    let first = Vec::from_iter(items.by_ref().take(shown)).join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
