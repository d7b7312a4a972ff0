//! The calls of `script.lua`, and its answers.

use boringssl_patches::{TicketSecret, Verdict};
use redis::Value;
use zeroize::Zeroizing;

use super::address::Address;
use super::connection::{Connection, Outage};
use super::shard::{Request, Shard};
use crate::sync::lock;

const SCRIPT: &str = include_str!("script.lua");

/// A connection that has logged in and loaded the script.
pub(super) struct Script {
    connection: Connection,
    hash: String,
}

pub(super) struct Answer {
    pub(super) verdict: Verdict,
    pub(super) time: u64,
    pub(super) epoch: u64,
    pub(super) held: u64,
    pub(super) evicted: u64,
    pub(super) expired: u64,
}

impl Script {
    pub(super) async fn load(
        mut connection: Connection,
        address: &Address,
    ) -> Result<Self, Outage> {
        connection.log_in(address).await?;
        let wire = &mut connection.wire;
        if address.database != 0 {
            redis::cmd("SELECT").arg(address.database).exec_async(wire).await?;
        }
        let hash = redis::cmd("SCRIPT").arg("LOAD").arg(SCRIPT).query_async(wire).await?;
        Ok(Self { connection, hash })
    }

    /// The command is queued when the future is first polled, so calls run in that order.
    pub(super) async fn call(&self, shard: &Shard, request: &Request) -> Result<Answer, Outage> {
        let witness = lock(&shard.seen).witness;
        let witness =
            witness.as_ref().map(|witness| (&witness.id[..], witness.time, witness.epoch));
        let mut call = redis::cmd("EVALSHA");
        call.arg(&self.hash).arg(1).arg(&shard.key);
        match request {
            Request::Put { id, secret, capacity } => {
                call.arg("put").arg(&id[..]).arg(capacity).arg(&secret.expose()[..])
            }
            Request::Take(id, _) => call.arg("take").arg(&id[..]).arg(witness),
            Request::Poll => call.arg("poll").arg("").arg(witness),
        };
        let mut wire = self.connection.wire.clone();
        match tokio::task::coop::unconstrained(call.query_async(&mut wire)).await {
            Ok(value) => Answer::read(value)
                .ok_or_else(|| Outage(format!("its key {} is damaged; delete it", shard.key))),
            // The server's error text may quote the command.
            Err(error) if matches!(request, Request::Put { .. }) && error.code() == Some("ERR") => {
                Err(Outage("it answered ERR to a new secret".into()))
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl Answer {
    /// The crate's conversions would quote the secret in their errors.
    fn read(value: Value) -> Option<Self> {
        use Value::{BulkString, Int};
        let parts = <[Value; 7]>::try_from(value.into_sequence().ok()?).ok()?;
        let [BulkString(verdict), BulkString(secret), numbers @ ..] = parts else { return None };
        let secret = Zeroizing::new(secret);
        let [time, epoch, held, evicted, expired] = numbers.map(|number| match number {
            Int(number) => u64::try_from(number).ok(),
            _ => None,
        });
        let verdict = match &verdict[..] {
            b"first-use" => Verdict::FirstUse(TicketSecret::new(secret[..].try_into().ok()?)),
            b"duplicate" => Verdict::Duplicate,
            b"evicted" => Verdict::Evicted,
            _ => Verdict::Lost,
        };
        let (time, epoch, held, evicted, expired) = (time?, epoch?, held?, evicted?, expired?);
        Some(Self { verdict, time, epoch, held, evicted, expired })
    }
}
