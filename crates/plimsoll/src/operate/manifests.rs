//! Kubernetes objects from files, as people and kubectl save them.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;

/// `-` is the standard input, and a folder stands for its YAML and JSON files. Returns each file's objects.
pub(super) fn read(path: &Path) -> Result<Vec<Vec<Value>>> {
    let mut bytes = Vec::new();
    if path.is_dir() {
        let mut files = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        files.retain(|file| {
            file.is_file() && file.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|it| end == *it))
        });
        files.sort();
        return Ok(files.iter().map(|file| read(file)).collect::<Result<Vec<_>>>()?.concat());
    }
    let read = match path == Path::new("-") {
        true => std::io::stdin().read_to_end(&mut bytes),
        false => std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
    };
    read.map_err(Into::into)
        .and_then(|_| parse(&plimsoll_agent::decode_text(&bytes)))
        .map(|objects| vec![objects])
        .with_context(|| format!("cannot read {path:?}"))
}

fn parse(text: &str) -> Result<Vec<Value>> {
    // Files that were joined have a byte order mark each.
    let text = text.replace("\n\u{feff}", "\n");
    let documents =
        serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<Vec<Value>, _>>().or_else(|_| {
            // A dump of a large cluster is past the default budget. The limits on aliases stay.
            let options = serde_saphyr::options! { budget: None };
            serde_saphyr::from_multiple_with_options(&text, options)
                .map_err(|error| anyhow!("{}", error.without_snippet()))
        })?;
    let mut objects = Vec::new();
    documents.into_iter().try_for_each(|document| unpack(document, None, &mut objects))?;
    Ok(objects)
}

/// The items of a typed list, such as a NodeList, may leave their kind to it.
fn unpack(mut value: Value, kind: Option<&str>, objects: &mut Vec<Value>) -> Result<()> {
    let list = value["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
    match (&mut value, list) {
        (Value::Null, _) => {}
        (Value::Array(items), _) => items.drain(..).try_for_each(|item| unpack(item, kind, objects))?,
        (Value::Object(fields), Some(kind)) if fields.contains_key("items") => {
            unpack(value["items"].take(), Some(kind.as_str()).filter(|kind| !kind.is_empty()), objects)?;
        }
        (Value::Object(fields), _) if fields.contains_key("kind") || kind.is_some() => {
            fields.entry("kind").or_insert(kind.into());
            objects.push(value);
        }
        _ => bail!("a document has no kind; give it one, such as NodeOvercommitConfig, or remove it"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_objects_however_they_are_packed() {
        for text in [
            "# two\r\n---\r\nkind: A\r\n---\r\n\r\n---\r\n\u{feff}kind: B\r\n...\r\n",
            "kind: List\nitems:\n- kind: A\n- {kind: List, items: [{kind: B}]}\n- {kind: List, items: null}",
            "{\"kind\": \"A\"}\n{\n\t\"kind\": \"B\"\n}",
            "{\"kind\": \"A\"}\n---\n{kind: BList, items: [{}]}",
            "[{\"kind\": \"A\"}, {\"kind\": \"B\"}]",
        ] {
            assert_eq!(
                Vec::from_iter(parse(text).unwrap().iter().map(|object| object["kind"].clone())),
                ["A", "B"],
                "{text}"
            );
        }
    }

    #[test]
    fn what_is_no_manifest_is_refused_with_its_cause() {
        for (text, want) in
            [("spec: {}", "no kind"), ("hello", "no kind"), ("kind: A\nkind: B", "line 2"), ("a: [\n", "line")]
        {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(want), "{error}");
        }
    }
}
