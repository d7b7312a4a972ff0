//! The service that every request goes through, whichever version of HTTP brought it.

use std::convert::Infallible;
use std::sync::{Arc, PoisonError, RwLock};
use std::task::{Context, Poll};

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{CONNECTION, HOST};
use http::uri::Authority;
use http::{HeaderValue, Method, Request, StatusCode, Version};
use ipnet::IpNet;
use quic_hqrt::Hosts;
use quic_hqrt::http3::RequestContext;

use super::files::Files;
use super::proxy::Client;
use super::record::Record;
use super::reply::{self, Response};
use super::routes::{Action, Site};
use crate::access_log::AccessLog;

/// All that a reload replaces. A request keeps the one that it began with.
#[derive(Clone)]
pub(super) struct Sites {
    pub(super) hosts: Hosts,
    pub(super) sites: Arc<[Site]>,
    pub(super) files: Arc<Files>,
    pub(super) trusted_proxies: Vec<IpNet>,
}

#[derive(Clone)]
pub(super) struct Front {
    sites: Arc<RwLock<Arc<Sites>>>,
    log: AccessLog,
}

impl Front {
    pub(super) fn new(sites: Sites, log: AccessLog) -> Self {
        Self { sites: Arc::new(RwLock::new(Arc::new(sites))), log }
    }

    pub(super) fn sites(&self) -> Arc<Sites> {
        self.sites.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn replace(&self, sites: Sites) {
        *self.sites.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(sites);
    }
}

impl<B> tower_service::Service<Request<B>> for Front
where
    B: http_body::Body<Data = Bytes, Error: Into<axum::BoxError>> + Send + 'static,
{
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (sites, log, request) = (self.sites(), self.log.clone(), request.map(Body::new));
        Box::pin(async move { Ok(sites.answer(request, log).await) })
    }
}

impl Sites {
    async fn answer(&self, mut request: Request<Body>, log: AccessLog) -> Response {
        let Some(context) = request.extensions_mut().remove::<RequestContext>() else {
            return reply::plain(StatusCode::INTERNAL_SERVER_ERROR);
        };
        let authority = authority_of(&request);
        let name = authority
            .as_ref()
            .ok()
            .and_then(Option::as_ref)
            .map(|(authority, host)| &authority.as_str()[..*host]);
        let site = self.hosts.for_request(&context.handshake, name).map(|index| &self.sites[index]);
        let mut record = Record::begin(&request, &context, name, site, log);
        let is_head = request.method() == Method::HEAD;

        let (Ok(authority), Some(site)) = (&authority, site) else {
            let mut refusal = match authority {
                Err(problem) => reply::failure(StatusCode::BAD_REQUEST, problem),
                Ok(_) => reply::failure(
                    StatusCode::MISDIRECTED_REQUEST,
                    "the connection's handshake was not for this host, as it is configured now",
                ),
            };
            if request.version() < Version::HTTP_2 {
                refusal.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            return finish(refusal, is_head, record);
        };
        let uri = request.uri().clone();
        let mut response = match site.route(uri.path()) {
            _ if request.method() == Method::CONNECT => reply::plain(StatusCode::NOT_IMPLEMENTED),
            // RFC 9110 §9.3.7: a ping, for the server as a whole.
            _ if request.method() == Method::OPTIONS && uri.path() == "*" => Response::default(),
            _ if !uri.path().starts_with('/') => reply::plain(StatusCode::BAD_REQUEST),
            None => reply::plain(StatusCode::NOT_FOUND),
            // Reading a file twice does no harm, so it need not wait for the handshake.
            Some((Action::Files(folder), rest)) => {
                self.files.answer(folder, rest, &request.into_parts().0, &context.account).await
            }
            Some((Action::Redirect(url), rest)) => reply::redirect(
                StatusCode::PERMANENT_REDIRECT,
                &format!("{url}{rest}"),
                uri.query(),
            ),
            Some((Action::Proxy(proxy), rest)) => {
                let address = context.remote_address.ip();
                let is_trusted = self.trusted_proxies.iter().any(|net| net.contains(&address));
                let client = Client {
                    context: &context,
                    authority: authority.as_ref().map(|(authority, _)| authority),
                    is_trusted,
                    headers: &site.headers,
                };
                let mut unrecorded = context.is_early;
                let was_early =
                    record.as_mut().map_or(&mut unrecorded, |record| &mut record.was_early);
                Box::pin(proxy.answer(request, rest, client, was_early)).await
            }
        };
        for (name, value) in &site.headers {
            match value.is_empty() {
                true => response.headers_mut().remove(name),
                false => response.headers_mut().insert(name, value.clone()),
            };
        }
        finish(response, is_head, record)
    }
}

fn finish(mut response: Response, is_head: bool, record: Option<Box<Record>>) -> Response {
    if is_head || matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
        *response.body_mut() = Body::empty();
    }
    match record {
        Some(record) => record.finish(response),
        None => response,
    }
}

/// RFC 9112 §3.2. Only HTTP/1.0 may leave it out. It comes with the length of its host.
fn authority_of<B>(request: &Request<B>) -> Result<Option<(Authority, usize)>, &'static str> {
    let mut hosts = request.headers().get_all(HOST).iter();
    let authority = match (request.uri().authority(), hosts.next(), hosts.next()) {
        (_, _, Some(_)) => return Err("the request has two Host headers"),
        (Some(authority), _, _) => authority.clone(),
        (None, Some(host), _) => {
            Authority::try_from(host.as_bytes()).map_err(|_| "the Host header is not a host")?
        }
        (None, None, _) if request.version() == Version::HTTP_10 => return Ok(None),
        (None, None, _) => return Err("the request names no host"),
    };
    let (text, host) = (authority.as_str(), authority.host().len());
    let is_port = |port: &str| port.is_empty() || port.parse::<u16>().is_ok();
    let is_plain = |rest: &str| rest.is_empty() || rest.strip_prefix(':').is_some_and(is_port);
    match !text.contains('@') && is_plain(&text[host..]) {
        true => Ok(Some((authority, host))),
        false => Err("the request's host has a user name or a bad port"),
    }
}
