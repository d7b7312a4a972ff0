//! How the HTTP/3 server answers one request.

use std::future::{Future, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::maybe_done;
use h3::server::RequestResolver;
use http::{Method, Request, Response, StatusCode};
use http_body_util::Empty;
use tokio::time::timeout;
use tower_service::Service;

use super::adapter::{Sender, Transport};
use super::body::Source;
use super::outgoing::{FRAME_CREATED, FRAME_PARSED, Sink, log_headers};
use super::{Body, BoxError, EARLY_DATA, Error, RequestContext, fields, target, unread};
use crate::http::{Expectation, Informational};
use crate::{Connection, Handshake};

#[derive(Clone)]
pub(super) struct EarlyRules {
    pub(super) allow: AllowEarly,
    pub(super) is_intermediary: bool,
}

type AllowEarly = Arc<dyn Fn(&Request<()>) -> bool + Send + Sync>;

type Stream = h3::server::RequestStream<Sender, Bytes>;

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
        let limit = connection.limits().head_timeout;
        let head = within(limit, pin!(target::receive_request(resolver.resolve_request()))).await;
        let head = head.ok_or(Error::TimedOut("send the head of its request"))?;
        let (mut request, stream) = head.map_err(|error| Error::from_h3(error, connection))?;
        let (method, id) = (request.method().clone(), stream.id().into_inner());
        log_headers(
            connection,
            FRAME_PARSED,
            id,
            &[(":method", method.as_str()), (":path", request.uri().path())],
        );
        let (mut send, receive) = stream.split();

        // H17.
        let was_forwarded_early =
            !self.early.is_intermediary && request.headers().contains_key(EARLY_DATA);
        let mut is_early = !connection.is_established();
        if (is_early || was_forwarded_early) && !(method.is_safe() && (self.early.allow)(&request))
        {
            // RFC 8470 §5.1: our handshake says nothing about the one that an intermediary had.
            if was_forwarded_early {
                let refusal = status_only(StatusCode::TOO_EARLY);
                return self.respond(send, &method, &Informational::default(), refusal).await;
            }
            connection.established().await?;
            is_early = false;
        }

        let context = RequestContext::new(
            self.handshake.clone(),
            connection.remote_address(),
            connection.account(),
            is_early.then(|| Arc::new(connection.clone()) as _),
        );
        let heads = context.heads.clone();
        request.extensions_mut().insert(context);
        let (receive, unread) = unread::lend(receive, &request);
        let body = Body::new(
            Source::Request(receive, body_failed, Expectation::of(request.headers(), &heads)),
            connection.clone(),
            fields::content_length(request.headers()),
        );
        let mut answer = pin!(maybe_done(async {
            poll_fn(|cx| service.poll_ready(cx)).await.map_err(Into::into)?;
            service.call(request.map(|()| body)).await.map_err(Into::<BoxError>::into)
        }));
        while let Some(head) = heads.next_before(answer.as_mut()).await {
            match Box::pin(self.send_head(&mut send, head)).await {
                Ok(()) | Err(Error::TooLarge { .. }) => (),
                Err(error) => return Err(error),
            }
        }
        match answer.take_output().expect("`next_before` has awaited it") {
            Ok(response) => {
                unread.discard_beside(pin!(self.respond(send, &method, &heads, response))).await
            }
            Err(error) => {
                tracing::error!("the service failed: {error}");
                let response = status_only(StatusCode::INTERNAL_SERVER_ERROR);
                self.respond(send, &method, &heads, response).await
            }
        }
    }

    async fn respond<B>(
        &self,
        mut stream: Stream,
        method: &Method,
        heads: &Informational,
        response: Response<B>,
    ) -> Result<(), Error>
    where
        B: http_body::Body<Error: Into<BoxError>>,
    {
        let (mut head, body) = response.into_parts();
        let mut has_body = fields::prepare_response(&mut head, method, body.size_hint().exact());
        let content_length = fields::content_length(&head.headers);
        match self.send_head(&mut stream, Response::from_parts(head, ())).await {
            Err(error @ Error::TooLarge { .. }) => {
                tracing::debug!("the client would refuse the response: {error}");
                let status = match self.early.is_intermediary {
                    true => StatusCode::BAD_GATEWAY,
                    false => StatusCode::INTERNAL_SERVER_ERROR,
                };
                heads.note_substitute(status);
                has_body = false;
                self.send_head(&mut stream, status_only(status).map(drop)).await?;
            }
            result => result?,
        }
        if has_body {
            Sink::Response(stream).send(body, content_length, &self.connection).await
        } else {
            Sink::Response(stream).send(Empty::<Bytes>::new(), None, &self.connection).await
        }
    }

    async fn send_head(&self, stream: &mut Stream, head: Response<()>) -> Result<(), Error> {
        let (connection, status) = (&self.connection, head.status());
        stream.send_response(head).await.map_err(|error| Error::from_h3(error, connection))?;
        let id = stream.send_id().into_inner();
        log_headers(connection, FRAME_CREATED, id, &[(":status", status.as_str())]);
        Ok(())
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

fn status_only(status: StatusCode) -> Response<Empty<Bytes>> {
    let mut response = Response::new(Empty::new());
    *response.status_mut() = status;
    response
}
