//! [`quic_hqrt`] as a QUIC back end for the [`h3`] crate, as `h3-quinn` is for quinn.
//!
//! ```no_run
//! # async fn serve(endpoint: quic_hqrt::Endpoint) -> Result<(), Box<dyn std::error::Error>> {
//! let connection = endpoint.accept().await.ok_or("the socket failed")?;
//! let mut server = h3::server::builder().build::<_, bytes::Bytes>(h3_hqrt::Connection::new(connection)).await?;
//! while let Some(request) = server.accept().await? {
//!     let (_request, mut stream) = request.resolve_request().await?;
//!     stream.send_response(Default::default()).await?;
//!     stream.finish().await?;
//! }
//! # Ok(()) }
//! ```
//!
//! It is for programs that are written against `h3`. Framing is then `h3`'s, without the limits and
//! checks of `quic_hqrt::http3`.

mod connection;
mod error;
mod stream;

pub use connection::{Connection, OpenStreams};
pub use stream::{BidiStream, RecvStream, SendStream};
