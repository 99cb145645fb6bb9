//! The real binary against a real API server and real kubelets. It is one test binary, so that it links once.

mod assess;
mod chart;
mod commands;
mod completion;
mod config;
mod doctor;
mod estimate;
mod input;
mod kubeconfigs;
mod listeners;
mod nodes;
mod operate;
mod output;
mod overcommit;
mod placement;
mod profiles;
mod prometheus;
mod quantities;
mod released;
mod relief;
mod replay;
mod report;
mod soak;
mod story;
mod support;
mod topology;
