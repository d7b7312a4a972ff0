//! A store of ticket secrets that the test controls.

use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;
use std::time::SystemTime;

use boring::ssl::SslRef;
use boringssl_patches::{SecretId, StoreHook, TicketSecret, Verdict};

#[derive(Default)]
pub(crate) struct State {
    name: u8,
    /// In the order of their issue. `None` is a secret that was erased.
    pub(crate) secrets: Vec<Option<TicketSecret>>,
    pub(crate) expiries: Vec<SystemTime>,
    /// How often it was asked for a secret.
    pub(crate) takes: usize,
    /// Overrides the honest answer.
    pub(crate) answer: Option<Poll<Verdict>>,
    pub(crate) refuses_secrets: bool,
    pub(crate) never_erases: bool,
}

#[derive(Clone)]
pub(crate) struct Store(Arc<Mutex<State>>);

impl Store {
    pub(crate) fn new(name: u8) -> Self {
        Self(Arc::new(Mutex::new(State { name, ..State::default() })))
    }

    /// One for each test. It erases nothing, so that tests of other rules can use a ticket often.
    pub(crate) fn lenient() -> Self {
        thread_local!(static STORE: Store = Store::new(0));
        let store = STORE.with(Self::clone);
        store.state().never_erases = true;
        store
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Whether it still has the secret of the ticket of this number.
    pub(crate) fn holds(&self, number: usize) -> bool {
        self.state().secrets[number].is_some()
    }

    pub(crate) fn secret(&self, number: usize) -> [u8; 32] {
        *self.state().secrets[number].as_ref().unwrap().expose()
    }
}

impl StoreHook for Store {
    fn put(&self, secret: &TicketSecret, expires_at: SystemTime) -> Option<SecretId> {
        let mut state = self.state();
        if state.refuses_secrets {
            return None;
        }
        let mut id = [state.name; 12];
        id[4..].copy_from_slice(&(state.secrets.len() as u64).to_be_bytes());
        state.secrets.push(Some(secret.clone()));
        state.expiries.push(expires_at);
        Some(id)
    }

    fn take(&self, _: &mut SslRef, id: SecretId) -> Poll<Verdict> {
        let state = &mut *self.state();
        state.takes += 1;
        if let Some(answer) = &state.answer {
            return answer.clone();
        } else if id[0] != state.name {
            return Poll::Ready(Verdict::OtherStore);
        }
        let slot = &mut state.secrets[u64::from_be_bytes(*id.last_chunk().unwrap()) as usize];
        let secret = if state.never_erases { slot.clone() } else { slot.take() };
        Poll::Ready(secret.map_or(Verdict::Duplicate, Verdict::FirstUse))
    }
}
