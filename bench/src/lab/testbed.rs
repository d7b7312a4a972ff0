//! Where trials take place: in memory in virtual time, or on loopback behind a relay.

use std::time::Instant;

use link_emulator::{Captured, Network, Path, Relay};
use quic_hqrt::http3::ClientBuilder;
use quic_hqrt::messages::{Dialing, Listener, Transport};
use quic_hqrt::{ClientConfig, Connecting, Endpoint, ServerConfig};
use tokio::runtime::{Builder, Runtime};

use super::virtual_time;
use crate::scheme::{ANY_PORT, HOST};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Time {
    Virtual,
    Real,
}

pub(super) enum Testbed {
    Virtual(Network),
    /// The relay comes with the server.
    Real(Option<Relay>),
}

impl Testbed {
    /// Virtual time stays with the thread, so give each testbed a thread of its own.
    pub(super) fn new(time: Time) -> std::io::Result<(Self, Runtime)> {
        if time == Time::Real {
            return Ok((Self::Real(None), Builder::new_current_thread().enable_all().build()?));
        }
        let network = Network::new(Path::default());
        let runtime = virtual_time::runtime(&network)?;
        runtime.block_on(async { quic_hqrt::clock::follow_tokio() });
        Ok((Self::Virtual(network), runtime))
    }

    pub(super) fn now(&self) -> Instant {
        match self {
            Self::Virtual(_) => tokio::time::Instant::now().into_std() + virtual_time::uncharged(),
            Self::Real(_) => Instant::now(),
        }
    }

    pub(super) fn endpoint(&mut self, config: ServerConfig) -> anyhow::Result<Endpoint> {
        if let Self::Virtual(network) = self {
            return Ok(Endpoint::server_on(config, network.server_socket())?);
        }
        let endpoint = Endpoint::server(config, ANY_PORT)?;
        *self = Self::Real(Some(Relay::start(endpoint.local_address(), Path::default())?));
        Ok(endpoint)
    }

    pub(super) fn listener(
        &mut self,
        transport: Transport,
        config: ServerConfig,
    ) -> anyhow::Result<Listener> {
        if let Self::Virtual(network) = self {
            return Ok(Listener::on(transport, config, network.server_socket())?);
        }
        let listener = Listener::bind(transport, config, ANY_PORT)?;
        *self = Self::Real(Some(Relay::start(listener.local_address(), Path::default())?));
        Ok(listener)
    }

    pub(super) fn route(&self, client: ClientBuilder) -> ClientBuilder {
        match self {
            Self::Virtual(network) => client
                .endpoint(Endpoint::client_on(network.client_socket()))
                .resolve(HOST, 443, [Network::SERVER]),
            Self::Real(relay) => client.resolve(HOST, 443, relay.iter().map(Relay::address)),
        }
    }

    pub(super) fn connect(&self, config: &ClientConfig) -> Connecting {
        match self {
            Self::Virtual(network) => {
                Endpoint::client_on(network.client_socket()).connect(config, Network::SERVER, HOST)
            }
            Self::Real(relay) => {
                Connecting::dial(config, HOST, 443).addresses(relay.iter().map(Relay::address))
            }
        }
    }

    pub(super) fn dial(&self, dialing: Dialing) -> Dialing {
        match self {
            Self::Virtual(network) => dialing.through(network.client_socket(), Network::SERVER),
            Self::Real(relay) => dialing.addresses(relay.iter().map(Relay::address)),
        }
    }

    pub(super) fn set_path(&self, path: Path) {
        match self {
            Self::Virtual(network) => network.set_path(path),
            Self::Real(relay) => relay.iter().for_each(|relay| relay.set_path(path.clone())),
        }
    }

    /// What has been sent since the last call.
    pub(super) fn take_capture(&self) -> Vec<Captured> {
        match self {
            Self::Virtual(network) => (network.captured(), network.start_capture()).0,
            Self::Real(relay) => {
                relay.iter().flat_map(|relay| (relay.captured(), relay.start_capture()).0).collect()
            }
        }
    }
}
