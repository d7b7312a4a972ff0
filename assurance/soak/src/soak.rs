//! The state that every task of a run shares.

use std::sync::Arc;

use crate::attacker::Attacker;
use crate::fleet::Fleet;
use crate::ledger::Ledger;

pub(crate) struct Soak {
    pub(crate) fleet: Fleet,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) attacker: Arc<Attacker>,
    pub(crate) is_sabotaged: bool,
}
