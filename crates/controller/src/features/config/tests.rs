use plimsoll_api::config::RawObject;
use plimsoll_kube::Change;
use plimsoll_lab::Reply;
use serde_json::{Value, json};

use super::*;
use crate::testing::{context, node, stored};

const CRD: &str = "fans.example.com";

fn raw(object: Value) -> RawObject {
    serde_json::from_value(object).unwrap()
}

#[tokio::test]
async fn content_is_stored_before_a_node_is_pointed_at_it_and_a_broken_revision_stops_nothing() {
    let (context, mut api) = context();
    context.put_node(node("a", ""));
    let options = ConfigOptions {
        dynamic_config: true,
        config_groups: vec!["example.com".into()],
        config_namespaces: Vec::new(),
        config_kinds_by_name: Vec::new(),
        agent_config_keys: None,
        manage_node_configs: false,
    };
    let controller = ConfigController::new(&context, &options);
    let kind = json!({ "group": "example.com", "version": "v1", "resource": "fans" });
    let registration = raw(json!({ "metadata": { "name": "fans" }, "spec": { "targetType": kind } }));
    let target = raw(json!({ "metadata": { "name": "quiet" }, "spec": { "config": { "rpm": 900 } } }));
    let node_config = raw(json!({ "metadata": { "name": "a", "resourceVersion": "4" } }));
    let broken = raw(json!({ "metadata": { "name": "broken" }, "spec": { "revision": "one" } }));
    let _watches = controller.apply_registrations(Change::Listed(vec![state::registration(registration)]));
    controller.apply_node_configs(Change::Listed(vec![state::node_config(node_config)]));
    controller.apply_revisions(Change::Listed(vec![state::revision(broken)]));
    controller.apply_targets(CRD, Change::Listed(vec![state::target(target)]));
    api.serve([], node_configs::reconcile(&controller, "a")).await.0.unwrap();

    let (result, calls) = api.serve([stored("5")], rollout::reconcile(&controller, CRD.into())).await;
    result.unwrap();
    assert_eq!(calls[0].summary(), "POST /apis/config.plimsoll.dev/v1alpha1/configrevisions");
    let hash = &calls[0].body["spec"]["hash"];

    for reply in [Reply::error(409), stored("6")] {
        let (_, calls) = api.serve([reply], node_configs::reconcile(&controller, "a")).await;
        assert_eq!(&calls[0].body["status"]["katalystCustomConfigList"][0]["hash"], hash);
        assert_eq!(calls[0].body["metadata"]["resourceVersion"], "4");
        assert!(controller.state().in_flight.is_empty());
    }
}
