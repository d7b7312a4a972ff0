//! The streaming reverse proxy. Origins are spoken to in HTTP/1.1.

mod fields;
mod origin;
mod tunnel;
mod upload;

use std::fmt;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::Body;
use futures_util::FutureExt;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, Method, Request, StatusCode, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use quic_hqrt::http3::{EARLY_DATA, RequestContext};
use quic_hqrt::{ClientConfigBuilder, SetupError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower_http::timeout::TimeoutBody;

pub(super) use self::origin::Origin;
use self::origin::{Dialer, HasAnswered};
use self::upload::Upload;
use super::metrics;
use super::reply::{self, Response};
use super::settings::ServerLimits;

const MAX_IDLE_CONNECTIONS: usize = 256;
const IDLE_CONNECTION_LIFETIME: Duration = Duration::from_secs(30);

/// Bounds an origin's response head, and what is read ahead of a slow client.
const READ_BUFFER: usize = 128 << 10;

/// Fields in an origin's response. A page that sets many cookies has dozens.
const MAX_FIELDS: usize = 256;

pub(super) struct Proxy {
    origin: Origin,
    pool: legacy::Client<Dialer, Upload>,
    room: Arc<Semaphore>,
    limits: ServerLimits,
    is_unreachable: AtomicBool,
}

/// Who is asking.
pub(super) struct Client<'a> {
    pub(super) context: &'a RequestContext,
    pub(super) authority: Option<&'a Authority>,
    /// It is a proxy whose forwarding headers are believed.
    pub(super) is_trusted: bool,
}

/// A response of our own, in place of the origin's.
type Refusal = Box<Response>;

/// A request's place among `origin_requests`, until both its bodies have ended.
type Place = Arc<OwnedSemaphorePermit>;

