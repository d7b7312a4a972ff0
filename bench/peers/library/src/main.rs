//! Serves 1,000 bytes at `/` and 100 MB at `/big` from memory, on one thread, with default limits.

use std::convert::Infallible;
use std::error::Error;
use std::future::{Ready, ready};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use quic_hqrt::{Endpoint, Identity, ServerConfig, http3};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SMALL: usize = 1_000;
const BIG: usize = 100_000_000;

/// Answers with a prefix of its bytes.
#[derive(Clone, Copy)]
struct Site(&'static [u8]);

impl<B> tower_service::Service<Request<B>> for Site {
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (status, length) = match request.uri().path() {
            "/" => (StatusCode::OK, SMALL),
            "/big" => (StatusCode::OK, BIG),
            _ => (StatusCode::NOT_FOUND, 0),
        };
        let mut response = Response::new(Full::new(Bytes::from_static(&self.0[..length])));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
        ready(Ok(response))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [address, certificate, key] = &arguments[..] else {
        return Err("usage: library-server ADDRESS CERT KEY".into());
    };
    let config = ServerConfig::builder(Identity::from_pem_files(certificate, key)?).build()?;
    let endpoint = Endpoint::server(config, address.parse()?)?;
    Ok(http3::serve(endpoint, Site(vec![b'x'; BIG].leak())).allow_early(|_| true).await?)
}
