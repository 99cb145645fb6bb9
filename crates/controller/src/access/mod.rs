//! The controller's two ways to the API server. No other module holds a client, the leader election aside.

mod reader;
#[cfg(test)]
mod tests;
mod write;
mod writer;

pub(crate) use reader::Reader;
pub(crate) use write::{Event, FIELD_MANAGER, Write};
pub(crate) use writer::{Turn, Writer};
