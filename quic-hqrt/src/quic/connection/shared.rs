//! The lock around a connection's state, and how handles wait for it to change.

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use tokio::sync::Notify;

use super::state::{Event, State};
use crate::budget::Account;
use crate::sync::lock;
use crate::{Limits, Socket};

/// What a connection's driver and handles share. Only `state` changes.
pub(crate) struct Shared {
    state: Mutex<State>,
    events: [Notify; Event::ALL.len()],
    pub(crate) limits: Arc<Limits>,
    pub(crate) account: Account,
    pub(crate) has_qlog: bool,
    pub(crate) first_socket: Weak<dyn Socket>,
}

/// Keeps a connection open. When the last clone is dropped, it delivers what was finished and closes.
#[derive(Clone)]
pub(crate) struct ConnectionRef(Arc<CloseOnDrop>);

struct CloseOnDrop(Arc<Shared>);

impl ConnectionRef {
    pub(crate) fn new(
        state: State,
        limits: Arc<Limits>,
        has_qlog: bool,
        first_socket: &Arc<dyn Socket>,
    ) -> Self {
        Self(Arc::new(CloseOnDrop(Arc::new(Shared {
            account: state.buffers.account.clone(),
            state: Mutex::new(state),
            events: Default::default(),
            limits,
            has_qlog,
            first_socket: Arc::downgrade(first_socket),
        }))))
    }

    /// A reference that does not keep the connection open.
    pub(crate) fn shared(&self) -> Arc<Shared> {
        self.0.0.clone()
    }
}

impl Deref for ConnectionRef {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0.0
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close_when_delivered(0);
    }
}

impl Shared {
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Calls `check` now and after each `event`, until it gives something.
    pub(crate) async fn wait<T>(
        &self,
        event: Event,
        mut check: impl FnMut(&mut State) -> Option<T>,
    ) -> T {
        loop {
            let notified = {
                let mut state = self.lock();
                if let Some(value) = check(&mut state) {
                    return value;
                }
                state.awaited |= event.bit();
                self.events[event as usize].notified()
            };
            notified.await;
        }
    }

    /// Wakes the handles whose events have happened.
    pub(super) fn notify(&self, state: &mut State) {
        for event in Event::ALL {
            if state.awaited & event.bit() != 0 && state.has_happened(event) {
                state.awaited &= !event.bit();
                self.events[event as usize].notify_waiters();
            }
        }
    }

    pub(crate) fn close_when_delivered(&self, code: u64) {
        let mut state = self.lock();
        state.commands.closing_code.get_or_insert(code);
        state.uncork();
        state.wake_driver();
    }
}
