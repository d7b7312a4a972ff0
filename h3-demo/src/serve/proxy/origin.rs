//! Where a route's requests go, and how connections to it are made.

use std::fmt;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use axum::BoxError;
use futures_util::future::BoxFuture;
use http::uri::{Authority, Scheme};
use http::{Extensions, Uri};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use quic_hqrt::{ClientConfigBuilder, SetupError, tcp};
use tokio::io::{AsyncRead, AsyncWrite};
use tower_service::Service;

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

    pub(super) fn uri_for(&self, asked: &Uri, after_route: &str) -> http::Result<Uri> {
        let path = if self.strips_path { after_route } else { asked.path() };
        let mut target = format!("{}{path}", self.base);
        if target.is_empty() {
            target.push('/');
        }
        if let Some(query) = asked.query() {
            target.extend(["?", query]);
        }
        let uri = Uri::builder().scheme(self.scheme.clone()).authority(self.authority.clone());
        uri.path_and_query(target).build()
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, self.authority, self.base)
    }
}

#[derive(Clone)]
pub(super) struct Dialer {
    tcp: HttpConnector,
    tls: Option<tcp::Connector>,
    timeout: Duration,
}

impl Dialer {
    pub(super) fn new(
        origin: &Origin,
        tls: ClientConfigBuilder,
        timeout: Duration,
    ) -> Result<Self, SetupError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(60)));
        let tls = origin.is_https().then(|| tcp::Connector::new(tls, &["http/1.1"])).transpose()?;
        Ok(Self { tcp, tls, timeout })
    }

    async fn dial(mut self, uri: Uri) -> Result<Box<dyn Link>, BoxError> {
        let socket = self.tcp.call(uri.clone()).await?.into_inner();
        Ok(match self.tls {
            Some(tls) => Box::new(tls.connect(uri.host().unwrap_or_default(), socket).await?),
            None => Box::new(socket),
        })
    }
}

impl Service<Uri> for Dialer {
    type Response = TokioIo<Box<dyn Link>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.tcp.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let dialling = tokio::time::timeout(self.timeout, self.clone().dial(uri));
        Box::pin(async { dialling.await.map_err(io::Error::from)?.map(TokioIo::new) })
    }
}

/// A connection to an origin, with or without TLS.
pub(super) trait Link: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Link for T {}

impl Connection for Box<dyn Link> {
    fn connected(&self) -> Connected {
        Connected::new().extra(HasAnswered::default())
    }
}

/// Tells a pooled connection, which the origin may have closed as we wrote, from a new one.
#[derive(Clone, Default)]
pub(super) struct HasAnswered(Arc<AtomicBool>);

impl HasAnswered {
    pub(super) fn note(response: &Extensions) {
        response.get::<Self>().inspect(|flag| flag.0.store(true, Ordering::Relaxed));
    }

    pub(super) fn on(connection: &Connected) -> bool {
        let mut extras = Extensions::new();
        connection.get_extras(&mut extras);
        extras.get::<Self>().is_some_and(|flag| flag.0.load(Ordering::Relaxed))
    }
}
