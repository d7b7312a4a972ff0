//! The HTTP/3 server.

use std::future::{Future, IntoFuture, pending, poll_fn};
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use h3::error::Code;
use h3::frame::FrameStream;
use h3::stream::BufRecvStream;
use http::{Request, Response};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tower_service::Service;

use super::abandoned::Abandoned;
use super::adapter::{Exchange, Transport, stream_id};
use super::fields::Section;
use super::request::{EarlyRules, Peer, within};
use super::{Body, BoxError};
use crate::{Connection, Endpoint, Limits, RecvStream, SendStream};

/// The least time that an idle client gets to acknowledge GOAWAY.
const GOAWAY_TIME: Duration = Duration::from_millis(500);

/// How long a shutdown waits for the handshakes in progress.
const LAST_HANDSHAKES: Duration = Duration::from_secs(2);

/// Serves HTTP/3 on `endpoint` with any tower service, such as an axum `Router`. Await the result.
///
/// Each request has a [`RequestContext`] among its extensions. Its future is dropped if the client
/// cancels the request or goes away.
pub fn serve<S>(endpoint: Endpoint, service: S) -> Serve<S> {
    let early = EarlyRules { allow: Arc::new(|_| false), is_intermediary: false };
    Serve { endpoint, service, early, others: None, shutdown: Box::pin(pending()) }
}

/// An HTTP/3 server that is yet to be awaited.
#[must_use = "nothing is served until this is awaited"]
pub struct Serve<S> {
    endpoint: Endpoint,
    service: S,
    early: EarlyRules,
    others: Option<OtherProtocols>,
    shutdown: Pin<Box<dyn Future<Output = ()> + Send>>,
}

type OtherProtocols = Box<dyn Fn(Connection) -> BoxFuture<'static, ()> + Send>;

impl<S> Serve<S> {
    /// Chooses the requests that are answered before the handshake finishes, a round trip sooner.
    ///
    /// It is asked only about safe methods; the rest always wait. A request that it allows can run
    /// twice (H17). By default every request waits.
    pub fn allow_early(
        mut self,
        allow: impl Fn(&Request<()>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.early.allow = Arc::new(allow);
        self
    }

    /// Passes a request that came with an `Early-Data` header to the service, which must forward
    /// that header or answer 425 (RFC 8470 §5.1). Otherwise the server answers 425 itself, unless
    /// [`allow_early`](Self::allow_early) allows the request.
    pub fn as_intermediary(mut self) -> Self {
        self.early.is_intermediary = true;
        self
    }

    /// Hands each connection whose ALPN protocol is not `h3` to `serve`, in a task of its own. Its
    /// handshake may be unfinished. A graceful shutdown waits for those tasks, and does not tell them.
    pub fn with_other_protocols<F: Future<Output = ()> + Send + 'static>(
        mut self,
        serve: impl Fn(Connection) -> F + Send + 'static,
    ) -> Self {
        self.others = Some(Box::new(move |connection| Box::pin(serve(connection))));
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
        let Self { endpoint, service, early, others, mut shutdown } = self;
        Box::pin(async move {
            // Dropping this future drops the sender, which drains the connections too.
            let draining = watch::Sender::new(false);
            let start = |connection: Connection,
                         (service, others): (S, &Option<OtherProtocols>)| {
                let Some(handshake) = connection.handshake().map(Arc::new) else { return };
                let is_draining = draining.subscribe();
                if let Some(serve) = others.as_ref().filter(|_| handshake.alpn != b"h3") {
                    tokio::spawn(serve(connection).map(|()| drop(is_draining)));
                } else {
                    let peer = Peer { connection, handshake, early: early.clone() };
                    tokio::spawn(Arc::new(peer).serve(service, is_draining));
                }
            };
            loop {
                let connection = tokio::select! {
                    biased;
                    () = &mut shutdown => break,
                    accepted = endpoint.accept() => {
                        accepted.ok_or_else(|| io::Error::other("the endpoint accepts no connections"))?
                    }
                };
                start(connection, (service.clone(), &others));
            }
            draining.send_replace(true);
            // A client in the middle of its handshake has no GOAWAY to tell it to try elsewhere.
            let deadline = Instant::now() + LAST_HANDSHAKES;
            while endpoint.refuse_newcomers()
                && let Ok(Some(connection)) = timeout_at(deadline, endpoint.accept()).await
            {
                start(connection, (service.clone(), &others));
            }
            drop(endpoint);
            draining.closed().await;
            Ok(())
        })
    }
}

impl Peer {
    async fn serve<S, B>(self: Arc<Self>, service: S, mut is_draining: watch::Receiver<bool>)
    where
        S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + 'static,
        B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let Limits {
            header_section,
            bidirectional_streams: max_requests,
            handshake_timeout,
            unused_timeout,
            write_timeout,
            ..
        } = self.connection.limits();
        let mut builder = h3::server::builder();
        builder.send_grease(false).max_field_section_size(header_section.into());
        let transport = Transport::new(&self.connection, true);
        let heard = transport.control.clone();
        // Rare steps are boxed, or every idle connection would have room for them.
        let built = Box::pin(timeout(handshake_timeout, builder.build::<_, Bytes>(transport)));
        let Ok(Ok(mut h3)) = built.await else {
            // RFC 9114 §6.2. If `h3` failed, it has already closed with a reason of its own.
            let code = Code::H3_GENERAL_PROTOCOL_ERROR.value();
            return self.connection.close(code, b"no room for the control and QPACK streams");
        };

