//! How a server sets up the connection of a client that it has admitted.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use boringssl_patches::ConnectionExt;
use quiche::{Addresses, ConnectionId, RetryConnectionIds};

use super::acceptor::Admission;
use super::backlog::Incoming;
use crate::config::ServerSettings;
use crate::qlog::QlogFile;
use crate::quic::connection::{ConnectionRef, Driver, Server, State};
use crate::quic::routing::{PreferredAddresses, Registration};
use crate::sync::lock;

pub(super) async fn run_connection(
    registration: Registration,
    admission: Box<Admission>,
    local_ip: Option<IpAddr>,
    preferred: Arc<Mutex<PreferredAddresses>>,
) {
    // Setting up in a function of its own keeps quiche's 9 kB out of this task's state.
    if let Some(driver) = start(registration, *admission, local_ip, &preferred).map(Driver::run) {
        driver.await;
    }
}

fn start(
    mut registration: Registration,
    admission: Admission,
    local_ip: Option<IpAddr>,
    preferred: &Mutex<PreferredAddresses>,
) -> Option<Driver<Server>> {
    let Admission { first_id: (peer, first_id), incoming, slots } = admission;
    let Incoming { config, retried_from, last_rtt, accept_queue, .. } = incoming;
    let server = &*config;
    let bound = registration.bound().local;
    let addresses =
        Addresses { local: local_ip.map_or(bound, |ip| SocketAddr::new(ip, bound.port())), peer };
    let id = registration.add_id();
    let reset_token = Server::stateless_reset_token(server, &id, &registration);
    let original_id = ConnectionId::from_ref(retried_from.as_deref().unwrap_or(&first_id));
    let retry = RetryConnectionIds {
        original_destination_cid: &original_id,
        retry_source_cid: &ConnectionId::from_ref(&first_id),
    };

    let quic = server.tls.accept().ok().and_then(|ssl| {
        let (id, retry) = (ConnectionId::from_ref(&id), retried_from.is_some().then_some(retry));
        let mut quic = quiche::Connection::accept_with_ssl(
            ssl,
            &id,
            reset_token,
            retry,
            addresses,
            &server.quic.quiche,
        )
        .map(Box::new)
        .ok()?;
        // H15. quiche has just set a constant.
        quic.ssl().set_quic_early_data_context(&server.early_data_context).ok()?;
        server.quic.apply(&mut quic, last_rtt).ok()?;
        advertise_preferred_address(
            &mut quic,
            addresses.local,
            &mut registration,
            server,
            preferred,
        )
        .ok()?;
        Some(quic)
    });
    let Some(mut quic) = quic else {
        tracing::error!("cannot set up a connection for {peer}");
        return None;
    };

    if last_rtt.is_some() {
        quic.mark_address_validated();
    }

    let qlog = server
        .quic
        .qlog_dir
        .as_ref()
        .map(|folder| QlogFile::attach(&mut quic, folder, &original_id));
    if retried_from.is_some() {
        // quiche leaves these out, and without them a server's log does not show the Retry.
        quic.log_custom("quic:parameters_set", || {
            serde_json::json!({
                "initiator": "local",
                "original_destination_connection_id": format!("{original_id:?}"),
                "retry_source_connection_id": format!("{:?}", ConnectionId::from_ref(&first_id)),
            })
        });
    }
    let state = State::new(quic, addresses, &server.limits, slots.0.account.clone());
    let (limits, socket) = (server.limits.clone(), &registration.bound().socket);
    let handle = ConnectionRef::new(state, limits, qlog.is_some(), socket);
    let shared = handle.shared();
    let role = Server::new(config, (handle, accept_queue), slots);
    Some(Driver::new(shared, role, registration, qlog, 0))
}

fn advertise_preferred_address(
    quic: &mut quiche::Connection,
    local: SocketAddr,
    registration: &mut Registration,
    server: &ServerSettings,
    preferred: &Mutex<PreferredAddresses>,
) -> quiche::Result<()> {
    let preferred = lock(preferred);
    let (sockets, address) = (preferred.sockets(), preferred.for_client_at(local));
    drop(preferred);
    sockets.into_iter().for_each(|socket| registration.also_send_from(socket));
    let Some(address) = address else { return Ok(()) };
    let id = registration.add_id();
    let reset_token = Server::stateless_reset_token(server, &id, registration);
    quic.set_preferred_address(address, &ConnectionId::from_ref(&id), reset_token)
}
