//! Sends one request to the origin, and waits for the head of its response.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::BoxError;
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use quic_hqrt::budget::{Account, Quota};
use quic_hqrt::http3::RequestContext;
use quic_hqrt::tcp;

use super::download::{Disposition, Download};
use super::fields;
use super::origin::Origin;
use super::pool::{Connection, Owner, Pool};
use super::reservation::Reservation;
use super::upload::{Progress, Upload};
use crate::serve::metrics;
use crate::serve::reply::{self, Rejection};
use crate::serve::settings::ServerLimits;

/// A request as the origin is to get it, without its body.
#[derive(Clone)]
pub(super) struct Outgoing<'a> {
    pub(super) head: Parts,
    /// In place of the head's `Uri`.
    pub(super) target: Bytes,
    pub(super) client: Owner,
    pub(super) context: &'a RequestContext,
    /// Fields that the client is not to get from the origin.
    pub(super) overrides: &'a HeaderMap,
}

/// Among a response's extensions: the rest of the request's body will not be read.
#[derive(Clone)]
pub(super) struct UploadStopped;

enum Failure {
    Connect(BoxError),
    Exchange(BoxError),
}

/// An origin, with its connection pool and its limits.
pub(super) struct Upstream {
    pub(super) origin: Origin,
    tls: Option<tcp::Connector>,
    pool: Pool,
    requests: Quota,
    pub(super) limits: ServerLimits,
    is_unreachable: AtomicBool,
    /// The origin has offered a login that holds for a connection.
    has_connection_logins: AtomicBool,
}

impl Upstream {
    /// `tls` is for an `https://` origin.
    pub(super) fn new(origin: Origin, tls: Option<tcp::Connector>, limits: &ServerLimits) -> Self {
        Self {
            origin,
            tls,
            pool: Pool::default(),
            requests: Quota::new(limits.origin_requests as u64),
            limits: limits.clone(),
            is_unreachable: false.into(),
            has_connection_logins: false.into(),
        }
    }

    pub(super) async fn exchange(
        &self,
        mut request: Outgoing<'_>,
        mut upload: Upload,
    ) -> Result<Response<Download>, Rejection> {
        let reservation = self.reserve(&request.context.account)?;
        upload.read_ahead().await?;
        let (has_body, progress) = (!upload.is_empty(), upload.progress.clone());
        fields::frame_body(&mut request.head.headers, &request.head.method, !has_body);
        request.relay_informational(progress.clone());

        let (client, timeout) = (request.client.clone(), self.limits.origin_timeout);
        let result = tokio::select! {
            biased;
            result = self.send(request, upload) => result,
            () = progress.origin_stalled(timeout) => {
                let cause = format!("it did not answer within {timeout:?}");
                return Err(self.failure(StatusCode::GATEWAY_TIMEOUT, "timeout", &cause));
            }
        };
        let (mut response, mut connection) =
            result.map_err(|failure| match progress.failure() {
                Some(clients_fault) => clients_fault.into(),
                None => self.explain(failure),
            })?;
        if self.is_unreachable.swap(false, Ordering::Relaxed) {
            tracing::info!("the origin {} answers again", self.origin);
        }
        if fields::has_connection_login(response.headers()) {
            self.has_connection_logins.store(true, Ordering::Relaxed);
            connection.reserve_for(&client);
        }
        connection.charge_to(&reservation.descriptor);
        connection.note_keep_alive(fields::keep_alive_timeout(response.headers()));

        let is_uploading = !progress.has_ended();
        if is_uploading {
            // The origin has answered early, and its connection stays busy with the upload.
            let (reservation, task) = (reservation.clone(), connection.task.clone());
            tokio::spawn(async move {
                tokio::select! {
                    () = progress.end() => (),
                    () = progress.origin_stalled(timeout) => task.abort(),
                    () = reservation.account.shed() => task.abort(),
                }
            });
        }
        // A login goes on over the same connection, once that is free.
        let is_logging_in = self.is_logging_in(&connection) && !connection.is_closing;
        let disposition = match response.status().as_u16() {
            ..200 => Disposition::Close,
            _ if !has_body || is_logging_in => Disposition::Reuse(self.pool.clone()),
            ..300 if !is_uploading && !connection.is_closing => {
                Disposition::Reuse(self.pool.clone())
            }
            400.. if is_uploading => Disposition::StopUpload,
            // An origin that turns a request away may have left its body unread.
            _ => Disposition::Close,
        };
        if matches!(disposition, Disposition::StopUpload) {
            response.extensions_mut().insert(UploadStopped);
        }
        let refuses_upload = has_body && response.status().as_u16() >= 400;
        let mut response =
            response.map(|body| Download::new(body, connection, disposition, reservation));
        // Closing a socket with an upload unread resets it.
        response.body_mut().ends_at_reset =
            refuses_upload && fields::ends_at_close(response.headers());
        Ok(response)
    }

