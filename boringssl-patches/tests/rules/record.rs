//! What libssl's callbacks report, kept with each connection.

use std::collections::VecDeque;
use std::sync::{LazyLock, Mutex, MutexGuard};

use boring::ex_data::Index;
use boring::ssl::{Ssl, SslContext, SslRef, SslSession};
use boring_sys::ssl_encryption_level_t as Level;

use crate::messages::Message;

pub(crate) type Flight = VecDeque<(Level, Message)>;

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) sent: Vec<Message>,
    pub(crate) alert: Option<u8>,
    pub(crate) tickets: Vec<SslSession>,
    pub(crate) flight: Flight,
    /// A message of over 16 kB comes in pieces.
    pub(crate) unsplit: Vec<u8>,
    pub(crate) early_secret: Option<Vec<u8>>,
}

static RECORD: LazyLock<Index<Ssl, Mutex<Record>>> = LazyLock::new(|| Ssl::new_ex_index().unwrap());

/// A new connection that keeps a [`Record`].
pub(crate) fn recorded(context: &SslContext) -> Ssl {
    let mut ssl = Ssl::new(context).unwrap();
    ssl.set_ex_data(*RECORD, Mutex::default());
    ssl
}

pub(crate) fn record_of(ssl: &SslRef) -> MutexGuard<'_, Record> {
    ssl.ex_data(*RECORD).unwrap().lock().unwrap()
}
