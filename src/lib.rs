//! A global rate limit service for Envoy. `docs/architecture.md` shows how the modules fit together.

pub mod authoring;
pub mod bucket;
pub mod cli;
pub mod clock;
pub mod compare;
pub mod limiter;
pub mod overrides;
pub mod rules;
pub mod server;
pub mod store;
pub mod telemetry;
pub mod text;
pub mod tls;
pub mod watch;
pub mod wire;
