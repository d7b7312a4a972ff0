//! The client, its settings, and when it sends a request again.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::join_all;
use http::header::{CONTENT_LENGTH, HOST};
use http::request::Parts;
use http::uri::{Authority, Scheme};
use http::{Request, StatusCode, Uri};
use http_body::Body as _;

use super::exchange::exchange;
use super::pool::{ClientConnection, ConnectTo, Network, Origin, Pool};
use super::{RequestBody, Response};
use crate::http::{EARLY_DATA, fields};
use crate::http3::Error;
use crate::http3::codec::code;
use crate::{
    ClientConfigBuilder, Connection, ConnectionError, EarlyData, Endpoint, Policy, SetupError,
    TicketCache, Trust,
};

/// An HTTP/3 client. It keeps one connection for each origin, and clones share them.
#[derive(Clone)]
pub struct Client(Arc<Pool>);

/// Builds a [`Client`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClientBuilder {
    config: ClientConfigBuilder,
    network: Network,
}

impl ClientBuilder {
    /// Sets where tickets are kept. The default is memory.
    pub fn tickets(self, cache: TicketCache) -> Self {
        self.quic(|config| config.tickets(cache))
    }

    /// Sets which certificates are accepted. The default is the system's roots.
    pub fn trust(self, trust: Trust) -> Self {
        self.quic(|config| config.trust(trust))
    }

    /// Sets which servers and tickets are acceptable. The default is [`Policy::Prefer`].
    pub fn policy(self, policy: Policy) -> Self {
        self.quic(|config| config.policy(policy))
    }

    /// Changes any other setting of QUIC or TLS.
    pub fn quic(mut self, change: impl FnOnce(ClientConfigBuilder) -> ClientConfigBuilder) -> Self {
        self.config = change(self.config);
        self
    }

    /// Connects to these addresses for `host` and `port`, instead of resolving the name.
    pub fn resolve(
        mut self,
        host: &str,
        port: u16,
        addresses: impl IntoIterator<Item = SocketAddr>,
    ) -> Self {
        self.network.addresses.insert(origin(host, port), addresses.into_iter().collect());
        self
    }

    /// Connects to the host and port `to` for URLs with the host and port `from`. The certificate,
    /// the tickets and the request still go by the URL.
    ///
    /// A `None` in `from` matches anything, and in `to` keeps the URL's. The first rule that matches
    /// counts, and [`resolve`](Self::resolve) applies to its result.
    pub fn connect_to(
        mut self,
        from: (Option<&str>, Option<u16>),
        to: (Option<&str>, Option<u16>),
    ) -> Self {
        let [from, to] = [from, to].map(|(host, port)| (host.map(plain_host), port));
        self.network.connect_to.push(ConnectTo { from, to });
        self
    }

    /// Uses only IPv4 addresses.
    pub fn ipv4_only(mut self) -> Self {
        self.network.family = Some(SocketAddr::is_ipv4);
        self
    }

    /// Uses only IPv6 addresses.
    pub fn ipv6_only(mut self) -> Self {
        self.network.family = Some(SocketAddr::is_ipv6);
        self
    }

    /// Makes every connection through `endpoint`, to a host's first address. Otherwise each has its
    /// own socket, and tries the addresses in turn.
    pub fn endpoint(mut self, endpoint: Endpoint) -> Self {
        self.network.endpoint = Some(endpoint);
        self
    }

    /// Checks the settings.
    ///
    /// # Errors
    /// If a setting is out of range, or a file that one names cannot be read.
    pub fn build(self) -> Result<Client, SetupError> {
        Ok(Client(Arc::new(Pool::new(self.config.alpn(["h3"]).build()?, self.network))))
    }
}

impl Client {
    /// Starts from the defaults.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// Sends a GET.
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    ///
    /// # Cancel safety
    /// As for [`send`](Self::send).
    pub async fn get(&self, url: impl AsRef<str>) -> Result<Response, Error> {
        let request = Request::get(url.as_ref()).body(());
        self.send(request.map_err(|error| Error::InvalidRequest(error.to_string()))?).await
    }

