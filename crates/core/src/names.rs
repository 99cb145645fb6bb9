//! What the API server accepts as labels and annotations.

const PUNCTUATION: [char; 3] = ['-', '_', '.'];

pub fn is_label_value(text: &str) -> bool {
    text.len() <= 63
        && text.chars().all(|c| c.is_ascii_alphanumeric() || PUNCTUATION.contains(&c))
        && text.trim_matches(PUNCTUATION) == text
}

/// The key of a label or an annotation: a name, after an optional domain and a slash.
pub fn is_key(text: &str) -> bool {
    let is_domain_part = |part: &str| {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        !part.is_empty() && part.chars().all(is_allowed) && part.trim_matches('-') == part
    };
    let (domain, name) = text.split_once('/').map_or((None, text), |(domain, name)| (Some(domain), name));
    !name.is_empty()
        && is_label_value(name)
        && domain.is_none_or(|domain| domain.len() <= 253 && domain.split('.').all(is_domain_part))
}
