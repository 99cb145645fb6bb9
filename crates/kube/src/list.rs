use std::fmt::Debug;

use kube::Api;
use kube::api::ListParams;
use serde::de::DeserializeOwned;

use crate::{ApiCall, ApiError, Backoff};

const PAGE: u32 = 500;
/// How often a page is asked for again while the API server throttles.
const MAX_RETRIES: usize = 8;

/// Lists `what` a page at a time, so that a large cluster is never held whole.
pub async fn for_each<K>(api: &Api<K>, params: ListParams, what: &str, mut take: impl FnMut(K)) -> Result<(), ApiError>
where
    K: Clone + DeserializeOwned + Debug + Send + Sync,
{
    let mut params = params.limit(PAGE);
    loop {
        let mut backoff = Backoff::default();
        let mut retries = 0..MAX_RETRIES;
        let page = loop {
            match api.list(&params).in_order_to(format!("list {what}")).await {
                Err(error) if error.is_throttled() && retries.next().is_some() => {
                    tokio::time::sleep(error.retry_after().unwrap_or_else(|| backoff.next_delay())).await;
                }
                result => break result?,
            }
        };
        page.items.into_iter().for_each(&mut take);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}
