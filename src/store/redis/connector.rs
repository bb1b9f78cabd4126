//! Opens connections: addresses, credentials and TLS.

use std::fmt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, Pipeline,
    RedisConnectionInfo, TlsCertificates, Value,
};
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use socket2::TcpKeepalive;

use super::refusal::explain;
use super::settings::{Secret, Settings, SettingsError};
use crate::store::Down;

/// A quiet thread's connection must outlast a balancer or NAT that forgets idle ones, often after 4 minutes. Redis's own
/// probes start at 5, and the crate sends none.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl Address {
    /// A node that this one names. With no host, it is on this one's.
    pub fn neighbour(&self, host: &str, port: u16) -> Self {
        match self {
            Self::Tcp(own, _) if host.is_empty() => Self::Tcp(own.clone(), port),
            Self::Unix(_) if host.is_empty() => Self::Tcp("localhost".to_owned(), port),
            _ => Self::Tcp(host.to_owned(), port),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(out, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(out, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(out),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Connector {
    username: Option<String>,
    password: Option<Secret>,
    password_file: Option<PathBuf>,
    database: i64,
    tls: Option<Tls>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Tls {
    ca: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
    skip_verify: bool,
    any_name: bool,
}

/// What the settings come to.
pub struct Access {
    pub seeds: Vec<Address>,
    pub nodes: Connector,
    pub sentinels: Connector,
}

impl Access {
    pub fn new(settings: &Settings) -> Result<Self, SettingsError> {
        let urls = settings.urls.iter().map(|url| url.0.trim()).filter(|url| !url.is_empty()).zip(1..);
        let parsed = urls.map(|(url, number)| parse_url(url).ok_or(SettingsError::Url(number)));
        let (seeds, connectors): (Vec<_>, Vec<_>) = parsed.collect::<Result<_, _>>()?;
        let mut base = connectors.first().ok_or(SettingsError::NoUrl)?.clone();
        if connectors.iter().any(|other| *other != base) {
            return Err(SettingsError::UrlsDiffer);
        }
        let identity = settings.tls_cert.clone().zip(settings.tls_key.clone());
        if settings.tls_cert.is_some() != settings.tls_key.is_some() {
            return Err(SettingsError::HalfIdentity);
        }
        let mut tls = Tls {
            ca: settings.tls_ca.clone(),
            identity,
            skip_verify: settings.tls_skip_verify,
            any_name: settings.tls_any_name,
        };
        if let Some(from_url) = &mut base.tls {
            tls.skip_verify |= from_url.skip_verify;
            tls.certificates()?;
            *from_url = tls;
        } else if tls != Tls::default() {
            return Err(SettingsError::TlsUnused);
        }

        let sentinels = Connector { database: 0, ..base.clone() };
        let sentinels = sentinels.with_login(&settings.sentinel_username, &settings.sentinel_password);
        if settings.sentinel.is_some() {
            (base.username, base.password) = (None, None);
        }
        let mut nodes = base.with_login(&settings.username, &settings.password);
        nodes.password_file.clone_from(&settings.password_file);
        if nodes.password.is_some() && nodes.password_file.is_some() {
            return Err(SettingsError::TwoPasswords);
        }
        nodes.password()?;
        Ok(Self { seeds, nodes, sentinels })
    }
}

impl Connector {
    /// Resolves the name and reads the files afresh each time. The caller supplies the timeout.
    pub async fn open(&self, address: &Address) -> Result<Connection, Down> {
        let unusable = |error: SettingsError| Down(error.to_string());
        let mut login = RedisConnectionInfo::default().set_db(self.database).set_skip_set_lib_name();
        if let Some(username) = &self.username {
            // A user with `nopass` takes any password, and without one the crate would not log in.
            login = login.set_username(username).set_password("");
        }
        if let Some(password) = self.password().map_err(unusable)? {
            login = login.set_password(password);
        }
        let info = |target: ConnectionAddr| {
            let tcp = TcpSettings::default().set_nodelay(true).set_keepalive(KEEPALIVE);
            target.into_connection_info().map(|info| info.set_redis_settings(login).set_tcp_settings(tcp))
        };
        let client = match (address.clone(), &self.tls) {
            (Address::Unix(path), _) => info(ConnectionAddr::Unix(path)).and_then(Client::open),
            (Address::Tcp(host, port), None) => info(ConnectionAddr::Tcp(host, port)).and_then(Client::open),
            (Address::Tcp(host, port), Some(tls)) => {
                let certificates = tls.certificates().map_err(unusable)?;
                info(ConnectionAddr::TcpTls { host, port, insecure: tls.skip_verify, tls_params: None })
                    .and_then(|info| Client::build_with_tls(info, certificates))
                    .and_then(|client| {
                        // Building resets this option, so it is set afterwards.
                        let info = client.get_connection_info().clone();
                        let mut address = info.addr().clone();
                        address.set_danger_accept_invalid_hostnames(tls.any_name);
                        Client::open(info.set_addr(address))
                    })
            }
        };
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let client = client.map_err(|error| explain(&error))?;
        let connection = client.get_multiplexed_async_connection_with_config(&config).await;
        connection.map(Connection).map_err(|error| explain(&error))
    }

    /// An empty user or password is one that a template left unset.
    fn with_login(self, username: &Option<String>, password: &Option<Secret>) -> Self {
        Self {
            username: username.clone().filter(|username| !username.is_empty()).or(self.username),
            password: password.clone().filter(|password| !password.0.is_empty()).or(self.password),
            ..self
        }
    }

    fn password(&self) -> Result<Option<String>, SettingsError> {
        let Some(path) = &self.password_file else { return Ok(self.password.clone().map(|password| password.0)) };
        let text = std::fs::read_to_string(path).map_err(|error| bad_file(path, error))?;
        match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
            "" => Err(bad_file(path, "it holds no password")),
            password => Ok(Some(password.to_owned())),
        }
    }
}

impl Tls {
    fn certificates(&self) -> Result<TlsCertificates, SettingsError> {
        let certificate = |path: &Path| read_pem::<CertificateDer>(path, "certificate");
        let client_tls = match &self.identity {
            Some((cert, key)) => Some(ClientTlsConfig {
                client_cert: certificate(cert)?,
                client_key: read_pem::<PrivateKeyDer>(key, "unencrypted private key")?,
            }),
            None => None,
        };
        Ok(TlsCertificates { client_tls, root_cert: self.ca.as_deref().map(certificate).transpose()? })
    }
}

#[derive(Clone, Debug)]
pub struct Connection(MultiplexedConnection);

pub struct Broken {
    /// False if the connection had closed before anything was written.
    pub sent: bool,
    pub reason: Down,
}

impl Connection {
    /// One reply for each command, with Redis's errors among them as values.
    pub async fn exchange(&mut self, pipeline: &Pipeline) -> Result<Vec<Value>, Broken> {
        let mut replies = pin!(self.0.send_packed_commands(pipeline, 0, pipeline.len()));
        // The connection's own task does the writing. On this thread it cannot run during one poll, so a failure in the
        // first poll means that it had already ended.
        let (replies, sent) = match (&mut replies).now_or_never() {
            Some(replies) => (replies, false),
            None => (replies.await, true),
        };
        replies.map_err(|error| Broken { sent, reason: explain(&error) })
    }
}

fn parse_url(text: &str) -> Option<(Address, Connector)> {
    let info: ConnectionInfo = match text {
        path if path.starts_with('/') => ConnectionAddr::Unix(path.into()).into_connection_info().ok()?,
        url if url.contains("://") => url.parse().ok()?,
        bare if bare.contains('@') => return None,
        bare => format!("redis://{bare}").parse().ok()?,
    };
    let login = info.redis_settings();
    // Here a character of the password has ended the host early, which leaves part of the password as the port.
    let cut_short = text.contains('@') && login.username().is_none() && login.password().is_none();
    let (address, tls) = match info.addr().clone() {
        ConnectionAddr::Unix(path) => (Address::Unix(path), None),
        _ if cut_short && text.rsplit_once('@')?.0.split_once("://")?.1.contains(['/', '?', '#']) => return None,
        ConnectionAddr::Tcp(host, port) => (Address::Tcp(host, port), None),
        ConnectionAddr::TcpTls { host, port, insecure, .. } => {
            (Address::Tcp(host, port), Some(Tls { skip_verify: insecure, ..Tls::default() }))
        }
        _ => return None,
    };
    let (username, password) = (login.username().map(str::to_owned), login.password().map(Secret::from));
    Some((address, Connector { username, password, password_file: None, database: login.db(), tls }))
}

/// The `redis` crate parses it again, but takes a file with nothing in it for an empty list.
fn read_pem<T: PemObject>(path: &Path, kind: &str) -> Result<Vec<u8>, SettingsError> {
    let pem = crate::tls::read_pem(path)?;
    T::from_pem_slice(&pem).map_err(|_| bad_file(path, format!("it holds no {kind} in PEM form")))?;
    Ok(pem)
}

fn bad_file(path: &Path, reason: impl ToString) -> SettingsError {
    SettingsError::File { path: path.to_owned(), reason: reason.to_string() }
}
