//! One connection to a server of the store.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisConnectionInfo, RedisError};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::address::{Address, Server};
use crate::tcp::Connector;

/// A connection that is silent for this long is given up. It may be a black hole.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(1);

/// More than a server answers in a round trip of 20 ms.
pub(super) const MAX_IN_FLIGHT: usize = 1024;

/// Why the store cannot be used, in words for the operator.
pub(super) struct Outage(pub(super) String);

impl From<RedisError> for Outage {
    fn from(error: RedisError) -> Self {
        let detail = error.detail().unwrap_or_default();
        Self(match error.code() {
            Some("HQRT") => detail.into(),
            Some("NOAUTH") => "it wants a password; put one in the URL".into(),
            Some("MOVED" | "ASK") => "a shard is moving to another primary".into(),
            Some("READONLY") => "it is a replica; give the address of the primary".into(),
            Some(code) => format!("it answered {code} {detail}"),
            None if error.is_timeout() => return Self::timeout(),
            None if error.is_connection_dropped() => return Self::closed(),
            None => error.to_string().replace('\n', " "),
        })
    }
}

impl Outage {
    fn timeout() -> Self {
        Self(format!("it did not answer within {} s", RESPONSE_TIMEOUT.as_secs()))
    }

    pub(super) fn closed() -> Self {
        Self("it closed the connection".into())
    }

    /// Names the server, unless the URL does.
    pub(super) fn at(self, server: &Server, address: &Address) -> Self {
        if address.servers == std::slice::from_ref(server) {
            return self;
        }
        Self(format!("at {}, {}", server.to_string().escape_debug(), self.0))
    }
}

/// Dropping it closes the socket.
pub(super) struct Connection {
    pub(super) wire: MultiplexedConnection,
    _driver: JoinSet<()>,
}

impl Connection {
    pub(super) async fn dial(server: &Server, tls: Option<&Connector>) -> Result<Self, Outage> {
        let socket = connect(server).await?;
        let Some(tls) = tls else { return Self::over(socket).await };
        let stream = timeout(RESPONSE_TIMEOUT, tls.connect(&server.host, socket)).await;
        let stream = stream.map_err(|_| Outage("it did not answer the TLS handshake".into()))?;
        Self::over(stream.map_err(|error| Outage(error.to_string()))?).await
    }

    async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<Self, Outage> {
        // With these settings the crate sends nothing of its own, and no command waits for room,
        // which would let another overtake it.
        let info = RedisConnectionInfo::default().set_skip_set_lib_name();
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(Some(RESPONSE_TIMEOUT))
            .set_pipeline_buffer_size(MAX_IN_FLIGHT);
        let (wire, driver) = MultiplexedConnection::new_with_config(&info, stream, config).await?;
        let mut tasks = JoinSet::new();
        tasks.spawn(driver);
        Ok(Self { wire, _driver: tasks })
    }

    pub(super) async fn log_in(&mut self, address: &Address) -> Result<(), Outage> {
        let Some(password) = &address.password else { return Ok(()) };
        let mut auth = redis::cmd("AUTH");
        auth.arg(address.user.as_deref()).arg(&password[..]);
        // The server's error text may quote the command.
        auth.exec_async(&mut self.wire).await.map_err(|error| match error.code() {
            _ if error.is_io_error() => error.into(),
            Some("WRONGPASS") => Outage("the user or the password is wrong".into()),
            _ => Outage("it did not take the password; it may have none set".into()),
        })
    }
}

/// Looks the name up each time, because a failover may have moved it.
async fn connect(server: &Server) -> Result<TcpStream, Outage> {
    let candidates = lookup_host((server.host.as_str(), server.port)).await;
    let mut outage = Outage("its name has no address".into());
    for candidate in candidates.map_err(|error| Outage(error.to_string()))? {
        let socket = timeout(RESPONSE_TIMEOUT, TcpStream::connect(candidate)).await;
        outage = match socket.map(|socket| socket.and_then(without_delay)) {
            Ok(Ok(socket)) => return Ok(socket),
            Ok(Err(error)) => Outage(error.to_string()),
            Err(_) => Outage::timeout(),
        };
    }
    Err(outage)
}

fn without_delay(socket: TcpStream) -> std::io::Result<TcpStream> {
    socket.set_nodelay(true).map(|()| socket)
}
