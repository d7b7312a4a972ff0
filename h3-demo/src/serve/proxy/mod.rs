//! The streaming reverse proxy. Origins are spoken to in HTTP/1.1.

mod download;
mod exchange;
mod fields;
mod link;
mod min_rate;
mod origin;
mod pool;
mod reservation;
mod tunnel;
mod upload;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::request::Parts;
use http::{HeaderValue, Request, StatusCode, Version};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use quic_hqrt::budget::Account;
use quic_hqrt::http3::EARLY_DATA;
use quic_hqrt::tcp;
use tower_http::timeout::TimeoutBody;

use self::download::Download;
use self::exchange::{Outgoing, UploadStopped, Upstream};
pub(super) use self::fields::Client;
pub(super) use self::origin::Origin;
use self::pool::Owner;
use self::upload::Upload;
use super::metrics;
use super::reply::{self, Rejection, Response};
use super::settings::ServerLimits;

pub(super) struct Proxy {
    upstream: Upstream,
}

impl Proxy {
    /// `tls` is for an `https://` origin.
    pub(super) fn new(origin: Origin, tls: Option<tcp::Connector>, limits: &ServerLimits) -> Self {
        Self { upstream: Upstream::new(origin, tls, limits) }
    }

    /// `rest` follows the route's path. `is_early` is cleared if the request waits for the handshake.
    pub(super) async fn answer(
        &self,
        request: Request<Body>,
        rest: &str,
        client: Client<'_>,
        is_early: &mut bool,
    ) -> Response {
        let is_http1_upload =
            request.version() < Version::HTTP_2 && !request.body().is_end_stream();
        let (is_cut_short, mut response) = match self.forward(request, rest, client, is_early).await
        {
            Ok(response) => (response.extensions().get::<UploadStopped>().is_some(), response),
            Err(rejection) => (true, *rejection),
        };
        if is_http1_upload && is_cut_short {
            // Or the client would send its next request on a connection that we are closing.
            fields::mark_close(response.headers_mut());
        }
        response
    }

    async fn forward(
        &self,
        request: Request<Body>,
        rest: &str,
        client: Client<'_>,
        is_early: &mut bool,
    ) -> Result<Response, Rejection> {
        let (mut head, body) = request.into_parts();
        let came_marked = head.headers.contains_key(EARLY_DATA);
        if came_marked && !head.method.is_safe() && !self.upstream.origin.takes_early_data {
            // RFC 8470 §6.1: it may be a replay, and this origin would not know what the mark means.
            return Err(reply::plain(StatusCode::TOO_EARLY).into());
        }
        let upgrade = head.extensions.remove::<OnUpgrade>().zip(fields::upgrade(&head.headers));
        let upload = self.upload(&head, body, &client.context.account).await?;

        let target = self.upstream.origin.target_for(&head, rest);
        fields::prepare_request(&mut head.headers, head.version, &client, &self.upstream.origin);
        let upgrade = upgrade.map(|(upgrade, protocols)| {
            fields::mark_upgrade(&mut head.headers, protocols);
            upgrade
        });
        // The extensions stay, as hyper keeps the spelling of the field names there.
        head.version = Version::HTTP_11;
        let owner = Owner {
            connection: Arc::downgrade(&client.context.handshake),
            forwarded_for: head
                .headers
                .get(fields::X_FORWARDED_FOR)
                .filter(|_| client.is_trusted)
                .cloned(),
        };
        let request = Outgoing {
            head,
            target,
            client: owner,
            context: client.context,
            overrides: client.headers,
        };

        // H17. Only safe methods get here early, and only one without a body can be sent again.
        if *is_early && self.upstream.origin.takes_early_data && upload.is_empty() {
            let mut marked = request.clone();
            marked.head.headers.entry(EARLY_DATA).or_insert(HeaderValue::from_static("1"));
            let answer = self.upstream.exchange(marked, Upload::empty()).await?;
            // RFC 8470 §5.2: if an earlier hop marked it, the retry is that hop's too.
            if answer.status() != StatusCode::TOO_EARLY || came_marked {
                return self.relay(answer, None);
            }
            metrics::count_origin_retry("too-early");
        }
        *is_early = false;
        if let Err(error) = client.context.confirmed().await {
            return Err(reply::failure(StatusCode::TOO_EARLY, error).into());
        }
        self.relay(self.upstream.exchange(request, upload).await?, upgrade)
    }

    async fn upload(
        &self,
        head: &Parts,
        body: Body,
        account: &Account,
    ) -> Result<Upload, Rejection> {
        if fields::has_unknown_coding(&head.headers) {
            return Err(
                reply::failure(StatusCode::NOT_IMPLEMENTED, "unknown transfer coding").into()
            );
        }
        let length = body.size_hint().exact();
        if length.is_some_and(|length| length > self.upstream.limits.body_size as u64) {
            return Err(reply::failure(StatusCode::PAYLOAD_TOO_LARGE, "the limit body_size").into());
        }
        let mut upload = Upload::new(body, &self.upstream.limits, account);
        // The sender of a body that is to be expected may be waiting for the response to begin.
        if length.map_or(!fields::expects_body(&head.method), |length| length == 0) {
            upload.look_ahead().await?;
        }
        Ok(upload)
    }

    fn relay(
        &self,
        response: http::Response<Download>,
        upgrade: Option<OnUpgrade>,
    ) -> Result<Response, Rejection> {
        let misbehaved =
            |cause| Err(self.upstream.failure(StatusCode::BAD_GATEWAY, "protocol", cause));
        let (mut head, download) = response.into_parts();
        if fields::has_unknown_coding(&head.headers) {
            return misbehaved("it used a transfer coding other than chunked");
        }
        let switch = head.extensions.remove::<OnUpgrade>().zip(fields::upgrade(&head.headers));
        fields::prepare_response(&mut head.headers, head.status);
        head.version = Version::HTTP_11;
        let body = match (upgrade, switch) {
            (Some(client), Some((origin, protocol))) => {
                fields::mark_upgrade(&mut head.headers, protocol);
                let (idle, reservation) =
                    (self.upstream.limits.transport.unused_timeout, download.reservation);
                let tunnel = tunnel::run(client, origin, idle.unwrap_or(Duration::MAX));
                tokio::spawn(async move {
                    tokio::select! {
                        () = tunnel => (),
                        () = reservation.account.shed() => (),
                    }
                });
                Body::empty()
            }
            _ if head.status.is_informational() => {
                return misbehaved("it switched protocols unasked");
            }
            _ if download.is_end_stream() => Body::empty(),
            _ => Body::new(
                TimeoutBody::new(self.upstream.limits.origin_timeout, download).map_err(|error| {
                    metrics::count_origin_failure("body");
                    error
                }),
            ),
        };
        Ok(Response::from_parts(head, body))
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.upstream.origin.fmt(f)
    }
}
