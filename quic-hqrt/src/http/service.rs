//! Calling a tower service.

use std::future::poll_fn;

use http::{Request, Response, StatusCode};
use tower_service::Service;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A service from requests with body `I` to responses with body `O`.
pub(crate) trait HttpService<I, O>:
    Service<Request<I>, Response = Response<O>, Error: Into<BoxError>, Future: Send>
    + Clone
    + Send
    + 'static
{
}

impl<S, I, O> HttpService<I, O> for S where
    S: Service<Request<I>, Response = Response<O>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static
{
}

/// The service's response, or the status that reports its failure.
pub(crate) async fn call<I, O>(
    mut service: impl HttpService<I, O>,
    request: Request<I>,
) -> Result<Response<O>, StatusCode> {
    poll_fn(|cx| service.poll_ready(cx)).await.map_err(report)?;
    service.call(request).await.map_err(report)
}

fn report(error: impl Into<BoxError>) -> StatusCode {
    tracing::error!("the service failed: {}", error.into());
    StatusCode::INTERNAL_SERVER_ERROR
}

pub(crate) fn status_only<B>(status: StatusCode) -> Response<Option<B>> {
    let mut response = Response::new(None);
    *response.status_mut() = status;
    response
}