impl Proxy {
    pub(super) fn new(
        origin: Origin,
        tls: ClientConfigBuilder,
        limits: &ServerLimits,
    ) -> Result<Self, SetupError> {
        let pool = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_CONNECTION_LIFETIME)
            .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
            .http1_max_buf_size(READ_BUFFER)
            .http1_max_headers(MAX_FIELDS)
            .build(Dialer::new(&origin, tls, limits.origin_connect_timeout)?);
        let room = Arc::new(Semaphore::new(limits.origin_requests));
        Ok(Self { origin, pool, room, limits: limits.clone(), is_unreachable: false.into() })
    }

    /// `rest` follows the route's path. `is_early` is cleared if the request waits for the handshake.
    pub(super) async fn answer(
        &self,
        request: Request<Body>,
        rest: &str,
        client: Client<'_>,
        is_early: &mut bool,
    ) -> Response {
        self.forward(request, rest, client, is_early).await.unwrap_or_else(|refusal| *refusal)
    }

    async fn forward(
        &self,
        request: Request<Body>,
        rest: &str,
        client: Client<'_>,
        is_early: &mut bool,
    ) -> Result<Response, Refusal> {
        let (mut head, body) = request.into_parts();
        let came_marked = head.headers.contains_key(EARLY_DATA);
        if came_marked && !head.method.is_safe() && !self.origin.takes_early_data {
            // RFC 8470 §6.1: it may be a replay, and this origin would not know what the mark means.
            return Err(reply::plain(StatusCode::TOO_EARLY).into());
        }
        let websocket =
            head.extensions.remove::<OnUpgrade>().filter(|_| fields::is_websocket(&head.headers));
        let upload = self.upload(&head, body).await?;

        head.uri = self.origin.uri_for(&head.uri, rest).map_err(|error| {
            reply::failure(StatusCode::URI_TOO_LONG, format!("no URL for the origin: {error}"))
        })?;
        fields::prepare_request(&mut head.headers, head.version, &client, &self.origin);
        if websocket.is_some() {
            fields::mark_websocket(&mut head.headers);
        }
        if !upload.is_empty() {
            fields::isolate_unexpected_body(&mut head.headers, &head.method);
            if !head.headers.contains_key(CONTENT_LENGTH) {
                // Left to itself, hyper would drop such a body from a GET.
                head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
        }
        (head.version, head.extensions) = (Version::HTTP_11, Default::default());

        // H17. Only safe methods get here early, and only one without a body can be sent again.
        if *is_early && self.origin.takes_early_data && upload.is_empty() {
            let mut marked = head.clone();
            marked.headers.entry(EARLY_DATA).or_insert(HeaderValue::from_static("1"));
            let answer = self.exchange(marked, Upload::empty()).await?;
            // RFC 8470 §5.2: if an earlier hop marked it, the retry is that hop's too.
            if answer.0.status() != StatusCode::TOO_EARLY || came_marked {
                return self.relay(answer, None);
            }
            metrics::count_origin_retry("too-early");
        }
        *is_early = false;
        if let Err(error) = client.context.confirmed().await {
            return Err(reply::failure(StatusCode::TOO_EARLY, error).into());
        }
        self.relay(self.exchange(head, upload).await?, websocket)
    }

    async fn upload(&self, head: &Parts, body: Body) -> Result<Upload, Refusal> {
        if fields::has_unknown_coding(&head.headers) {
            return Err(
                reply::failure(StatusCode::NOT_IMPLEMENTED, "unknown transfer coding").into()
            );
        }
        let length = http_body::Body::size_hint(&body).exact();
        if length.is_some_and(|length| length > self.limits.body_size as u64) {
            return Err(reply::failure(StatusCode::PAYLOAD_TOO_LARGE, "the limit body_size").into());
        }
        let mut upload = Upload::new(body, &self.limits);
        match length {
            Some(1..) => (),
            // Its sender may be waiting for the response to begin.
            None if [Method::POST, Method::PUT, Method::PATCH].contains(&head.method) => {
                upload.look_ahead().now_or_never();
            }
            _ => upload.look_ahead().await,
        }
        upload.progress.failure().map_or(Ok(upload), |failure| Err(failure.into()))
    }

    /// Gives the head of the origin's response, and the request's place.
    async fn exchange(
        &self,
        head: Parts,
        upload: Upload,
    ) -> Result<(http::Response<Incoming>, Place), Refusal> {
        let place = self.room.clone().try_acquire_owned().map(Arc::new).map_err(|_| {
            self.failure(StatusCode::SERVICE_UNAVAILABLE, "limit", "it is at origin_requests")
        })?;
        let spare = (head.method.is_safe() && upload.is_empty()).then(|| head.clone());
        let progress = upload.progress.clone();
        let attempts = async {
            match (self.pool.request(Request::from_parts(head, upload)).await, spare) {
                // RFC 9112 §9.3.1: the origin closed an idle connection just as we used it.
                (Err(error), Some(head)) if was_closed_in_pool(&error) => {
                    metrics::count_origin_retry("connection-closed");
                    self.pool.request(Request::from_parts(head, Upload::empty())).await
                }
                (result, _) => result,
            }
        };
        let timeout = self.limits.origin_timeout;
        let result = tokio::select! {
            result = attempts => result,
            () = progress.origin_stalled(timeout) => {
                let cause = format!("it did not answer within {timeout:?}");
                return Err(self.failure(StatusCode::GATEWAY_TIMEOUT, "timeout", &cause));
            }
        };
        let response = result.map_err(|error| match progress.failure() {
            Some(clients_fault) => clients_fault.into(),
            None => self.explain(&error),
        })?;
        HasAnswered::note(response.extensions());
        if self.is_unreachable.swap(false, Ordering::Relaxed) {
            tracing::info!("the origin {} answers again", self.origin);
        }
        if !progress.has_ended() {
            // The origin has answered early, and its connection stays busy with the upload.
            let place = place.clone();
            tokio::spawn(async move { progress.end(timeout).map(|()| drop(place)).await });
        }
        Ok((response, place))
    }

    fn explain(&self, error: &legacy::Error) -> Refusal {
        // The outermost says only which step of hyper's failed.
        let cause = reply::describe(std::error::Error::source(error).unwrap_or(error));
        let timed_out = reply::causes(error)
            .filter_map(|cause| cause.downcast_ref::<io::Error>())
            .any(|cause| cause.kind() == io::ErrorKind::TimedOut);
        if error.is_connect() && !self.is_unreachable.swap(true, Ordering::Relaxed) {
            tracing::warn!("cannot reach the origin {}: {cause}", self.origin);
        }
        match (timed_out, error.is_connect()) {
            (true, _) => self.failure(StatusCode::GATEWAY_TIMEOUT, "timeout", &cause),
            (false, true) => self.failure(StatusCode::BAD_GATEWAY, "connect", &cause),
            (false, false) => self.failure(StatusCode::BAD_GATEWAY, "protocol", &cause),
        }
    }

    fn failure(&self, status: StatusCode, reason: &'static str, cause: &str) -> Refusal {
        metrics::count_origin_failure(reason);
        reply::failure(status, format!("the origin {}: {cause}", self.origin)).into()
    }

    fn relay(
        &self,
        (mut response, place): (http::Response<Incoming>, Place),
        websocket: Option<OnUpgrade>,
    ) -> Result<Response, Refusal> {
        let misbehaved = |cause| Err(self.failure(StatusCode::BAD_GATEWAY, "protocol", cause));
        if fields::has_unknown_coding(response.headers()) {
            return misbehaved("it used a transfer coding other than chunked");
        }
        let (mut relayed, status) = (Response::default(), response.status());
        let is_switching = status.is_informational() && fields::is_websocket(response.headers());
        *relayed.status_mut() = status;
        *relayed.headers_mut() = std::mem::take(response.headers_mut());
        fields::prepare_response(relayed.headers_mut());
        match websocket {
            Some(client) if is_switching => {
                fields::mark_websocket(relayed.headers_mut());
                let idle = self.limits.transport.unused_timeout.unwrap_or(Duration::MAX);
                tokio::spawn(
                    tunnel::run(client, hyper::upgrade::on(response), idle).map(|()| drop(place)),
                );
            }
            _ if status.is_informational() => return misbehaved("it switched protocols unasked"),
            _ if http_body::Body::is_end_stream(response.body()) => (),
            _ => {
                let body = TimeoutBody::new(self.limits.origin_timeout, response.into_body());
                *relayed.body_mut() = Body::new(body.map_err(move |error| {
                    let _until_the_body_goes = &place;
                    metrics::count_origin_failure("body");
                    error
                }));
            }
        }
        Ok(relayed)
    }
}

fn was_closed_in_pool(error: &legacy::Error) -> bool {
    let is_close = |cause: &(dyn std::error::Error + 'static)| {
        cause.is::<io::Error>()
            || cause.downcast_ref().is_some_and(hyper::Error::is_incomplete_message)
    };
    error.connect_info().is_some_and(HasAnswered::on) && reply::causes(error).any(is_close)
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.origin.fmt(f)
    }
}