        let (mut requests, mut next_id, mut goaway) = (JoinSet::new(), 0, None);
        let (mut abandoned, mut was_at_rest) = (Abandoned::new(max_requests), false);
        let first_request_due = Instant::now() + GOAWAY_TIME;
        while goaway.is_none() || !requests.is_empty() {
            if abandoned.calls_for_close() {
                self.connection.close(Code::H3_EXCESSIVE_LOAD.value(), b"a flood of resets");
                break;
            }
            // This reads the control stream. It yields no requests, because `Transport` gives it none.
            let control = poll_fn(|cx| match h3.poll_accept_request_stream(cx) {
                Poll::Ready(Err(error)) => Poll::Ready(error),
                _ => Poll::Pending,
            });
            let must_leave = goaway.is_none() && abandoned.calls_for_goaway();
            let patience = match must_leave {
                true => Some(Duration::ZERO),
                false => unused_timeout.filter(|_| requests.is_empty()),
            };
            let not_before = (next_id == 0).then_some(first_request_due);
            self.connection.keep_alive(!requests.is_empty());
            tokio::select! {
                biased;
                _ = control => break,
                Some(was_whole) = requests.join_next() => {
                    if !was_whole.unwrap_or(false) {
                        abandoned.note();
                    }
                }
                // A peer that ends its streams faster than their tasks end must not get more tasks.
                accepted = self.connection.accept_bi(), if (requests.len() as u64) < max_requests && !must_leave => {
                    // `answer` decides about replays, once it knows the method.
                    let Ok((mut send, mut receive)) = accepted.map(|streams| streams.assume_replay_safe()) else { break };
                    heard.note_request();
                    if goaway.is_some() {
                        abandoned.note();
                        send.reset(Code::H3_REQUEST_REJECTED.value());
                        receive.stop(Code::H3_REQUEST_REJECTED.value());
                        continue;
                    }
                    next_id = send.id() + 4;
                    requests.spawn(self.clone().take_request((send, receive), &h3, service.clone()));
                }
                () = time_to_leave(&mut is_draining, patience, not_before), if goaway.is_none() => {
                    was_at_rest = requests.is_empty() && self.connection.is_all_delivered();
                    // RFC 9114 §5.2 wants the first ID not processed; `h3`'s own call sends the last that was.
                    if Box::pin(h3.inner.shutdown(&mut goaway, stream_id(next_id))).await.is_err() {
                        break;
                    }
                }
            }
        }
        drop((requests, h3));
        Box::pin(self.see_off(was_at_rest, write_timeout)).await;
    }

    /// The future says whether the request and its response both crossed without a fault.
    fn take_request<S, B>(
        self: Arc<Self>,
        streams: (SendStream, RecvStream),
        h3: &h3::server::Connection<Transport, Bytes>,
        service: S,
    ) -> impl Future<Output = bool> + use<S, B>
    where
        S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>>,
        B: http_body::Body<Error: Into<BoxError>>,
    {
        let cancelled = streams.0.stopped();
        let exchange = Exchange::new(streams, Section::Request);
        // Boxed, or the task would have room for it several times over.
        let resolver = Box::new(h3.create_resolver(FrameStream::new(BufRecvStream::new(exchange))));
        async move {
            let (account, body_failed) =
                (self.connection.account(), Arc::new(AtomicBool::new(false)));
            let answer = async {
                account.room_for_request().await;
                account.run_request(|| self.answer(*resolver, service, body_failed.clone())).await
            };
            tokio::select! {
                biased;
                result = answer => {
                    let result = result.inspect_err(|error| tracing::debug!("request failed: {error}"));
                    result.is_ok() && !body_failed.load(Ordering::Relaxed)
                }
                _ = cancelled => false,
            }
        }
    }

    /// Waits until the client has all that was written, unless it seems to be gone.
    async fn see_off(&self, owes_only_goaway: bool, write_timeout: Option<Duration>) {
        let connection = &self.connection;
        let (patience, code) = match owes_only_goaway {
            // A client that vanished while idle must not hold up a shutdown.
            true => (Some(GOAWAY_TIME.max(4 * connection.stats().rtt)), Code::H3_NO_ERROR),
            false => (write_timeout, Code::H3_EXCESSIVE_LOAD),
        };
        let least = patience.map_or(1, |time| connection.limits().least_progress(time)) as usize;
        let mut unsent = connection.unsent_bytes();
        while within(patience, pin!(connection.closed())).await.is_none() {
            let before = std::mem::replace(&mut unsent, connection.unsent_bytes());
            // The last bytes may be fewer, and still need the time to arrive.
            if before == unsent || (unsent > 0 && before < unsent + least) {
                connection.close(code.value(), b"");
            }
        }
    }
}

/// `not_before` is for a new connection, whose first request is on its way.
async fn time_to_leave(
    is_draining: &mut watch::Receiver<bool>,
    patience: Option<Duration>,
    not_before: Option<Instant>,
) {
    within(patience, pin!(async { drop(is_draining.wait_for(|draining| *draining).await) })).await;
    if let Some(time) = not_before {
        sleep_until(time).await;
    }
}
