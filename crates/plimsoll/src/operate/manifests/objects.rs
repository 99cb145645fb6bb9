//! Unpacks lists, and decodes each object by its kind while it is read.

use std::fmt;

use plimsoll_controller::Dump;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, DeserializeSeed, IgnoredAny, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use super::OBJECT_LIMIT;

pub(in crate::operate) const CONFIG_KIND: &str = "NodeOvercommitConfig";
const NO_KIND: &str = "a document has no kind; give it one, such as NodeOvercommitConfig, or remove it";

/// What one or more documents hold.
#[derive(Default)]
pub(in crate::operate) struct Objects {
    pub(in crate::operate) dump: Dump,
    /// The NodeOvercommitConfigs, whole.
    pub(in crate::operate) configs: Vec<Value>,
    /// Of every kind.
    pub(in crate::operate) count: usize,
}

impl FromIterator<Self> for Objects {
    fn from_iter<I: IntoIterator<Item = Self>>(documents: I) -> Self {
        let mut all = Self::default();
        for document in documents {
            all.dump.append(document.dump);
            all.configs.extend(document.configs);
            all.count += document.count;
        }
        all
    }
}

impl<'de> Deserialize<'de> for Objects {
    fn deserialize<D: Deserializer<'de>>(document: D) -> Result<Self, D::Error> {
        let mut objects = Self::default();
        let mut kindless = Vec::new();
        Unpack { objects: &mut objects, list_kind: None, kindless: &mut kindless }.deserialize(document)?;
        if kindless.is_empty() { Ok(objects) } else { Err(de::Error::custom(NO_KIND)) }
    }
}

impl Objects {
    fn add<'de, A: MapAccess<'de>>(&mut self, kind: &str, early: Map<String, Value>, rest: A) -> Result<(), A::Error> {
        // Other groups have kinds called Node and Pod too.
        let is_core = early.get("apiVersion").is_none_or(|version| version == "v1");
        let object = MapAccessDeserializer::new(Rejoined { early: early.into_iter(), value: None, rest });
        match kind {
            "Node" if is_core => self.dump.add_node(object)?,
            "Pod" if is_core => self.dump.add_pod(object)?,
            "CustomNodeResource" => self.dump.add_report(object)?,
            "ProfileShard" => self.dump.add_shard(object)?,
            CONFIG_KIND => self.configs.push(json!(Config::deserialize(object)?)),
            _ => drop(IgnoredAny::deserialize(object)?),
        }
        self.count += 1;
        OBJECT_LIMIT.with(|limit| limit.end_part());
        Ok(())
    }
}

/// A NodeOvercommitConfig with all its fields. Those that hold names are typed, so that YAML keeps their text.
#[derive(Deserialize, Serialize)]
struct Config {
    metadata: Option<Names>,
    #[serde(skip_serializing_if = "Option::is_none")]
    spec: Option<Names>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Names {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node_overcommit_selector_val: Option<String>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

/// Reads an object, a list or an array into `objects`.
struct Unpack<'a> {
    objects: &'a mut Objects,
    /// In a typed list, such as a NodeList, the kind of its items, which may leave it out.
    list_kind: Option<&'a str>,
    /// Items with no kind, which wait for that of their list.
    kindless: &'a mut Vec<Value>,
}

impl Unpack<'_> {
    /// A scalar is an error only where an object belongs: other kinds have a field called `items` too.
    fn pass_scalar<E>(self) -> Result<(), E> {
        if self.list_kind.is_none() {
            self.kindless.push(Value::Null);
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Unpack<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, document: D) -> Result<(), D::Error> {
        document.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Unpack<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_none<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        self.pass_scalar()
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        self.pass_scalar()
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        self.pass_scalar()
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        self.pass_scalar()
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        self.pass_scalar()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Self { objects, list_kind, kindless } = self;
        while items.next_element_seed(Unpack { objects, list_kind, kindless })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let Self { objects, list_kind, kindless } = self;
        if let Some(kind) = list_kind {
            return objects.add(kind, Map::new(), fields);
        }
        // kubectl puts only the apiVersion before an object's kind, but it puts the items before a list's.
        let mut early = Map::new();
        let mut item_kind = None::<String>;
        let mut kindless_items = Vec::new();
        while let Some(name) = fields.next_key::<String>()? {
            match name.as_str() {
                "kind" => {
                    let kind: String = fields.next_value()?;
                    let Some(of_items) = kind.strip_suffix("List") else {
                        return objects.add(&kind, early, fields);
                    };
                    item_kind = Some(of_items.into());
                }
                "items" => {
                    let list_kind = item_kind.as_deref().filter(|kind| !kind.is_empty());
                    fields.next_value_seed(Unpack { objects, list_kind, kindless: &mut kindless_items })?;
                }
                _ => drop(early.insert(name, fields.next_value()?)),
            }
        }
        match item_kind.as_deref() {
            None => kindless.push(early.into()),
            Some("") => kindless.append(&mut kindless_items),
            list_kind => {
                let items = Value::Array(kindless_items);
                Unpack { objects, list_kind, kindless }.deserialize(items).map_err(de::Error::custom)?;
            }
        }
        Ok(())
    }
}

/// The fields that were read before the kind was known, and then the others.
struct Rejoined<A> {
    early: serde_json::map::IntoIter,
    /// That of the early field whose name was given out last.
    value: Option<Value>,
    rest: A,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Rejoined<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        let Some((name, value)) = self.early.next() else { return self.rest.next_key_seed(seed) };
        self.value = Some(value);
        seed.deserialize(name.into_deserializer()).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        match self.value.take() {
            Some(value) => seed.deserialize(value).map_err(de::Error::custom),
            None => self.rest.next_value_seed(seed),
        }
    }
}
