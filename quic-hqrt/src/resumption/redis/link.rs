//! The background task that keeps a node connected to its store.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Mutex;
use std::time::Duration;

use boringssl_patches::{StoreIdentity, Verdict};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use redis::aio::MultiplexedConnection;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::sleep;

use super::address::Address;
use super::connection::{Outage, Question, Session, Witness, dial};
use crate::resumption::warn;
use crate::sync::lock;
use crate::tcp::Connector;

/// Tickets carry a lost epoch for at most this long.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// More than the store answers in a round trip of 50 ms. As many again may wait.
const MAX_IN_FLIGHT: usize = 1024;

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

pub(super) type Request = (Question, oneshot::Sender<Verdict>);

/// What handshakes know of the store.
#[derive(Default)]
pub(super) struct Status {
    /// Only polls set it, one after the other, so a late answer cannot bring an old epoch back.
    pub(super) identity: Option<StoreIdentity>,
    pub(super) health: Health,
}

#[derive(Default)]
pub(super) enum Health {
    #[default]
    Untried,
    Up(mpsc::Sender<Request>),
    Down,
}

pub(super) struct Link {
    pub(super) address: Address,
    pub(super) tls: Option<Connector>,
    pub(super) status: watch::Sender<Status>,
    /// Outlasts a connection, which a store that is rolled back will have lost.
    pub(super) witness: Mutex<Option<Witness>>,
}

impl Link {
    pub(super) async fn run(&self) {
        let mut backoff = FIRST_BACKOFF;
        loop {
            let served = AssertUnwindSafe(self.connect_and_serve()).catch_unwind().await;
            let Err(Outage(cause)) =
                served.unwrap_or_else(|_| Err(Outage("our connection to it panicked".into())));
            if !matches!(self.status.borrow().health, Health::Down) {
                let store = &self.address;
                warn(format_args!("no early data until the replay store {store} works: {cause}"));
                backoff = FIRST_BACKOFF;
            }
            self.status.send_modify(|status| status.health = Health::Down);
            sleep(backoff).await;
            backoff = MAX_BACKOFF.min(2 * backoff);
        }
    }

    async fn connect_and_serve(&self) -> Result<Infallible, Outage> {
        let (wire, driver) = dial(&self.address, self.tls.as_ref()).await?;
        // When the driver ends, each command fails. That has the cause, if the server gave one.
        let driver = async {
            driver.await;
            std::future::pending().await
        };
        tokio::select! {
            result = self.serve(wire) => result,
            never = driver => never,
        }
    }

    async fn serve(&self, wire: MultiplexedConnection) -> Result<Infallible, Outage> {
        let session = &Session::open(wire, &self.address).await?;
        self.learn(session.poll(self.witness()).await?);
        if matches!(self.status.borrow().health, Health::Down) {
            // At the level of the outage, so that whoever sees the one sees the other.
            warn(format_args!("the replay store {} is back", self.address));
        }
        let (sender, mut requests) = mpsc::channel::<Request>(MAX_IN_FLIGHT);
        self.status.send_modify(|status| status.health = Health::Up(sender));

        let records = stream::poll_fn(|cx| requests.poll_recv(cx)).map(Ok);
        let records = records.try_for_each_concurrent(MAX_IN_FLIGHT, |request| async move {
            let (question, answer) = request;
            // The handshake may give up before, or while, the store is asked.
            if !answer.is_closed() {
                let verdict = session.record(&question, self.witness()).await?;
                if verdict == Verdict::FirstUse {
                    *lock(&self.witness) = Some(question.entry);
                }
                let _ = answer.send(verdict);
            }
            Ok(())
        });
        tokio::select! {
            result = records => Err(result.err().unwrap_or_else(Outage::closed)),
            result = self.keep_polling(session) => result,
        }
    }

    async fn keep_polling(&self, session: &Session) -> Result<Infallible, Outage> {
        loop {
            sleep(POLL_INTERVAL).await;
            self.learn(session.poll(self.witness()).await?);
        }
    }

    /// One of an earlier epoch is expected to be gone.
    fn witness(&self) -> Option<Witness> {
        let identity = self.status.borrow().identity;
        lock(&self.witness).filter(|witness| Some(witness.store) == identity)
    }

    fn learn(&self, identity: StoreIdentity) {
        let mut before = None;
        self.status.send_modify(|status| before = status.identity.replace(identity));
        let store = &self.address;
        match before {
            Some(before) if before.name != identity.name => warn(format_args!(
                "the replay store {store} has restarted or failed over; earlier tickets resume \
                 without early data"
            )),
            Some(before) if before.epoch != identity.epoch => warn(format_args!(
                "the replay store {store} may have lost entries; earlier tickets get no early \
                 data for 24 s"
            )),
            _ => {}
        }
    }
}