    /// Sends a request, and returns when the response's head has arrived.
    ///
    /// A safe request whose body is in memory goes as early data when there is a ticket for it. A
    /// request is sent again at most once: if its early data was refused, if it is safe and got 425,
    /// if it got 421 on a connection from the pool, or if the server cannot have processed it.
    ///
    /// # Errors
    /// If the request is not for an `https` URL, the connection fails, or the server abandons the request
    /// or breaks a rule. A status such as 500 is no error.
    ///
    /// # Cancel safety
    /// Cancelling resets the stream. The server may have acted on the request by then.
    pub async fn send(&self, request: Request<impl Into<RequestBody>>) -> Result<Response, Error> {
        let (mut head, body) = request.into_parts();
        let body: RequestBody = body.into();
        let origin = prepare(&mut head, &body)?;
        let spare = body.spare();

        // H17.
        let is_safe = head.method.is_safe();
        let (pooled, was_open) = self.0.connection(&origin, is_safe && body.is_in_memory()).await?;
        let connection = pooled.quic().clone();
        let sent_early = !connection.is_established();
        let first = exchange(pooled.clone(), &head, body).await;
        let was_resent = sent_early
            && connection.handshake().is_some_and(|done| done.early_data == EarlyData::Refused);
        let try_again = match &first {
            // RFC 9110 §15.5.20: any method may be tried again, on another connection.
            Ok(response) if was_open && response.status() == StatusCode::MISDIRECTED_REQUEST => {
                self.0.retire(&origin, &pooled).await;
                true
            }
            // RFC 8470 §5.2: a 425 to a request that we only forward is for its first sender.
            Ok(response) => {
                response.status() == StatusCode::TOO_EARLY
                    && is_safe
                    && !head.headers.contains_key(EARLY_DATA)
            }
            Err(Error::Rejected) => true,
            // The connection had died unnoticed while it waited in the pool.
            Err(Error::Connection(ConnectionError::Reset)) => was_open && is_safe,
            Err(_) => false,
        };
        let Some(spare) = spare.filter(|_| try_again && !was_resent) else { return first };
        drop((first, pooled));
        let (pooled, _) = self.0.connection(&origin, false).await?;
        exchange(pooled, &head, spare()).await
    }

    /// Waits briefly for new tickets, and closes every connection. The client can be used again, and
    /// will then resume.
    ///
    /// # Cancel safety
    /// Cancelling leaves each connection to close when its last response is dropped.
    pub async fn close(&self) {
        self.close_after(|connection| async move {
            // Any response has waited for the handshake, so this one's requests were given up.
            if connection.is_established() {
                connection.wait_for_tickets().await;
            }
        })
        .await;
    }

    /// Closes every connection without waiting for tickets.
    ///
    /// # Cancel safety
    /// As for [`close`](Self::close).
    pub async fn close_now(&self) {
        self.close_after(|_| async {}).await;
    }

    async fn close_after<F: Future<Output = ()>>(&self, wait: impl Fn(Connection) -> F) {
        let wait = &wait;
        let close = |pooled: Arc<ClientConnection>| async move {
            wait(pooled.quic().clone()).await;
            pooled.quic().close(code::H3_NO_ERROR, b"");
            pooled.quic().closed().await;
        };
        join_all(self.0.take_all().await.into_iter().map(close)).await;
    }
}

fn origin(host: &str, port: u16) -> Origin {
    (plain_host(host), port)
}

fn plain_host(host: &str) -> String {
    host.trim_matches(['[', ']']).to_ascii_lowercase()
}

/// Puts a request in the form that HTTP/3 wants, and says where it goes.
fn prepare(head: &mut Parts, body: &RequestBody) -> Result<Origin, Error> {
    let invalid = |problem: &str| Error::InvalidRequest(problem.into());
    let mut uri = std::mem::take(&mut head.uri).into_parts();
    let authority = uri
        .authority
        .take()
        .filter(|authority| uri.scheme == Some(Scheme::HTTPS) && !authority.host().is_empty());
    let authority = authority
        .ok_or_else(|| invalid("HTTP/3 needs a URL that begins with https:// and a host"))?;
    if authority.as_str().contains('@') {
        return Err(invalid("the URL holds a user name; send an Authorization header instead"));
    }
    let port = match &authority.as_str()[authority.host().len()..] {
        "" | ":" => 443,
        _ => {
            authority.port_u16().ok_or_else(|| invalid("the URL's port is not from 0 to 65535"))?
        }
    };
    let origin = origin(authority.host(), port);

    // As in HTTP/1.1, a Host header changes what is asked for and not who is asked.
    let host =
        head.headers.remove(HOST).map(|host| Authority::try_from(host.as_bytes())).transpose();
    uri.authority = host.map_err(|_| invalid("the Host header is not a host"))?.or(Some(authority));
    // RFC 9114 §4.3.1: `https://host?query` has the path `/`.
    if let Some(query) = uri.path_and_query.as_ref().filter(|path| path.as_str().starts_with('?')) {
        uri.path_and_query = format!("/{}", query.as_str()).parse().ok();
    }
    head.uri = Uri::from_parts(uri).map_err(|error| invalid(&error.to_string()))?;
    fields::remove_connection_specific(&mut head.headers);
    if let Some(length) =
        body.content.size_hint().exact().filter(|length| *length > 0 || !head.method.is_safe())
    {
        head.headers.entry(CONTENT_LENGTH).or_insert(length.into());
    }
    Ok(origin)
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
