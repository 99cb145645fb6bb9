//! Plimsoll's selectors against the API server's.

use std::collections::BTreeMap;

use anyhow::Result;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, ResourceExt};
use plimsoll_core::config::Selector;
use plimsoll_lab::{Cluster, ClusterSetup};
use serde_json::json;

const KEYS: [&str; 4] = ["a", "b", "x.io/c", "in"];
const VALUES: [&str; 6] = ["", "1", "02", "10", "v", "notin"];
const NOISE: [&str; 16] = [" ", ",", "(", ")", "!", "=", "<", "in", "-", "/", "a", "1", "é", "\t", "+", "_"];

fn requirement(random: &mut fastrand::Rng) -> String {
    let key = KEYS[random.usize(..KEYS.len())];
    let [one, two] = [(); 2].map(|()| VALUES[random.usize(..VALUES.len())]);
    match random.u8(..10) {
        0 => key.into(),
        1 => format!("!{key}"),
        2 => format!("{key} in ({one},{two})"),
        3 => format!("{key} notin ({one}, {two},)"),
        4 => format!("{key} in ({one})"),
        _ => format!("{key}{}{one}", ["=", "==", "!=", ">", "<", " = "][random.usize(..6)]),
    }
}

#[tokio::test]
async fn a_selector_is_accepted_and_matches_just_as_in_the_api_server() -> Result<()> {
    let cluster = Cluster::start(ClusterSetup::default()).await?;
    let mut random = fastrand::Rng::with_seed(6);
    let mut objects = BTreeMap::new();
    for index in 0..30 {
        let labels =
            KEYS.iter().filter_map(|&key| Some((key.to_owned(), (*VALUES.get(random.usize(..9))?).to_owned())));
        let name = format!("o{index:02}");
        let labels = BTreeMap::from_iter(labels);
        let object = json!({ "metadata": { "name": name, "labels": labels } });
        cluster.api.create("/api/v1/namespaces/default/configmaps", object).await?;
        objects.insert(name, labels);
    }
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "ConfigMap"));
    let api = Api::<DynamicObject>::namespaced_with(cluster.api.client(), "default", &resource);
    let mut refused = 0;
    for _ in 0..1500 {
        let mut text = Vec::from_iter((0..random.usize(1..4)).map(|_| requirement(&mut random))).join(",");
        for _ in 0..random.usize(..3) {
            text.insert_str(text.floor_char_boundary(random.usize(..=text.len())), NOISE[random.usize(..NOISE.len())]);
        }
        let theirs = match api.list(&ListParams::default().labels(&text)).await {
            Err(kube::Error::Api(status)) if status.code == 400 => None,
            listed => Some(Vec::from_iter(listed?.iter().map(ResourceExt::name_any))),
        };
        let matches = |selector: Selector| {
            Vec::from_iter(objects.iter().filter(|(_, labels)| selector.matches(labels)).map(|(name, _)| name.clone()))
        };
        refused += usize::from(theirs.is_none());
        assert_eq!(text.parse().ok().map(matches), theirs, "{text:?}");
    }
    assert!((300..1200).contains(&refused), "{refused} were refused, so one side is hardly tested");
    Ok(())
}
