//! A peer whose datagrams are plain messages. Each is passed on, in both directions.

use std::future::pending;

use quic_hqrt::DatagramError;
use quic_hqrt::messages::Channel;

use super::peer::Peer;

pub(super) async fn relay(peer: &Peer, channel: &Channel) -> anyhow::Result<()> {
    let options = &peer.service.options;
    let service = match options.forward {
        Some(address) => Some(peer.connect(address).await?),
        None => None,
    };
    // A QUIC client may have migrated.
    let current = || Peer { address: channel.remote_address(), ..peer.clone() };

    let inward = async {
        loop {
            let message = channel.recv().await?;
            let early = message.is_early() && !options.confirm;
            let message =
                if early { message.assume_replay_safe() } else { message.confirmed().await? };
            let error = match &service {
                Some(service) => service.send(&message).await.err().map(|error| error.to_string()),
                None => channel.send(message.clone()).await.err().map(|error| error.to_string()),
            };
            current().log_message(message.len(), early, error.as_deref());
        }
    };
    let outward = async {
        let Some(service) = &service else { return pending().await };
        loop {
            let (bytes, problem) = match service.next_reply().await {
                Ok(reply) => match channel.send(reply.clone()).await {
                    Ok(()) => continue,
                    Err(DatagramError::Connection(error)) => return Err(error.into()),
                    Err(error) => (reply.len(), format!("a reply was dropped: {error}")),
                },
                Err(error) => (0, format!("the service does not answer: {error}")),
            };
            current().log_failed_reply(bytes, &problem);
        }
    };
    tokio::select! { result = inward => result, result = outward => result }
}
