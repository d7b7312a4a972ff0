//! The HTTP/3 client.

mod exchange;
mod handle;
mod pool;
mod request_body;
mod response;

pub use handle::{Client, ClientBuilder};
pub use request_body::RequestBody;
pub use response::Response;
