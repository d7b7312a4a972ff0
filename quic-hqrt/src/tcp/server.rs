//! The HTTP/1.1 and HTTP/2 server.

use std::convert::Infallible;
use std::future::{Future, IntoFuture, pending, poll_fn};
use std::io;
use std::pin::{Pin, pin};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::ALT_SVC;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use tokio::sync::watch;
use tower_service::Service;

use super::activity::Activity;
use super::exchange::{Exchange, StreamExecutor};
use super::watched_stream::WatchedStream;
use super::{Listener, TlsStream};
use crate::Limits;
use crate::http3::{BoxError, EARLY_DATA, RequestContext};

/// How long a client may remember that there is HTTP/3, in seconds: as long as its tickets last.
const ALT_SVC_LIFETIME: u64 = crate::resumption::TICKET_LIFETIME.as_secs();

/// Fields in an HTTP/1.1 request. Browsers send about 20.
const MAX_FIELDS: usize = 256;

/// Unsent bytes of one HTTP/2 response.
const SEND_BUFFER: usize = 64 << 10;

/// How long an idle connection has to take its GOAWAY or `close_notify`.
const FAREWELL: Duration = Duration::from_secs(2);

/// Serves HTTP/1.1 and HTTP/2 on `listener` with any tower service. Await the result.
///
/// Each request has a [`RequestContext`] among its extensions, and each response says that there is
/// HTTP/3 on the same port. A connection without a request ends after [`Limits::idle_timeout`].
pub fn serve<S>(listener: Listener, service: S) -> Serve<S> {
    let http3_port = Some(listener.local_address().port());
    let shutdown = Box::pin(pending());
    Serve { listener, service, http3_port, is_intermediary: false, others: None, shutdown }
}

/// An HTTP/1.1 and HTTP/2 server that is yet to be awaited.
#[must_use = "nothing is served until this is awaited"]
pub struct Serve<S> {
    listener: Listener,
    service: S,
    http3_port: Option<u16>,
    is_intermediary: bool,
    others: Option<OtherProtocols>,
    shutdown: Pin<Box<dyn Future<Output = ()> + Send>>,
}

type OtherProtocols = Box<dyn Fn(TlsStream) -> BoxFuture<'static, ()> + Send + Sync>;

impl<S> Serve<S> {
    /// Sets the UDP port that `Alt-Svc` names. With `None`, the server adds no such header.
    pub fn advertise_http3(mut self, port: Option<u16>) -> Self {
        self.http3_port = port;
        self
    }

    /// Passes an unsafe request that came with an `Early-Data` header to the service, which must
    /// forward that header or answer 425 (RFC 8470 §5.1). Otherwise the server answers 425 itself.
    pub fn as_intermediary(mut self) -> Self {
        self.is_intermediary = true;
        self
    }

    /// Hands each connection whose ALPN protocol is neither `h2` nor `http/1.1`, or that has none, to
    /// `serve`, in a task of its own. A graceful shutdown waits for those tasks, and does not tell them.
    pub fn with_other_protocols<F: Future<Output = ()> + Send + 'static>(
        mut self,
        serve: impl Fn(TlsStream) -> F + Send + Sync + 'static,
    ) -> Self {
        self.others = Some(Box::new(move |stream| Box::pin(serve(stream))));
        self
    }

    /// When `signal` completes, takes no more connections, sends GOAWAY, and ends once the requests
    /// in progress are answered.
    pub fn with_graceful_shutdown(
        mut self,
        signal: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        self.shutdown = Box::pin(signal);
        self
    }
}

impl<S, B> IntoFuture for Serve<S>
where
    S: Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Output = io::Result<()>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { mut listener, service, http3_port, is_intermediary, others, mut shutdown } =
            self;
        Box::pin(async move {
            let alt_svc = http3_port.map(|port| format!("h3=\":{port}\"; ma={ALT_SVC_LIFETIME}"));
            let alt_svc = alt_svc.and_then(|value| HeaderValue::try_from(value).ok());
            let (draining, config) = (watch::Sender::new(false), listener.config.clone());
            let peer = |stream| Peer {
                stream,
                limits: config.current().transport.limits.clone(),
                alt_svc: alt_svc.clone(),
                is_intermediary,
                is_draining: draining.subscribe(),
            };
            let start = |stream: TlsStream, service: S| {
                let is_http = matches!(&stream.handshake().alpn[..], b"h2" | b"http/1.1");
                match others.as_ref().filter(|_| !is_http) {
                    Some(serve) => {
                        let awaited = draining.subscribe();
                        tokio::spawn(serve(stream).map(|()| drop(awaited)))
                    }
                    None => tokio::spawn(peer(stream).serve(service)),
                }
            };
            loop {
                tokio::select! {
                    biased;
                    () = &mut shutdown => break,
                    stream = listener.accept() => start(stream, service.clone()),
                };
            }
            draining.send_replace(true);
            // A client in the middle of its handshake has no GOAWAY to tell it to try elsewhere.
            let (mut late, deadline) = (listener.close(), tokio::time::Instant::now() + FAREWELL);
            while let Ok(Some(finished)) = tokio::time::timeout_at(deadline, late.join_next()).await
            {
                if let Ok(Some(stream)) = finished {
                    start(stream, service.clone());
                }
            }
            drop(late);
            draining.closed().await;
            Ok(())
        })
    }
}

