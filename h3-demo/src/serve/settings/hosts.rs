//! From a `[[host]]` table to its certificate, rules and routes.

use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};
use std::path::PathBuf;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use quic_hqrt::tcp::Connector;
use quic_hqrt::{ClientAuth, ClientConfig, Host, Identity, Logs, SetupError, Trust};
use toml::Spanned;

use super::ServerLimits;
use super::document::{ClientAuthWord, HostTable, RouteTable, Source};
use crate::serve::certificates::TlsHost;
use crate::serve::files::Folder;
use crate::serve::proxy::{Origin, Proxy};
use crate::serve::routes::{Action, Routes, Site};

/// A host's own value for one of these would break the framing of its responses.
const RESERVED_HEADERS: [&str; 6] =
    ["connection", "content-length", "keep-alive", "te", "transfer-encoding", "upgrade"];

pub(super) struct HostReader<'a> {
    pub(super) source: &'a Source,
    pub(super) limits: &'a ServerLimits,
    /// Gives the identity of a host that names none.
    pub(super) development: &'a mut dyn FnMut() -> anyhow::Result<Identity>,
    /// What is probably a mistake, but could be meant.
    pub(super) doubts: Vec<anyhow::Error>,
    pub(super) connectors: RefCell<Connectors>,
}

/// By `proxy_ca` and `proxy_policy`. Routes share them, as the system's roots take a megabyte in each.
type Connectors = HashMap<(Option<PathBuf>, Option<String>), Connector>;

