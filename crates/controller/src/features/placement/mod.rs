//! Helps the stock scheduler choose: it sends refused pods to nodes that fit, and has new pods avoid hot nodes.

mod heat;
mod steering;

use crate::context::Context;
use crate::options::PlacementOptions;

pub(super) async fn run(context: &Context, options: &PlacementOptions) {
    tokio::join!(steering::run(context, options.steering), heat::run(context, options.avoid_hot_nodes));
}
