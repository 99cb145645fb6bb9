//! The log, as text or as JSON, on the standard error.

use std::io::stderr;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::Layer;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::output::{printable, wants_colour};

#[derive(Clone, Copy, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct LogOptions {
    /// How much to log: error, warn, info or debug
    #[arg(long, global = true, env = "PLIMSOLL_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    #[arg(help_heading = "Logging")]
    pub(crate) log_level: LevelFilter,
    /// How to write each line of the log
    #[arg(long, global = true, env = "PLIMSOLL_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    #[arg(value_enum, help_heading = "Logging")]
    pub(crate) log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

impl LogOptions {
    pub(crate) fn start(self) {
        let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(stderr);
        let lines = match self.log_format {
            LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
            LogFormat::Text => {
                let fields = debug_fn(|line, field, value| match field.name() {
                    "message" => write!(line, "{}", printable(&format!("{value:?}"))),
                    name => write!(line, "{name}={}", printable(&format!("{value:?}"))),
                });
                lines.fmt_fields(fields.delimited(" ")).with_ansi(wants_colour(&stderr())).boxed()
            }
        };
        // Only the client's requests are logged of the libraries. Their errors can quote a credential plugin's output.
        let requests = if self.log_level == LevelFilter::TRACE { LevelFilter::DEBUG } else { LevelFilter::OFF };
        let filter = Targets::new()
            .with_target("kube_client::client::builder", requests)
            .with_target("plimsoll", self.log_level);
        tracing_subscriber::registry().with(lines).with(filter).init();
    }
}
