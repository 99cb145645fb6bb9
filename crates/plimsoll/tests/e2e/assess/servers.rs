//! Servers that are not what was hoped for, and the way to one through the API server.

use std::fs;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use plimsoll_kube::Listener;
use plimsoll_lab::Sandbox;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::assess;
use crate::support::{assert_contains, outcome};

const SECRET: &str = "hunter2";
const NOTHING: &str = r#"{"status":"success","data":{"resultType":"matrix","result":[]}}"#;

/// Returns its address.
async fn serve(
    sandbox: &Sandbox,
    reply: impl Fn(&Request) -> (u16, String) + Clone + Send + Sync + 'static,
) -> Result<(AbortOnDropHandle<()>, String)> {
    let port = sandbox.port()?;
    let routes = Router::new().fallback(async move |request: Request| {
        let (code, body) = reply(&request);
        (StatusCode::from_u16(code).unwrap_or_default(), body)
    });
    let listener = Listener::bind(([127, 0, 0, 1], port).into(), "").await?;
    let server = tokio::spawn(listener.serve(routes, None, CancellationToken::new()));
    Ok((AbortOnDropHandle::new(server), format!("127.0.0.1:{port}")))
}

#[tokio::test]
async fn each_failure_has_its_cause_and_remedy_and_no_credential() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (_server, address) = serve(&sandbox, |request| match request.uri().path().split('/').nth(1) {
        Some("locked") => (401, format!("{SECRET} is wrong")),
        Some("login") => (200, format!("<!DOCTYPE html><title>Sign in</title><input value={SECRET}>")),
        Some("redirect") => (302, String::new()),
        Some("empty") => (200, NOTHING.into()),
        Some("echo") => (400, json!({ "error": format!("\u{1b}[2J I do not know {SECRET}") }).to_string()),
        Some("strict") => (422, json!({ "error": "query would load too many samples" }).to_string()),
        _ => (404, "404 page not found".into()),
    })
    .await?;
    let nobody = format!("127.0.0.1:{}", sandbox.port()?);
    for (address, path, cause, remedy) in [
        (&nobody, "", "cannot reach", "check the URL"),
        (&address, "wrong", "no Prometheus API", "--path-prefix"),
        (&address, "locked", "401", "--token"),
        (&address, "login", "login", "--token"),
        (&address, "redirect", "login page", "--token"),
        (&address, "empty", "no kube_pod_container_resource_requests", "scrapes kube-state-metrics"),
        (&address, "echo", "I do not know", ""),
        (&address, "strict", "too many samples", "raise that limit"),
    ] {
        let plain = format!("--prometheus=http://{address}/{path}");
        let ways = [
            vec![format!("--prometheus=http://me:{SECRET}@{address}/{path}?token={SECRET}")],
            vec![plain.clone(), format!("--token={SECRET}")],
            vec![plain, format!("--header=X-Key: {SECRET}")],
        ];
        let runs =
            ways.iter().map(|way| outcome(assess(sandbox.dir(), &Vec::from_iter(way.iter().map(String::as_str)))));
        for (code, said) in futures::future::try_join_all(runs).await? {
            assert!(code == 1 && said.contains(cause) && said.contains(remedy), "{path}: {said}");
            assert!(!said.contains(SECRET) && !said.contains('\u{1b}'), "{path}: {said}");
        }
    }
    let (_, said) =
        outcome(assess(sandbox.dir(), &[&format!("--prometheus=http://{address}/{SECRET}@{address}")])).await?;
    assert!(said.contains("--basic-auth") && !said.contains(SECRET), "{said}");
    Ok(())
}

#[tokio::test]
async fn credentials_prefix_and_cluster_reach_the_server_and_a_failure_that_passes_is_tried_again() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = heard.clone();
    let (_server, address) = serve(&sandbox, move |request| {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let mut log = log.lock().unwrap_or_else(PoisonError::into_inner);
        log.push(format!(
            "{} {} {} {}",
            header("authorization"),
            header("x-scope-orgid"),
            request.method(),
            request.uri()
        ));
        if log.len() == 1 { (503, "upstream connect error: connection timeout".into()) } else { (200, NOTHING.into()) }
    })
    .await?;
    fs::write(sandbox.dir().join("token"), format!("\u{feff}{SECRET}\r\n"))?;
    let url = format!("--prometheus=http://{address}");
    let flags = ["--token-file=token", "-HX-Scope-OrgID: shop", "--path-prefix=mimir/", r#"--cluster-label=k8s=a"}"#];
    let (_, said) = outcome(assess(sandbox.dir(), &[&[url.as_str(), "--days=1"], &flags[..]].concat())).await?;
    assert_contains(&said, "check --cluster-label");
    let heard = heard.lock().unwrap_or_else(PoisonError::into_inner);
    assert!(heard[1..].contains(&heard[0]));
    for request in heard.iter() {
        assert_contains(request, "Bearer hunter2 shop GET /mimir/api/v1/query_range?");
        // k8s="a\"}"
        assert_contains(request, "k8s%3D%22a%5C%22%7D%22");
    }
    Ok(())
}

/// The lab has no network for Services, so the API server is a stand-in.
#[tokio::test]
async fn with_only_a_kubeconfig_it_goes_through_the_api_server_to_the_first_service_that_answers() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (_server, address) = serve(&sandbox, |request| {
        let service = |name, app| {
            let ports = json!([{ "name": "reloader", "port": 8080 }, { "name": "http-web", "port": 9090 }]);
            json!({ "metadata": { "namespace": "mon", "name": name, "labels": { "app": app } }, "spec": { "ports": ports } })
        };
        let services =
            [service("grafana", "grafana"), service("old", "kube-prometheus-stack-prometheus"), service("new", "prometheus")];
        match request.uri().path() {
            "/api/v1/services" => (200, json!({ "metadata": {}, "items": services }).to_string()),
            "/api/v1/namespaces/mon/services/new:9090/proxy/api/v1/query_range" => (200, NOTHING.into()),
            _ => (404, String::new()),
        }
    })
    .await?;
    let kubeconfig = json!({
        "current-context": "it",
        "contexts": [{ "name": "it", "context": { "cluster": "it", "user": "it" } }],
        "clusters": [{ "name": "it", "cluster": { "server": format!("http://{address}") } }],
        "users": [{ "name": "it", "user": {} }],
    });
    fs::write(sandbox.dir().join("kubeconfig"), kubeconfig.to_string())?;
    let (_, said) = outcome(assess(sandbox.dir(), &["--kubeconfig=kubeconfig", "--days=1"])).await?;
    assert_contains(&said, "the Service mon/new has no kube_pod_container_resource_requests");
    Ok(())
}
