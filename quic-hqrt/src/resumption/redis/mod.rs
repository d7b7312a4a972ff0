//! PLACEHOLDER, to be rewritten.
#![allow(missing_docs, dead_code)]
mod address;
#[cfg(test)]
mod fuzzing;
use self::address::Address;
use crate::*;
pub struct RedisReplayStore(Address);
impl RedisReplayStore {
    pub fn new(url: &str, _: &Trust) -> Result<Self, SetupError> {
        Address::parse(url).map(Self)
    }
    pub fn with_capacity(self, _: usize) -> Self {
        self
    }
    pub async fn start(&self) {}
    pub fn is_up(&self) -> bool {
        false
    }
}
impl ReplayStore for RedisReplayStore {
    fn put(&self, _: &TicketSecret, _: std::time::SystemTime) -> Option<SecretId> {
        None
    }
    fn take(&self, _: SecretId) -> Taking {
        Box::pin(async { Verdict::Unavailable })
    }
}
impl std::fmt::Display for RedisReplayStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
