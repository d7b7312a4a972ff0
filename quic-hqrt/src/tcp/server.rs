//! The HTTP/1.1 and HTTP/2 server.

use std::future::{Future, IntoFuture, pending};
use std::io;
use std::pin::Pin;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response};
use tokio::sync::watch;
use tower_service::Service;

use super::service::HttpConnection;
use super::watch::CLOSE_TIMEOUT;
use super::{Body, Listener, TlsStream};
use crate::Limits;
use crate::http::{BoxError, EarlyPolicy};

/// How long a client may remember that there is HTTP/3, in seconds: as long as its tickets last.
const ALT_SVC_LIFETIME: u64 = crate::resumption::TICKET_LIFETIME.as_secs();

/// Serves HTTP/1.1 and HTTP/2 on `listener` with any tower service. Await the result.
///
/// Each request has a [`RequestContext`](super::RequestContext) among its extensions, and each
/// response says that there is HTTP/3 on the same port. A connection without a request ends after
/// [`Limits::idle_timeout`](crate::Limits::idle_timeout).
///
/// # Cancel safety
/// Dropping the future closes the listener, and open HTTP connections shut down gracefully.
pub fn serve<S>(listener: Listener, service: S) -> Serve<S> {
    let http3_port = Some(listener.local_address().port());
    let shutdown = Box::pin(pending());
    Serve { listener, service, http3_port, early: EarlyPolicy::new(true), others: None, shutdown }
}

/// An HTTP/1.1 and HTTP/2 server that is yet to be awaited.
#[must_use = "nothing is served until this is awaited"]
pub struct Serve<S> {
    listener: Listener,
    service: S,
    http3_port: Option<u16>,
    early: EarlyPolicy,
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
        self.early.is_intermediary = true;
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
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Output = io::Result<()>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { mut listener, service, http3_port, early, others, mut shutdown } = self;
        Box::pin(async move {
            let alt_svc = http3_port.map(|port| format!("h3=\":{port}\"; ma={ALT_SVC_LIFETIME}"));
            let alt_svc = alt_svc.and_then(|value| HeaderValue::try_from(value).ok());
            let (draining, config) = (watch::Sender::new(false), listener.config.clone());
            let peer = |stream| HttpConnection {
                stream,
                limits: Limits::clone(&config.current().limits),
                alt_svc: alt_svc.clone(),
                early: early.clone(),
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
            let (mut late, deadline) =
                (listener.close(), tokio::time::Instant::now() + CLOSE_TIMEOUT);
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
