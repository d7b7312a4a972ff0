//! Where the store is, and how to log in to it.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::{Host, Url};
use zeroize::Zeroizing;

use crate::SetupError;

const DEFAULT_PORT: u16 = 6379;

/// `redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`. It is displayed without credentials.
pub(super) struct Address {
    pub(super) is_tls: bool,
    /// A name or an IP address, without brackets.
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) database: u32,
    pub(super) user: Option<Vec<u8>>,
    pub(super) password: Option<Zeroizing<Vec<u8>>>,
}

impl Address {
    /// Errors quote nothing, because in a mistyped URL any part may be the password.
    pub(super) fn parse(text: &str) -> Result<Self, SetupError> {
        let mistake = |problem: &str| {
            SetupError::Setting(format!(
                "the replay store's URL {problem}; write \
                 redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], with the password \
                 percent-encoded"
            ))
        };
        let url = Url::parse(text).map_err(|error| mistake(&format!("is not valid ({error})")))?;
        let is_tls = match url.scheme() {
            "redis" => false,
            "rediss" => true,
            _ => return Err(mistake("has another scheme")),
        };
        if url.query().is_some() || url.fragment().is_some() {
            return Err(mistake("has a ? or a #"));
        }
        let host = match url.host().ok_or_else(|| mistake("has no host"))? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        let database = match url.path().trim_matches('/') {
            "" => 0,
            number => number.parse().map_err(|_| mistake("has a path that is not a number"))?,
        };
        let decode = |part| percent_decode_str(part).collect::<Vec<u8>>();
        let user = Some(decode(url.username())).filter(|user| !user.is_empty());
        let password = url.password().map(|password| Zeroizing::new(decode(password)));
        if user.is_some() && password.is_none() {
            return Err(mistake("has a user but no password"));
        }
        let port = url.port().unwrap_or(DEFAULT_PORT);
        Ok(Self { is_tls, host, port, database, user, password })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, database, .. } = self;
        f.write_str(if self.is_tls { "rediss://" } else { "redis://" })?;
        if host.contains(':') {
            write!(f, "[{host}]:{port}")?;
        } else {
            write!(f, "{host}:{port}")?;
        }
        if *database == 0 { Ok(()) } else { write!(f, "/{database}") }
    }
}
