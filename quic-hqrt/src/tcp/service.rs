//! Runs a service on one HTTP/1.1 or HTTP/2 connection.

use std::convert::Infallible;
use std::future::poll_fn;

use http::header::ALT_SVC;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use tokio::sync::watch;
use tower_service::Service;

use super::TlsStream;
use super::activity::Activity;
use super::exchange::{Exchange, StreamExecutor};
use super::watch::Watch;
use super::watched_stream::WatchedStream;
use crate::Limits;
use crate::http3::{BoxError, EARLY_DATA, RequestContext};

/// Fields in an HTTP/1.1 request. Browsers send about 20.
const MAX_FIELDS: usize = 256;

/// Unsent bytes of one HTTP/2 response.
const SEND_BUFFER: usize = 64 << 10;

/// Unread request bodies that leave room for another on an HTTP/2 connection.
const STALLED_UPLOADS: u64 = 7;

pub(super) struct Peer {
    pub(super) stream: TlsStream,
    pub(super) limits: Limits,
    pub(super) alt_svc: Option<HeaderValue>,
    pub(super) is_intermediary: bool,
    pub(super) is_draining: watch::Receiver<bool>,
}

impl Peer {
    pub(super) async fn serve<S, B>(self, service: S)
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + 'static,
        B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let Self { stream, limits, alt_svc, is_intermediary, is_draining } = self;
        let peer = stream.remote_address();
        let context = RequestContext::new(stream.handshake().clone(), peer, stream.account(), None);
        let is_http2 = context.handshake.alpn == b"h2";
        // HTTP/2 reopens a connection's window only as bodies are read.
        let connection_window =
            limits.connection_window.max((STALLED_UPLOADS + 1) * limits.stream_window);
        let http1_buffer = (2 * limits.header_section as usize).max(SEND_BUFFER);
        let buffered = if is_http2 { connection_window as usize } else { http1_buffer };
        let activity = Activity::new(stream.account(), &limits, buffered);
        let watched = activity.clone();
        let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
            let (activity, mut service, alt_svc) =
                (watched.clone(), service.clone(), alt_svc.clone());
            request.extensions_mut().insert(context.clone());
            async move {
                let exchange = Exchange::begin(activity, &request);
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
                .initial_connection_window_size(window(connection_window))
                .max_send_buf_size(SEND_BUFFER)
                .serve_connection(io, service);
            watch.run(connection, http2::Connection::graceful_shutdown).await
        } else {
            let connection = http1::Builder::new()
                .max_header_size(limits.header_section as usize)
                .max_buf_size(http1_buffer)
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