struct Peer {
    stream: TlsStream,
    limits: Limits,
    alt_svc: Option<HeaderValue>,
    is_intermediary: bool,
    is_draining: watch::Receiver<bool>,
}

impl Peer {
    async fn serve<S, B>(self, service: S)
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + 'static,
        B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let Self { stream, limits, alt_svc, is_intermediary, is_draining } = self;
        let (activity, peer) = (Activity::new(), stream.remote_address());
        let context = RequestContext::new(stream.handshake().clone(), peer, None);
        let is_http2 = context.handshake.alpn == b"h2";
        let watched = activity.clone();
        let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
            let (activity, mut service, alt_svc) =
                (watched.clone(), service.clone(), alt_svc.clone());
            request.extensions_mut().insert(context.clone());
            async move {
                let exchange = Exchange::begin(activity);
                let response = async {
                    // H17: an earlier hop may have taken it from a replay.
                    let was_early = request.headers().contains_key(EARLY_DATA);
                    if was_early && !is_intermediary && !request.method().is_safe() {
                        return Ok(status_only(StatusCode::TOO_EARLY));
                    }
                    poll_fn(|cx| service.poll_ready(cx)).await.map_err(Into::into)?;
                    let response = service.call(request).await.map_err(Into::into)?;
                    Ok::<_, BoxError>(response.map(Some))
                };
                let mut response = response.await.unwrap_or_else(|error| {
                    tracing::error!("the service failed: {error}");
                    status_only(StatusCode::INTERNAL_SERVER_ERROR)
                });
                if let Some(value) = alt_svc {
                    response.headers_mut().entry(ALT_SVC).or_insert(value);
                }
                Ok::<_, Infallible>(response.map(|body| exchange.respond_with(body)))
            }
        });

        let io = TokioIo::new(WatchedStream::new(stream, activity.clone()));
        let watch = Watch { activity, limits: &limits, is_draining };
        let result = if is_http2 {
            let window = |bytes: u64| bytes.min(i32::MAX as u64) as u32;
            let connection = http2::Builder::new(StreamExecutor(limits.write_timeout))
                .max_concurrent_streams(limits.bidirectional_streams as u32)
                .max_header_list_size(limits.header_section)
                .initial_stream_window_size(window(limits.stream_window))
                .initial_connection_window_size(window(limits.connection_window))
                .max_send_buf_size(SEND_BUFFER)
                .serve_connection(io, service);
            watch.run(connection, http2::Connection::graceful_shutdown).await
        } else {
            let connection = http1::Builder::new()
                .max_header_size(limits.header_section as usize)
                .max_headers(MAX_FIELDS)
                .serve_connection(io, service)
                .with_upgrades();
            watch.run(connection, http1::UpgradeableConnection::graceful_shutdown).await
        };
        if let Err(error) = result {
            tracing::debug!("the TCP connection with {peer} ended: {error}");
        }
    }
}

fn status_only<B>(status: StatusCode) -> Response<Option<B>> {
    let mut response = Response::new(None);
    *response.status_mut() = status;
    response
}

/// Ends a connection whose client is too slow, or whose server is stopping.
struct Watch<'a> {
    activity: Activity,
    limits: &'a Limits,
    is_draining: watch::Receiver<bool>,
}

impl Watch<'_> {
    async fn run<C: Future<Output = hyper::Result<()>>>(
        mut self,
        connection: C,
        say_goodbye: fn(Pin<&mut C>),
    ) -> Result<(), BoxError> {
        let mut connection = pin!(connection);
        let drain = async {
            drop(self.is_draining.wait_for(|draining| *draining).await);
            // A new connection's first request is on its way.
            self.activity.first_request(FAREWELL).await;
        };
        let has_expired = tokio::select! {
            biased;
            result = &mut connection => return Ok(result?),
            () = drain => false,
            () = self.activity.expired(self.limits) => true,
        };
        if has_expired && !self.activity.is_idle() {
            return Err("the client took too long to read the response".into());
        }
        say_goodbye(connection.as_mut());
        // A request may cross the goodbye, and a client may never answer it.
        let mut limits = self.limits.clone();
        (limits.idle_timeout, limits.head_timeout) = (FAREWELL, None);
        self.activity.update(|record| record.last_progress = tokio::time::Instant::now());
        tokio::select! {
            biased;
            result = connection => Ok(result?),
            () = self.activity.expired(&limits) => Ok(()),
        }
    }
}
