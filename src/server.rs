//! gRPC, HTTP, admin, TLS, start and drain. It knows nothing of bucket arithmetic.

pub mod admin;
mod budget;
mod grpc;
mod health;
mod http;
pub mod json;
mod listen;
mod ports;
mod reload;
mod reply;
pub mod request;
mod run;
mod service;
mod signals;
mod socket;
mod source;
mod span;
pub mod stats;
mod stores;
pub mod tls;
mod welcome;
mod workers;
pub mod xds;

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

pub use grpc::ConnectionAge;
pub use health::Conditions;
pub use reply::Replies;
pub use run::run;
pub use socket::{Address, resolve};
pub use source::Limits;

use crate::limiter;
use crate::rules::{Defaults, Problems};
use crate::store::redis;
use crate::telemetry::traces;

pub struct Settings {
    pub limits: Limits,
    pub defaults: Defaults,
    /// Without it, buckets live in this process.
    pub redis: Option<redis::Settings>,
    /// Takes the limits whose period is one second.
    pub per_second_redis: Option<redis::Settings>,
    pub limiter: limiter::Settings,
    pub replies: Replies,
    pub grpc: Address,
    /// For the gRPC port.
    pub tls: Option<tls::Settings>,
    pub connection_age: Option<ConnectionAge>,
    pub http: SocketAddr,
    pub admin: admin::Settings,
    pub health: Conditions,
    pub stats: stats::Settings,
    pub traces: Option<traces::Settings>,
    pub threads: NonZeroUsize,
    /// On each port.
    pub max_connections: usize,
    /// How long to go on serving after SIGTERM while failing health checks.
    pub drain_delay: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Limits(#[from] Problems),
    #[error("cannot listen for {name} on {address}: {source}")]
    Bind { name: &'static str, address: Address, source: io::Error },
    /// A setting that cannot work, with what to do about it.
    #[error("{0}")]
    Setting(String),
    #[error(transparent)]
    Tls(#[from] crate::tls::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}