impl HostReader<'_> {
    pub(super) fn read(&mut self, spanned: &Spanned<HostTable>) -> anyhow::Result<(TlsHost, Site)> {
        let (source, table) = (self.source, spanned.get_ref());
        let (identity, policy) = (self.identity(table)?, table.policy.map(|policy| policy.0));
        for name in
            table.names.get_ref().iter().filter(|name| *name != "*" && !identity.covers(name))
        {
            let whose = if table.cert.is_some() {
                "the certificate"
            } else {
                "the development certificate"
            };
            self.doubts.push(
                source.at(
                    &table.names,
                    format!("{whose} is not for {name}, so clients will refuse it"),
                ),
            );
        }
        let site = Site {
            label: table.names.get_ref().first().map_or("", String::as_str).into(),
            policy: policy.unwrap_or_default(),
            headers: self.headers(table)?,
            routes: self.routes(spanned)?,
        };
        let expires = identity.expires();
        let mut host = Host::new(table.names.get_ref(), identity)
            .policy(site.policy)
            .early_data(table.early_data.unwrap_or(true))
            .classical_early_data(table.classical_early_data)
            .client_auth(self.client_auth(table)?);
        if let Some(hops) = table.compact_hops {
            host = host.compact_hops(hops);
        }
        if let Some(groups) = &table.groups {
            // Tried here, so that an error gets this line.
            let trial = ClientConfig::builder().trust(Trust::dangerously_anyone());
            let trial = trial.policy(site.policy).groups(groups.get_ref());
            trial.build().map_err(|error| source.at(groups, error))?;
            host = host.groups(groups.get_ref());
        }
        let files = table.cert.as_ref().zip(table.key.as_ref());
        let files = files.map(|(cert, key)| (source.path(cert), source.path(key)));
        Ok((TlsHost { host, label: site.label.clone(), expires, files }, site))
    }

    fn identity(&mut self, table: &HostTable) -> anyhow::Result<Identity> {
        let source = self.source;
        let (cert, key) = match (&table.cert, &table.key) {
            (Some(cert), Some(key)) => (cert, key),
            (None, None) => return (self.development)(),
            (Some(alone), None) | (None, Some(alone)) => {
                return Err(source.at(alone, "cert and key go together; give both"));
            }
        };
        let (cert_path, key_path) = (source.path(cert), source.path(key));
        Identity::from_pem_files(&cert_path, &key_path).map_err(|error| {
            let is_about_cert = match &error {
                SetupError::File { path, .. } => *path == cert_path,
                SetupError::Malformed { what, .. } => *what == cert_path.display().to_string(),
                _ => false,
            };
            source.at(if is_about_cert { cert } else { key }, error)
        })
    }

    fn client_auth(&self, table: &HostTable) -> anyhow::Result<ClientAuth> {
        let trust = table.client_ca.as_ref().map(|file| self.source.trust(file)).transpose()?;
        Ok(match (trust, &table.client_auth) {
            (None, None) => ClientAuth::Off,
            (None, Some(word)) => return Err(self.source.at(word, "client_auth needs client_ca")),
            (Some(trust), word) => match word.as_ref().map(Spanned::get_ref) {
                Some(ClientAuthWord::Optional) => ClientAuth::Optional(trust),
                Some(ClientAuthWord::Required) | None => ClientAuth::Required(trust),
            },
        })
    }

    fn headers(&self, table: &HostTable) -> anyhow::Result<HeaderMap> {
        let header = |(name, value): (&Spanned<String>, &String)| {
            let bad = |problem| self.source.at(name, format!("{:?} {problem}", name.get_ref()));
            let name =
                HeaderName::try_from(name.get_ref()).map_err(|_| bad("is no header name"))?;
            if RESERVED_HEADERS.contains(&name.as_str()) {
                return Err(bad("is the server's to set"));
            }
            let value = HeaderValue::try_from(value);
            Ok((name, value.map_err(|_| bad("has a control character in its value"))?))
        };
        table.headers.iter().map(header).collect()
    }

    fn routes(&self, spanned: &Spanned<HostTable>) -> anyhow::Result<Routes> {
        let host = spanned.get_ref();
        let shorthand = RouteTable {
            root: host.root.clone(),
            redirect: host.redirect.clone(),
            proxy: host.proxy.clone(),
            proxy_early_data: host.proxy_early_data.clone(),
            proxy_ca: host.proxy_ca.clone(),
            ..RouteTable::default()
        };
        let has_shorthand = host.route.is_empty()
            || host.root.is_some()
            || host.redirect.is_some()
            || host.proxy.is_some()
            || stray_proxy_key(&shorthand).is_some();
        let shorthand = has_shorthand.then(|| Spanned::new(spanned.span(), shorthand));

        let mut routes = Routes::default();
        for table in shorthand.iter().chain(&host.route) {
            let path = table.get_ref().path.clone();
            let path = path.unwrap_or_else(|| Spanned::new(table.span(), "/".into()));
            routes
                .add(path.get_ref(), self.action(table)?)
                .map_err(|problem| self.source.at(&path, problem))?;
        }
        Ok(routes)
    }

    fn action(&self, spanned: &Spanned<RouteTable>) -> anyhow::Result<Action> {
        let (source, table) = (self.source, spanned.get_ref());
        if let Some(key) = stray_proxy_key(table) {
            return Err(source.at(&key, format!("{} needs proxy beside it", key.get_ref())));
        }
        match (&table.root, &table.proxy, &table.redirect) {
            (Some(root), None, None) => Folder::new(&source.path(root))
                .map(Action::Files)
                .map_err(|error| source.at(root, error)),
            (None, Some(url), None) => self.proxy(url, table).map(Box::new).map(Action::Proxy),
            (None, None, Some(url)) => {
                match url.get_ref().parse::<Uri>() {
                    Ok(uri) if uri.scheme().is_some() && uri.query().is_none() => {
                        Ok(Action::Redirect(url.get_ref().trim_end_matches('/').into()))
                    }
                    _ => Err(source
                        .at(url, "expected a URL without a query, such as https://example.com")),
                }
            }
            (None, None, None) => {
                Err(source.at(spanned, "nothing is served here; add root or proxy"))
            }
            (_, _, Some(second)) | (_, Some(second), _) => {
                Err(source.at(second, "give only one of root, proxy and redirect"))
            }
        }
    }

    fn proxy(&self, url: &Spanned<String>, table: &RouteTable) -> anyhow::Result<Proxy> {
        let source = self.source;
        let switch = |key: &Option<Spanned<bool>>| key.as_ref().map(|value| *value.get_ref());
        let mut origin = Origin::parse(url.get_ref()).map_err(|error| source.at(url, error))?;
        origin.takes_early_data = switch(&table.proxy_early_data).unwrap_or(false);
        origin.strips_path = switch(&table.strip_path).unwrap_or(false);
        origin.preserves_host = switch(&table.preserve_host).unwrap_or(!origin.is_https());
        if !origin.is_https() && (table.proxy_ca.is_some() || table.proxy_policy.is_some()) {
            return Err(source.at(url, "a CA or a policy for the origin needs an https:// URL"));
        }

        let tls = origin.is_https().then(|| self.connector(url, table)).transpose()?;
        Ok(Proxy::new(origin, tls, self.limits))
    }

    fn connector(&self, url: &Spanned<String>, table: &RouteTable) -> anyhow::Result<Connector> {
        let source = self.source;
        let policy = table.proxy_policy.as_ref().map(|policy| policy.get_ref().0);
        let ca = table.proxy_ca.as_ref().map(|file| source.path(file));
        let mut connectors = self.connectors.borrow_mut();
        let vacant = match connectors.entry((ca, policy.map(|policy| policy.to_string()))) {
            Entry::Occupied(known) => return Ok(known.get().clone()),
            Entry::Vacant(vacant) => vacant,
        };
        let mut tls = ClientConfig::builder().logs(Logs::from_env());
        if let Some(file) = &table.proxy_ca {
            tls = tls.trust(source.trust(file)?);
        }
        let tls = Connector::new(tls.policy(policy.unwrap_or_default()), &["http/1.1"]);
        let tls = tls.map_err(|error| match &table.proxy_policy {
            Some(policy) => source.at(policy, error),
            None => source.at(url, error),
        })?;
        Ok(vacant.insert(tls).clone())
    }
}

/// A setting of the proxy, on a route that has none.
fn stray_proxy_key(table: &RouteTable) -> Option<Spanned<&'static str>> {
    let keys = [
        ("proxy_early_data", table.proxy_early_data.as_ref().map(Spanned::span)),
        ("proxy_ca", table.proxy_ca.as_ref().map(Spanned::span)),
        ("proxy_policy", table.proxy_policy.as_ref().map(Spanned::span)),
        ("preserve_host", table.preserve_host.as_ref().map(Spanned::span)),
        ("strip_path", table.strip_path.as_ref().map(Spanned::span)),
    ];
    let first = keys.into_iter().find_map(|(name, span)| Some(Spanned::new(span?, name)));
    first.filter(|_| table.proxy.is_none())
}

impl Source {
    pub(super) fn trust(&self, file: &Spanned<PathBuf>) -> anyhow::Result<Trust> {
        Trust::from_pem_file(self.path(file)).map_err(|error| self.at(file, error))
    }
}
