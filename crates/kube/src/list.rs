use std::fmt::Debug;

use kube::Api;
use kube::api::ListParams;
use serde::de::DeserializeOwned;

use crate::{ApiCall, ApiError};

const PAGE: u32 = 500;

/// Lists `what` a page at a time, so that a large cluster is never held whole.
pub async fn for_each<K>(api: &Api<K>, params: ListParams, what: &str, mut take: impl FnMut(K)) -> Result<(), ApiError>
where
    K: Clone + DeserializeOwned + Debug + Send + Sync,
{
    let mut params = params.limit(PAGE);
    loop {
        let page = api.list(&params).in_order_to(format!("list {what}")).await?;
        page.items.into_iter().for_each(&mut take);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}
