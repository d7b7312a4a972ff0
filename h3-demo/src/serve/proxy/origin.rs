//! Where a route's requests go, and how connections to it are made.

use std::fmt;
use std::io;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use axum::BoxError;
use bytes::Bytes;
use http::Uri;
use http::request::Parts;
use http::uri::{Authority, Scheme};
use hyper_util::client::legacy::connect::HttpConnector;
use quic_hqrt::http3::RequestTarget;
use quic_hqrt::tcp;
use tower_service::Service;

use super::link::Socket;

const TCP_KEEPALIVE: Duration = Duration::from_secs(60);

pub(crate) struct Origin {
    scheme: Scheme,
    pub(super) authority: Authority,
    /// Put before each path. It has no final slash.
    base: String,
    /// It knows `Early-Data` and 425 (RFC 8470 §6.1).
    pub(crate) takes_early_data: bool,
    /// It gets the client's Host header, and not its own name.
    pub(crate) preserves_host: bool,
    /// It gets only what follows the route's path.
    pub(crate) strips_path: bool,
}

impl Origin {
    pub(crate) fn parse(text: &str) -> anyhow::Result<Self> {
        const EXPECTED: &str =
            "expected an origin such as http://127.0.0.1:8080 or https://app.test";
        let url =
            url::Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.context(EXPECTED)?;
        ensure!(
            url.username().is_empty() && url.password().is_none() && url.query().is_none(),
            "an origin's URL takes no user name, password or query"
        );
        Ok(Self {
            scheme: url.scheme().parse()?,
            authority: url.authority().parse().context(EXPECTED)?,
            base: url.path().trim_end_matches('/').into(),
            takes_early_data: false,
            preserves_host: false,
            strips_path: false,
        })
    }

    pub(crate) fn is_https(&self) -> bool {
        self.scheme == Scheme::HTTPS
    }

    /// The target of the request to the origin, which keeps the client's bytes.
    pub(super) fn target_for(&self, request: &Parts, after_route: &str) -> Bytes {
        let parsed = request.uri.path_and_query().map_or("/", |target| target.as_str()).as_bytes();
        let mut asked = request.extensions.get().map_or(parsed, RequestTarget::as_bytes);
        if self.strips_path {
            // `after_route` may be escaped where the client's is not, but it has the same slashes.
            let end = asked.iter().position(|byte| *byte == b'?').unwrap_or(asked.len());
            let slashes = (0..end).rev().filter(|index| asked[*index] == b'/');
            asked = &asked[slashes.take(after_route.matches('/').count()).last().unwrap_or(end)..];
        }
        let root = if self.base.is_empty() && !asked.starts_with(b"/") { "/" } else { &self.base };
        [root.as_bytes(), asked].concat().into()
    }

    /// `tls` is for an `https://` origin.
    pub(super) async fn dial(
        &self,
        tls: Option<&tcp::Connector>,
        timeout: Duration,
    ) -> Result<Box<dyn Socket>, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        let uri = Uri::builder().scheme(self.scheme.clone()).authority(self.authority.clone());
        let uri = uri.path_and_query("/").build()?;
        let dialling = async {
            let socket = tcp.call(uri).await?.into_inner();
            let socket: Box<dyn Socket> = match tls {
                Some(tls) => Box::new(tls.connect(self.authority.host(), socket).await?),
                None => Box::new(socket),
            };
            Ok(socket)
        };
        tokio::time::timeout(timeout, dialling).await.map_err(io::Error::from)?
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, self.authority, self.base)
    }
}
