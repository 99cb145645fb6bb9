//! The real binary against a real API server and real kubelets. It is one test binary, so that it links once.

mod commands;
mod config;
mod estimate;
mod overcommit;
mod permissions;
mod quantities;
mod replay;
mod report;
mod story;
mod support;
mod topology;
