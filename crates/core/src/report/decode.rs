//! Reads a reported value as Go would, checks what the API server would, and gives it one normal form.

use serde_json::{Map, Value, json};

use super::merge::fold_items;
use super::shape::{Member, Role, Shape};
use crate::Quantity;
use crate::names::{is_key, is_label_value};

/// In levels of JSON, of which a zone takes two. Real zones nest three or four deep.
const MAX_DEPTH: usize = 24;
/// The API server keeps a record of who wrote each key, which makes a large map slow for everyone.
const MAX_ENTRIES: usize = 1024;
/// A pod's `namespace/name/uid` fits.
const MAX_NAME_BYTES: usize = 512;
const QOS_LEVELS: [&str; 4] = ["reclaimed_cores", "shared_cores", "dedicated_cores", "system_cores"];
const SHOWN_CHARS: usize = 60;

/// `Null` stands for an empty value of any shape. An error starts with the path to the fault.
pub(super) fn decode(shape: &Shape, value: &Value, depth: usize) -> Result<Value, String> {
    if depth > MAX_DEPTH {
        return Err(format!(" is nested more than {MAX_DEPTH} levels deep"));
    }
    let wanted = |what: &str| format!(" is {}, but must be {what}", shown(&value.to_string()));
    let text = |is_valid: fn(&str) -> bool, what| {
        value.as_str().filter(|text| is_valid(text)).map(Value::from).ok_or_else(|| wanted(what))
    };
    match shape {
        _ if value.is_null() => Ok(Value::Null),
        Shape::Text => text(|_| true, "a string"),
        Shape::LabelValue => text(is_label_value, "a label value: up to 63 letters, digits, '-', '_' and '.'"),
        Shape::QosLevel => {
            text(|level| QOS_LEVELS.contains(&level), "reclaimed_cores, shared_cores, dedicated_cores or system_cores")
        }
        Shape::Integer => value.as_i64().map(Value::from).ok_or_else(|| wanted("an integer")),
        Shape::Quantity => quantity(value).ok_or_else(|| wanted("a quantity, such as 2, \"500m\" or \"64Gi\"")),
        Shape::Time => time(value).ok_or_else(|| wanted("a time, such as \"2026-01-31T12:00:00Z\"")),
        Shape::Texts => {
            let texts = items(value)
                .filter(|texts| texts.clone().all(Value::is_string))
                .ok_or_else(|| wanted("a list of strings"))?;
            Ok(unless_empty(texts.cloned().collect()))
        }
        Shape::Map(inner) | Shape::Metadata(inner) => {
            let given = value.as_object().ok_or_else(|| wanted("an object"))?;
            let mut entries = Map::new();
            if given.len() > MAX_ENTRIES {
                return Err(format!(" has more than {MAX_ENTRIES} entries"));
            }
            for (key, entry) in given {
                if matches!(shape, Shape::Metadata(_)) && !is_key(key) {
                    return Err(format!(" has the key {:?}, but a key must look like example.com/name", shown(key)));
                }
                let entry = decode(inner, entry, depth + 1).map_err(|fault| format!("[{:?}]{fault}", shown(key)))?;
                entries.extend((!entry.is_null()).then(|| (key.clone(), entry)));
            }
            Ok(unless_empty(entries.into()))
        }
        Shape::Struct(members) => decode_struct(members, value, depth),
        Shape::List(members) => {
            let items =
                items(value).ok_or_else(|| wanted("a list"))?.filter(|item| !is_nameless_property(item)).enumerate();
            let decoded = items.map(|(index, item)| {
                decode_struct(members, item, depth + 1).map_err(|fault| format!("[{index}]{fault}"))
            });
            Ok(unless_empty(fold_items(members, decoded.collect::<Result<_, _>>()?, "", &mut Vec::new())))
        }
    }
}

fn decode_struct(members: &[Member], value: &Value, depth: usize) -> Result<Value, String> {
    let given = value.as_object().ok_or_else(|| format!(" is {}, but must be an object", shown(&value.to_string())))?;
    let mut decoded = Map::new();
    for &(name, role, shape) in members {
        let any_case = || given.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, member)| member);
        let member = given.get(name).or_else(any_case).unwrap_or(&Value::Null);
        let member = match (decode(shape, member, depth + 1).map_err(|fault| format!(".{name}{fault}"))?, role, shape) {
            (Value::Null, Role::Optional, _) => continue,
            (Value::Null, Role::Filled, _) => json!(""),
            (Value::Null, Role::Required, Shape::Map(_)) => json!({}),
            // Older plugins name the level in the effect, and Katalyst's newer CRD requires it.
            (Value::Null, _, Shape::QosLevel) if value["effect"] == "NoScheduleForReclaimedTasks" => {
                json!(QOS_LEVELS[0])
            }
            (Value::Null, ..) => return Err(format!(".{name} is missing")),
            (Value::String(text), Role::Identity, _) if text.len() > MAX_NAME_BYTES => {
                return Err(format!(".{name} is longer than {MAX_NAME_BYTES} bytes"));
            }
            (member, ..) => member,
        };
        decoded.insert(name.to_owned(), member);
    }
    Ok(unless_empty(decoded.into()))
}

fn items(list: &Value) -> Option<impl Iterator<Item = &Value> + Clone> {
    Some(list.as_array()?.iter().filter(|item| !item.is_null()))
}

/// Katalyst sends one in place of a property that is switched off.
fn is_nameless_property(item: &Value) -> bool {
    item["propertyName"] == ""
}

fn quantity(value: &Value) -> Option<Value> {
    let text =
        value.as_str().map(|text| text.trim().to_owned()).or_else(|| value.as_number().map(ToString::to_string))?;
    Some(json!(text.parse::<Quantity>().ok()?))
}

/// In whole seconds and UTC, as Go writes it.
fn time(value: &Value) -> Option<Value> {
    let text = value.as_str().filter(|text| text.starts_with(|c: char| c.is_ascii_digit()))?;
    let normal = text.parse::<jiff::Timestamp>().ok()?.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    (!normal.starts_with('-')).then(|| normal.into())
}

fn unless_empty(value: Value) -> Value {
    if value == json!({}) || value == json!([]) { Value::Null } else { value }
}

/// Keeps a message short whatever a plugin sends.
pub(super) fn shown(text: &str) -> String {
    text.char_indices().nth(SHOWN_CHARS).map_or(text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}
