//! One connection to the store, and the two calls of its script. No command is ever sent twice.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use boringssl_patches::{StoreIdentity, Verdict};
use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, RedisConnectionInfo, RedisError};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::address::Address;
use crate::resumption::random;
use crate::tcp::Connector;
use crate::{HelloId, clock};

/// A change to the key's contents needs a new version here, which also renames the store.
const KEY: &str = "hqrt:replay:v1";
const SCRIPT: &str = include_str!("script.lua");

/// A connection that is silent for this long is given up. It may be a black hole.
const PATIENCE: Duration = Duration::from_secs(1);

/// Why the store cannot be used, in words for the operator.
pub(super) struct Outage(pub(super) String);

impl From<RedisError> for Outage {
    fn from(error: RedisError) -> Self {
        let detail = error.detail().unwrap_or_default();
        Self(match error.code() {
            Some("HQRT") => detail.into(),
            Some("NOAUTH") => "it wants a password; put one in the URL".into(),
            Some(code) => format!("it answered {code} {detail}"),
            None if error.is_timeout() => return Self::silence(),
            None if error.is_connection_dropped() => return Self::closed(),
            None => error.to_string().replace('\n', " "),
        })
    }
}

impl Outage {
    fn silence() -> Self {
        Self(format!("it did not answer within {} s", PATIENCE.as_secs()))
    }

    pub(super) fn closed() -> Self {
        Self("it closed the connection".into())
    }
}

/// Carries a connection's bytes, and ends with it. Dropping it closes the socket.
pub(super) type Driver = BoxFuture<'static, ()>;

pub(super) async fn dial(
    address: &Address,
    tls: Option<&Connector>,
) -> Result<(MultiplexedConnection, Driver), Outage> {
    let socket = connect(address).await?;
    let Some(tls) = tls else { return multiplex(socket).await };
    let stream = timeout(PATIENCE, tls.connect(&address.host, socket)).await;
    let stream = stream.map_err(|_| Outage("it did not answer the TLS handshake".into()))?;
    multiplex(stream.map_err(|error| Outage(error.to_string()))?).await
}

/// Looks the name up each time, because a failover may have moved it.
async fn connect(address: &Address) -> Result<TcpStream, Outage> {
    let candidates = lookup_host((address.host.as_str(), address.port)).await;
    let mut outage = Outage("its name has no address".into());
    for candidate in candidates.map_err(|error| Outage(error.to_string()))? {
        let socket = timeout(PATIENCE, TcpStream::connect(candidate)).await;
        outage = match socket.map(|socket| socket.and_then(without_delay)) {
            Ok(Ok(socket)) => return Ok(socket),
            Ok(Err(error)) => Outage(error.to_string()),
            Err(_) => Outage::silence(),
        };
    }
    Err(outage)
}

fn without_delay(socket: TcpStream) -> std::io::Result<TcpStream> {
    socket.set_nodelay(true).map(|()| socket)
}

async fn multiplex(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<(MultiplexedConnection, Driver), Outage> {
    // With these settings the crate sends nothing of its own.
    let info = RedisConnectionInfo::default().set_skip_set_lib_name();
    let config = AsyncConnectionConfig::new().set_response_timeout(Some(PATIENCE));
    let (wire, driver) = MultiplexedConnection::new_with_config(&info, stream, config).await?;
    Ok((wire, Box::pin(driver)))
}

/// A connection that has logged in and loaded the script.
pub(super) struct Session {
    wire: MultiplexedConnection,
    script_hash: String,
    database: u32,
}

/// What a handshake asks.
pub(super) struct Question {
    pub(super) entry: Entry,
    pub(super) capacity: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// The store that the node believes in. Under any other epoch, nothing is recorded.
    pub(super) store: StoreIdentity,
    pub(super) hello: HelloId,
    pub(super) expires_at: SystemTime,
}

/// The last entry that this node has recorded. A store that lacks it has gone back in time.
pub(super) type Witness = Entry;

impl Entry {
    fn score(&self) -> u64 {
        since_1970(self.expires_at).as_secs_f64().ceil() as u64
    }
}

impl Session {
    pub(super) async fn open(
        mut wire: MultiplexedConnection,
        address: &Address,
    ) -> Result<Self, Outage> {
        if let Some(password) = &address.password {
            let mut auth = redis::cmd("AUTH");
            auth.arg(address.user.as_deref()).arg(&password[..]);
            // The server's own words may quote the command.
            auth.exec_async(&mut wire).await.map_err(|error| match error.code() {
                _ if error.is_io_error() => error.into(),
                Some("WRONGPASS") => Outage("the user or the password is wrong".into()),
                _ => Outage("it did not take the password; it may have none set".into()),
            })?;
        }
        if address.database != 0 {
            redis::cmd("SELECT").arg(address.database).exec_async(&mut wire).await?;
        }
        let script_hash =
            redis::cmd("SCRIPT").arg("LOAD").arg(SCRIPT).query_async(&mut wire).await?;
        Ok(Self { wire, script_hash, database: address.database })
    }

    /// Checks the store, renews its epoch if entries may have been lost, and says who it is.
    pub(super) async fn poll(&self, witness: Option<Witness>) -> Result<StoreIdentity, Outage> {
        let mut call = self.call("poll", witness);
        call.arg(self.database).arg(since_1970(clock::wall()).as_millis() as u64);
        call.arg(to_hex(random()));
        let (name, epoch, start): (String, String, u64) =
            call.query_async(&mut self.wire.clone()).await?;
        let identity = || {
            let epoch_start = UNIX_EPOCH.checked_add(Duration::from_secs(start))?;
            Some(StoreIdentity { name: from_hex(&name)?, epoch: from_hex(&epoch)?, epoch_start })
        };
        identity().ok_or_else(|| Outage(format!("its key {KEY} is damaged; delete it")))
    }

    pub(super) async fn record(
        &self,
        Question { entry, capacity }: &Question,
        witness: Option<Witness>,
    ) -> Result<Verdict, Outage> {
        let mut call = self.call("record", witness);
        call.arg(to_hex(entry.store.epoch)).arg(&entry.hello[..]).arg(entry.score()).arg(capacity);
        Ok(match call.query_async::<String>(&mut self.wire.clone()).await?.as_str() {
            "first-use" => Verdict::FirstUse,
            "duplicate" => Verdict::Duplicate,
            "full" => Verdict::Full,
            _ => Verdict::Unavailable,
        })
    }

    fn call(&self, operation: &str, witness: Option<Witness>) -> Cmd {
        let mut call = redis::cmd("EVALSHA");
        call.arg(&self.script_hash).arg(1).arg(KEY).arg(operation);
        // No entry has the score 0.
        let (hello, score, start) = witness.map_or_else(Default::default, |witness| {
            (witness.hello, witness.score(), since_1970(witness.store.epoch_start).as_secs())
        });
        call.arg(&hello[..]).arg(score).arg(start);
        call
    }
}

fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

fn to_hex(bytes: [u8; 8]) -> String {
    format!("{:016x}", u64::from_be_bytes(bytes))
}

fn from_hex(text: &str) -> Option<[u8; 8]> {
    u64::from_str_radix(text, 16).ok().map(u64::to_be_bytes)
}