    /// Tries an idle connection first, and a new one if that turns out to be closed.
    async fn send(
        &self,
        request: Outgoing<'_>,
        mut upload: Upload,
    ) -> Result<(Response<Incoming>, Connection), Failure> {
        while let Some(mut connection) = self.pool.take(&request.client) {
            if connection.sender.ready().await.is_err() {
                continue;
            }
            let spare = request.head.method.is_safe().then(|| upload.try_clone()).flatten();
            let message = self.message(request.clone(), upload, &mut connection)?;
            let mut failure = match connection.sender.try_send_request(message).await {
                Ok(response) => return Ok((response, connection)),
                Err(failure) => failure,
            };
            // RFC 9112 §9.3.1: the origin closed it just as we used it.
            let unsent = failure.take_message().map(Request::into_body);
            let error = failure.into_error();
            let again = unsent.or(spare.filter(|_| is_close(&error)));
            upload = again.ok_or_else(|| Failure::Exchange(error.into()))?;
            metrics::count_origin_retry("connection-closed");
            break;
        }
        // Boxed, or every request's future would be large enough for a TLS handshake.
        let dialling =
            Box::pin(self.origin.dial(self.tls.as_ref(), self.limits.origin_connect_timeout));
        let socket = dialling.await.map_err(Failure::Connect)?;
        let mut connection =
            Connection::over(socket).await.map_err(|error| Failure::Connect(error.into()))?;
        let message = self.message(request, upload, &mut connection)?;
        let response = connection.sender.send_request(message).await;
        Ok((response.map_err(|error| Failure::Exchange(error.into()))?, connection))
    }

    fn message(
        &self,
        Outgoing { mut head, target, client, .. }: Outgoing<'_>,
        upload: Upload,
        connection: &mut Connection,
    ) -> Result<Request<Upload>, Failure> {
        if fields::logs_connection_in(&head.headers) {
            connection.reserve_for(&client);
        }
        // An origin that leaves a body unread takes it for the next request, unless there is none.
        if !upload.is_empty()
            && (fields::expects_no_body(&head.method) || upload.could_pass_for_a_request())
            && !self.is_logging_in(connection)
        {
            fields::mark_close(&mut head.headers);
            connection.is_closing = true;
        }
        head.uri = Uri::from_maybe_shared(target.clone())
            .or_else(|_| connection.splicer.placeholder_for(target))
            .map_err(|error| Failure::Exchange(error.into()))?;
        Ok(Request::from_parts(head, upload))
    }

    /// The origin must have offered such a login, or any client could keep a connection open past its body.
    fn is_logging_in(&self, connection: &Connection) -> bool {
        connection.is_reserved() && self.has_connection_logins.load(Ordering::Relaxed)
    }

    fn reserve(&self, account: &Account) -> Result<Arc<Reservation>, Rejection> {
        let full = |cause| self.failure(StatusCode::SERVICE_UNAVAILABLE, "limit", cause);
        let request =
            account.claim(&self.requests).ok_or_else(|| full("it is at origin_requests"))?;
        let descriptor =
            account.descriptor().ok_or_else(|| full("there is no descriptor for it"))?;
        Ok(Arc::new(Reservation::new(account, request, descriptor)))
    }

    pub(super) fn failure(
        &self,
        status: StatusCode,
        reason: &'static str,
        cause: &str,
    ) -> Rejection {
        metrics::count_origin_failure(reason);
        reply::failure(status, format!("the origin {}: {cause}", self.origin)).into()
    }

    fn explain(&self, failure: Failure) -> Rejection {
        let (Failure::Connect(error) | Failure::Exchange(error)) = &failure;
        let (cause, is_connect) =
            (reply::describe(&**error), matches!(failure, Failure::Connect(_)));
        let timed_out = reply::causes(&**error)
            .filter_map(|cause| cause.downcast_ref::<io::Error>())
            .any(|cause| cause.kind() == io::ErrorKind::TimedOut);
        if is_connect && !self.is_unreachable.swap(true, Ordering::Relaxed) {
            tracing::warn!("cannot reach the origin {}: {cause}", self.origin);
        }
        match (timed_out, is_connect) {
            (true, _) => self.failure(StatusCode::GATEWAY_TIMEOUT, "timeout", &cause),
            (false, true) => self.failure(StatusCode::BAD_GATEWAY, "connect", &cause),
            (false, false) => self.failure(StatusCode::BAD_GATEWAY, "protocol", &cause),
        }
    }
}

impl Outgoing<'_> {
    fn relay_informational(&mut self, progress: Progress) {
        let (mut carrier, context) = (Request::new(()), self.context.clone());
        let overridden: Vec<_> = self.overrides.keys().cloned().collect();
        hyper::ext::on_informational(&mut carrier, move |response| {
            progress.note_origin_activity();
            // The client has had ours, if it asked for one.
            if response.status() != StatusCode::CONTINUE {
                let mut headers = response.headers().clone();
                fields::prepare_response(&mut headers, response.status());
                overridden.iter().for_each(|name| drop(headers.remove(name)));
                context.send_informational(response.status(), headers);
            }
        });
        self.head.extensions.extend(carrier.into_parts().0.extensions);
    }
}

fn is_close(error: &hyper::Error) -> bool {
    error.is_incomplete_message() || reply::causes(error).any(|cause| cause.is::<io::Error>())
}
