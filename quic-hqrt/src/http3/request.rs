//! How the HTTP/3 server answers one request.

use std::cell::RefCell;
use std::future::{Future, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use h3::server::RequestResolver;
use http::header::{CONTENT_LENGTH, DATE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Empty;
use tokio::time::timeout;
use tower_service::Service;

use super::adapter::{Sender, Transport};
use super::body::Source;
use super::fields;
use super::outgoing::{FRAME_CREATED, FRAME_PARSED, Sink, log_headers};
use super::{Body, BoxError, EARLY_DATA, Error, RequestContext};
use crate::{Connection, Handshake, clock};

#[derive(Clone)]
pub(super) struct EarlyRules {
    pub(super) allow: AllowEarly,
    pub(super) is_intermediary: bool,
}

type AllowEarly = Arc<dyn Fn(&Request<()>) -> bool + Send + Sync>;

/// One connection, as its requests see it.
pub(super) struct Peer {
    pub(super) connection: Connection,
    pub(super) handshake: Arc<Handshake>,
    pub(super) early: EarlyRules,
}

impl Peer {
    pub(super) async fn answer<S, B>(
        self: Arc<Self>,
        resolver: RequestResolver<Transport, Bytes>,
        mut service: S,
        body_failed: Arc<AtomicBool>,
    ) -> Result<(), Error>
    where
        S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>>,
        B: http_body::Body<Error: Into<BoxError>>,
    {
        let connection = &self.connection;
        let head = within(connection.limits().head_timeout, pin!(resolver.resolve_request())).await;
        let head = head.ok_or(Error::TimedOut("send the head of its request"))?;
        let (mut request, stream) = head.map_err(|error| Error::from_h3(error, connection))?;
        let (method, id) = (request.method().clone(), stream.id().into_inner());
        log_headers(
            connection,
            FRAME_PARSED,
            id,
            &[(":method", method.as_str()), (":path", request.uri().path())],
        );
        let (send, receive) = stream.split();

        // H17.
        let was_forwarded_early =
            !self.early.is_intermediary && request.headers().contains_key(EARLY_DATA);
        let mut is_early = !connection.is_established();
        if (is_early || was_forwarded_early) && !(method.is_safe() && (self.early.allow)(&request))
        {
            // RFC 8470 §5.1: our handshake says nothing about the one that an intermediary had.
            if was_forwarded_early {
                return self.respond(send, &method, status_only(StatusCode::TOO_EARLY)).await;
            }
            connection.established().await?;
            is_early = false;
        }

        request.extensions_mut().insert(RequestContext::new(
            self.handshake.clone(),
            connection.remote_address(),
            connection.account(),
            is_early.then(|| connection.clone()),
        ));
        let body = Body::new(
            Source::Request(receive, body_failed),
            connection.clone(),
            fields::content_length(request.headers()),
        );
        let response = async {
            poll_fn(|cx| service.poll_ready(cx)).await.map_err(Into::into)?;
            service.call(request.map(|()| body)).await.map_err(Into::<BoxError>::into)
        };
        match response.await {
            Ok(response) => self.respond(send, &method, response).await,
            Err(error) => {
                tracing::error!("the service failed: {error}");
                self.respond(send, &method, status_only(StatusCode::INTERNAL_SERVER_ERROR)).await
            }
        }
    }

    async fn respond<B>(
        &self,
        mut stream: h3::server::RequestStream<Sender, Bytes>,
        method: &Method,
        response: Response<B>,
    ) -> Result<(), Error>
    where
        B: http_body::Body<Error: Into<BoxError>>,
    {
        let (mut head, body) = response.into_parts();
        let has_body = method != Method::HEAD
            && !matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        fields::remove_connection_specific(&mut head.headers);
        if let Some(length) = body.size_hint().exact().filter(|_| has_body) {
            head.headers.entry(CONTENT_LENGTH).or_insert_with(|| length.into());
        }
        if let Some(date) = date_now() {
            head.headers.entry(DATE).or_insert(date);
        }
        let content_length = fields::content_length(&head.headers);

        let connection = &self.connection;
        log_headers(
            connection,
            FRAME_CREATED,
            stream.send_id().into_inner(),
            &[(":status", head.status.as_str())],
        );
        stream
            .send_response(Response::from_parts(head, ()))
            .await
            .map_err(|error| Error::from_h3(error, connection))?;
        if has_body {
            Sink::Response(stream).send(body, content_length, connection).await
        } else {
            Sink::Response(stream).send(Empty::<Bytes>::new(), None, connection).await
        }
    }
}

/// What `future` gives, unless there is a limit and it takes longer.
pub(super) async fn within<T>(
    limit: Option<Duration>,
    future: Pin<&mut impl Future<Output = T>>,
) -> Option<T> {
    match limit {
        Some(limit) => timeout(limit, future).await.ok(),
        None => Some(future.await),
    }
}

/// The `Date` field, which is formatted once a second.
fn date_now() -> Option<HeaderValue> {
    thread_local!(static LAST: RefCell<Option<(u64, HeaderValue)>> = const { RefCell::new(None) });
    let second = clock::posix_seconds();
    LAST.with_borrow_mut(|last| {
        if last.as_ref().is_none_or(|(then, _)| *then != second) {
            let text = httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(second));
            *last = Some((second, text.try_into().ok()?));
        }
        last.as_ref().map(|(_, date)| date.clone())
    })
}

fn status_only(status: StatusCode) -> Response<Empty<Bytes>> {
    let mut response = Response::new(Empty::new());
    *response.status_mut() = status;
    response
}
