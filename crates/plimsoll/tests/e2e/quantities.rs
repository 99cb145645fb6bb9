use anyhow::{Context, Result};
use plimsoll_core::Quantity;
use plimsoll_lab::{Cluster, ClusterSetup, Pod, items};
use serde_json::json;

/// The size of an emptyDir is a quantity that the API server parses and prints without rounding it to millis.
async fn as_stored(cluster: &Cluster, texts: &[String]) -> Result<Vec<String>> {
    let volumes = texts
        .iter()
        .enumerate()
        .map(|(index, text)| json!({ "name": format!("v{index}"), "emptyDir": { "sizeLimit": text } }));
    let pod = Pod::burstable("sizes", json!({})).with("volumes", volumes.collect());
    let stored = cluster.api.create("/api/v1/namespaces/default/pods?dryRun=All", pod.manifest).await?;
    items(&stored["spec"]["volumes"])
        .map(|volume| Ok(volume["emptyDir"]["sizeLimit"].as_str().context("no size")?.to_owned()))
        .collect()
}

#[tokio::test]
async fn quantities_are_read_and_printed_as_the_api_server_does() -> Result<()> {
    let cluster = Cluster::start(ClusterSetup::default()).await?;
    let suffixes = ["n", "u", "m", "", "k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti", "e2", "e3", "E-4", "e-11"];
    let mut random = fastrand::Rng::with_seed(1876);
    let mut draw = |_| {
        let whole = [random.u32(..10), random.u32(..1_000_000), random.u32(..900) * 1000, random.u32(..900) * 1024]
            [random.usize(..4)];
        let fraction = [String::new(), ".5".into(), format!(".{:012}", random.u64(..1_000_000_000_000))]
            [random.usize(..3)]
        .clone();
        // With a leading zero the API server has to print the value; it may keep any other spelling as it came.
        format!("0{whole}{fraction}{}", suffixes[random.usize(..suffixes.len())])
    };
    let written: Vec<_> = (0..3000).map(&mut draw).collect();
    let stored = as_stored(&cluster, &written).await?;
    assert_eq!(stored.len(), written.len());
    for (written, stored) in written.iter().zip(&stored) {
        let ours: Quantity = written.parse()?;
        assert_eq!(ours, stored.parse()?, "{written}");
        // The API server decodes and encodes several times, and `2048` no longer shows that it was binary.
        let settled = ours.to_string().parse::<Quantity>()?.to_string();
        assert!(
            [ours.to_string(), settled, written.clone()].contains(stored),
            "{written} is stored as {stored}, not {ours}"
        );
    }
    Ok(())
}
