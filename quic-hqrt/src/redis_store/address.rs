//! Where the store is, and how to log in to it.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::{Host, Url};
use zeroize::Zeroizing;

use crate::SetupError;

const DEFAULT_PORT: u16 = 6379;
const DEFAULT_SENTINEL_PORT: u16 = 26379;

/// A store's URL. It is displayed without credentials.
pub(super) struct Address {
    pub(super) is_tls: bool,
    /// One server, some nodes of a Cluster, or Sentinels. There is at least one.
    pub(super) servers: Vec<Server>,
    /// What the Sentinels call the primary, if `servers` are Sentinels.
    pub(super) primary_name: Option<String>,
    pub(super) database: u32,
    pub(super) user: Option<Vec<u8>>,
    pub(super) password: Option<Zeroizing<Vec<u8>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Server {
    /// A name or an IP address, without brackets.
    pub(super) host: String,
    pub(super) port: u16,
}

/// Errors quote nothing, because in a mistyped URL any part may be the password.
fn invalid_url(problem: &str) -> SetupError {
    SetupError::Setting(format!(
        "the replay store's URL {problem}; write redis[s]://[[USER]:PASSWORD@]HOSTS[/DATABASE] or \
         redis[s]+sentinel://[[USER]:PASSWORD@]HOSTS/NAME[/DATABASE], with HOSTS as \
         HOST[:PORT][,HOST[:PORT]...] and the password percent-encoded"
    ))
}

impl Address {
    pub(super) fn parse(text: &str) -> Result<Self, SetupError> {
        // A URL has one host, so the text is read once for each.
        let authority = text.find("://").map_or(text.len(), |at| at + "://".len());
        let end = text[authority..].find(['/', '?', '#']).map_or(text.len(), |at| authority + at);
        let start = text[..end].rfind('@').map_or(authority, |at| authority.max(at + 1));
        let mut each = (text[start..end].split(','))
            .map(|host| Self::with_one_server(&[&text[..start], host, &text[end..]].concat()));
        let mut address = each.next().ok_or_else(|| invalid_url("has no host"))??;
        for other in each {
            address.servers.append(&mut other?.servers);
        }
        Ok(address)
    }

    fn with_one_server(text: &str) -> Result<Self, SetupError> {
        let url =
            Url::parse(text).map_err(|error| invalid_url(&format!("is not valid ({error})")))?;
        let (is_tls, has_sentinels) = match url.scheme() {
            "redis" => (false, false),
            "rediss" => (true, false),
            "redis+sentinel" => (false, true),
            "rediss+sentinel" => (true, true),
            _ => return Err(invalid_url("has another scheme")),
        };
        if url.query().is_some() || url.fragment().is_some() {
            return Err(invalid_url("has a ? or a #"));
        }
        let host = match url.host().ok_or_else(|| invalid_url("has no host"))? {
            Host::Ipv6(address) => address.to_string(),
            Host::Domain(name) if name.contains(',') => return Err(invalid_url("is not valid")),
            host => host.to_string(),
        };
        let (mut path, mut primary_name) = (url.path().trim_matches('/'), None);
        if has_sentinels {
            let (name, rest) = path.split_once('/').unwrap_or((path, ""));
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
            if name.is_empty() || !name.bytes().all(is_plain) {
                return Err(invalid_url("needs the primary's name, in letters, digits and -_.:"));
            }
            (path, primary_name) = (rest, Some(name.into()));
        }
        let database = match path {
            "" => 0,
            number => number.parse().map_err(|_| invalid_url("has a path that is not a number"))?,
        };
        let decode = |part| percent_decode_str(part).collect::<Vec<u8>>();
        let user = Some(decode(url.username())).filter(|user| !user.is_empty());
        let password = url.password().map(|password| Zeroizing::new(decode(password)));
        if user.is_some() && password.is_none() {
            return Err(invalid_url("has a user but no password"));
        }
        let default_port = if has_sentinels { DEFAULT_SENTINEL_PORT } else { DEFAULT_PORT };
        let servers = vec![Server { host, port: url.port().unwrap_or(default_port) }];
        Ok(Self { is_tls, servers, primary_name, database, user, password })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_tls { "rediss" } else { "redis" })?;
        let servers = self.servers.iter().map(Server::to_string).collect::<Vec<_>>().join(",");
        match &self.primary_name {
            Some(name) => write!(f, "+sentinel://{servers}/{name}")?,
            None => write!(f, "://{servers}")?,
        }
        if self.database == 0 { Ok(()) } else { write!(f, "/{}", self.database) }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
