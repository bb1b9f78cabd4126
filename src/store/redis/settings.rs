//! How to reach Redis, as a plain struct and as flags.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

const DEFAULT_PREFIX: &str = "sw:";

#[derive(Clone, Debug)]
pub struct Settings {
    /// `redis://`, `rediss://` or `unix://` URLs, `host:port` pairs or socket paths.
    pub urls: Vec<Secret>,
    /// The name that the sentinels know the primary by. With it, `urls` are the sentinels.
    pub sentinel: Option<String>,
    pub sentinel_username: Option<String>,
    pub sentinel_password: Option<Secret>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// Read for each new connection, as are the TLS files.
    pub password_file: Option<PathBuf>,
    pub tls_ca: Option<PathBuf>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub tls_skip_verify: bool,
    /// Still requires a certificate from a trusted CA, for any name.
    pub tls_any_name: bool,
    pub key_prefix: String,
    /// The longest that a call waits for Redis.
    pub timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            sentinel: None,
            sentinel_username: None,
            sentinel_password: None,
            username: None,
            password: None,
            password_file: None,
            tls_ca: None,
            tls_cert: None,
            tls_key: None,
            tls_skip_verify: false,
            tls_any_name: false,
            key_prefix: DEFAULT_PREFIX.to_owned(),
            timeout: Duration::from_millis(250),
        }
    }
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "redis_settings")]
#[command(next_help_heading = "Redis")]
pub struct Args {
    /// Keep buckets in Redis: one server, some nodes of a cluster, or the sentinels
    #[arg(long, env = "SPILLWAY_REDIS", value_name = "URL[,URL...]", value_delimiter = ',', hide_env_values = true)]
    redis: Vec<Secret>,
    /// Treat the URLs as sentinels, and use the primary that they know by this name
    #[arg(long, env = "SPILLWAY_REDIS_SENTINEL", value_name = "NAME", requires = "redis")]
    redis_sentinel: Option<String>,
    /// The ACL user for the sentinels
    #[arg(long, env = "SPILLWAY_REDIS_SENTINEL_USERNAME", value_name = "USER")]
    redis_sentinel_username: Option<String>,
    /// The password for the sentinels
    #[arg(long, env = "SPILLWAY_REDIS_SENTINEL_PASSWORD", value_name = "PASSWORD", hide_env_values = true)]
    redis_sentinel_password: Option<Secret>,
    /// The ACL user
    #[arg(long, env = "SPILLWAY_REDIS_USERNAME", value_name = "USER")]
    redis_username: Option<String>,
    /// The password. Other users of this machine can see a flag, so prefer the variable or a file
    #[arg(long, env = "SPILLWAY_REDIS_PASSWORD", value_name = "PASSWORD", hide_env_values = true)]
    redis_password: Option<Secret>,
    /// A file that holds the password, read again for each new connection
    #[arg(long, env = "SPILLWAY_REDIS_PASSWORD_FILE", value_name = "PATH")]
    redis_password_file: Option<PathBuf>,
    /// The CA certificates (PEM) to trust for rediss:// URLs, in place of the system's
    #[arg(long, env = "SPILLWAY_REDIS_TLS_CA", value_name = "PATH")]
    redis_tls_ca: Option<PathBuf>,
    /// The client certificate (PEM) to show to Redis
    #[arg(long, env = "SPILLWAY_REDIS_TLS_CERT", value_name = "PATH")]
    redis_tls_cert: Option<PathBuf>,
    /// The client certificate's key (PEM)
    #[arg(long, env = "SPILLWAY_REDIS_TLS_KEY", value_name = "PATH")]
    redis_tls_key: Option<PathBuf>,
    /// Accept any certificate from Redis. Anyone on the path can then read and change the traffic
    #[arg(long, env = "SPILLWAY_REDIS_TLS_SKIP_VERIFY", value_parser = clap::builder::BoolishValueParser::new())]
    redis_tls_skip_verify: bool,
    /// What every key starts with
    #[arg(long, env = "SPILLWAY_REDIS_KEY_PREFIX", value_name = "TEXT", default_value = DEFAULT_PREFIX)]
    redis_key_prefix: String,
}

impl Args {
    /// `None` without `--redis`. `timeout` is the store timeout.
    pub fn settings(self, timeout: Duration) -> Option<Settings> {
        (!self.redis.is_empty()).then_some(Settings {
            urls: self.redis,
            sentinel: self.redis_sentinel,
            sentinel_username: self.redis_sentinel_username,
            sentinel_password: self.redis_sentinel_password,
            username: self.redis_username,
            password: self.redis_password,
            password_file: self.redis_password_file,
            tls_ca: self.redis_tls_ca,
            tls_cert: self.redis_tls_cert,
            tls_key: self.redis_tls_key,
            tls_skip_verify: self.redis_tls_skip_verify,
            tls_any_name: false,
            key_prefix: self.redis_key_prefix,
            timeout,
        })
    }
}

/// Text that may hold a password, and so cannot be printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub(super) String);

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("<hidden>")
    }
}

/// No message quotes a URL, since a mistyped one has its password in an unknown place.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("no Redis URL was given")]
    NoUrl,
    #[error(
        "Redis URL number {0} is not valid: expected redis://[USER:PASSWORD@]HOST[:PORT][/DB], rediss://..., \
         unix:///PATH or HOST:PORT, with any , / ? # or @ in the password percent-encoded"
    )]
    Url(usize),
    #[error("the Redis URLs differ in scheme, user, password or database, and must all have the same")]
    UrlsDiffer,
    #[error("the Redis key prefix cannot contain {{ or }}, which choose the cluster slot")]
    Prefix,
    #[error("both a Redis password and a password file were given")]
    TwoPasswords,
    #[error("a Redis client certificate and its key must be given together")]
    HalfIdentity,
    #[error("Redis TLS settings were given, but the URL does not start with rediss://")]
    TlsUnused,
    #[error("cannot use {}: {reason}", path.display())]
    File { path: PathBuf, reason: String },
    #[error(transparent)]
    Tls(#[from] crate::tls::Error),
}
