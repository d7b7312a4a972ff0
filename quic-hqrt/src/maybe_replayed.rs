//! The type that early data comes in.

use std::fmt::Debug;

use futures_util::future::BoxFuture;

use crate::{ConnectionError, Handshake};

/// Something that came, or will go, as early data.
///
/// An attacker can delay a copy of a first flight until the client has sent its data again (H17). So
/// early data may be acted on twice, and the application has to say whether that is harmless.
#[derive(Debug)]
#[must_use]
pub struct MaybeReplayed<T> {
    value: T,
    /// `None` if the handshake had finished.
    unconfirmed: Option<Box<dyn Confirms>>,
}

/// A connection of any transport, whose handshake may be unfinished.
pub(crate) trait Confirms: Debug + Send + Sync + 'static {
    fn confirmation(&self) -> BoxFuture<'_, Result<Handshake, ConnectionError>>;
}

impl<T> MaybeReplayed<T> {
    pub(crate) fn new(value: T, connection: &(impl Confirms + Clone), is_early: bool) -> Self {
        Self { value, unconfirmed: is_early.then(|| Box::new(connection.clone()) as _) }
    }

    /// Whether this was obtained before the handshake finished. If not, it is no replay.
    pub fn is_early(&self) -> bool {
        self.unconfirmed.is_some()
    }

    /// Waits for the handshake, which a replay never finishes.
    ///
    /// # Errors
    /// If the handshake fails, as that of a replay does.
    ///
    /// # Cancel safety
    /// Dropping the future drops the value.
    pub async fn confirmed(self) -> Result<T, ConnectionError> {
        if let Some(connection) = &self.unconfirmed {
            connection.confirmation().await?;
        }
        Ok(self.value)
    }

    /// Unwraps the value at once. For data that does no harm if it is acted on twice.
    pub fn assume_replay_safe(self) -> T {
        self.value
    }
}
