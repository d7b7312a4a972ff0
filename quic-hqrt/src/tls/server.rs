//! A server's TLS context.

use std::path::Path;
use std::sync::Arc;

use boring::error::ErrorStack;
use boring::ssl::{AlpnError, Ssl, SslContext, SslSessionCacheMode};
use boringssl_patches::ContextExt;

use super::replay_check::StoreHook;
use super::{Identity, TlsOptions};
use crate::resumption::TICKET_LIFETIME;
use crate::{ReplayStore, SetupError, TicketKeys};

pub(crate) struct ServerTls {
    context: SslContext,
    pub(crate) keys: TicketKeys,
}

impl ServerTls {
    pub(crate) fn new(
        options: &TlsOptions,
        key_log: Option<&Path>,
        identity: &Identity,
        keys: TicketKeys,
        store: Arc<dyn ReplayStore>,
    ) -> Result<Self, SetupError> {
        let mut context = options.context(key_log)?;
        identity.install(&mut context).map_err(SetupError::tls)?;
        context.set_session_cache_mode(SslSessionCacheMode::OFF);
        context.set_ticket_lifetime(TICKET_LIFETIME);
        context.set_ticket_keys(keys.source()).map_err(SetupError::tls)?;
        context.set_replay_hook(StoreHook(store)).map_err(SetupError::tls)?;

        let ours = options.alpn_list()?;
        context.set_alpn_select_callback(move |_, offered| {
            let shared = |wanted| protocols(offered).find(|protocol| *protocol == wanted);
            protocols(&ours).find_map(shared).ok_or(AlpnError::ALERT_FATAL)
        });
        Ok(Self { context: context.build(), keys })
    }

    pub(crate) fn accept(&self) -> Result<Ssl, ErrorStack> {
        Ssl::new(&self.context)
    }
}

fn protocols(mut list: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = list.split_first()?;
        let protocol;
        (protocol, list) = rest.split_at_checked(usize::from(*length))?;
        Some(protocol)
    })
}
