//! A peer that speaks `hqrt-dgram/2`. Its message is delivered once, and each repeat gets the status.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytes::Bytes;
use quic_hqrt::messages::Channel;
use quic_hqrt::{DatagramError, EarlyDataReason};
use tokio::sync::watch;

use super::ledger::{Progress, Record};
use super::peer::Peer;
use crate::dgram::wire::{Request, Status};

pub(super) async fn relay(peer: &Peer, channel: &Channel) -> anyhow::Result<()> {
    let first = channel.recv().await?;
    // A copy of a flight never finishes its handshake, so waiting is safe where the ledger is not.
    let early = first.is_early()
        && !peer.service.options.confirm
        && peer.service.ledger().covers(Duration::ZERO, Instant::now());
    let first = if early { first.assume_replay_safe() } else { first.confirmed().await? };
    let request = Request::decode(first).context("the message has a bad header")?;
    let (id, wants_reply) = (request.id, request.wants_reply);
    let mut progress = begin(peer, request, early);
    progress.mark_changed();

    loop {
        let is_repeat = tokio::select! {
            biased;
            Ok(()) = progress.changed() => false,
            repeat = channel.recv() => {
                let repeat = Request::decode(repeat?.assume_replay_safe());
                ensure!(repeat.is_some_and(|repeat| repeat.id == id), "a second message came");
                true
            }
        };
        let status = progress.borrow_and_update().clone();
        let status = match status {
            None => continue,
            // The reply will say so too.
            Some(Status::Delivered) if wants_reply && !is_repeat => continue,
            Some(Status::Replied(_) | Status::ReplyLost(_)) if !wants_reply => Status::Delivered,
            Some(status) => status,
        };
        report(peer, channel, &status).await?;
    }
}

async fn report(peer: &Peer, channel: &Channel, status: &Status) -> Result<(), DatagramError> {
    match (channel.send(status.encode()).await, status) {
        (Err(DatagramError::TooLarge(limit)), Status::Replied(reply)) => {
            let why = format!("it is larger than the limit of {} bytes", limit.saturating_sub(1));
            peer.log_failed_reply(reply.len(), &format!("a reply was dropped: {why}"));
            channel.send(Status::ReplyLost(why).encode()).await
        }
        (result, _) => result,
    }
}

/// Starts the delivery, unless another connection has started it or may have.
fn begin(peer: &Peer, request: Request, early: bool) -> watch::Receiver<Option<Status>> {
    let (Request { id, refused_age, message, .. }, options) = (request, &peer.service.options);
    let (progress, receiver) = watch::channel(None);
    let in_doubt = |why: &str| {
        peer.log_message(message.len(), early, Some(why));
        watch::channel(Some(Status::InDoubt(why.into()))).1
    };
    let may_come_twice = early || (refused_age.is_some() && !options.confirm);
    if may_come_twice {
        let (mut ledger, now) = (peer.service.ledger(), Instant::now());
        let was_replayed = peer.handshake.early_data_reason == Some(EarlyDataReason::Replay);
        match ledger.find(&id) {
            Record::Open(receiver) => return receiver,
            Record::Closed => return in_doubt("it came before, and its outcome is forgotten"),
            Record::Absent if was_replayed && options.server.shares_replay_store() => {
                return in_doubt("another node may have accepted a copy of its flight");
            }
            Record::Absent if !ledger.covers(refused_age.unwrap_or_default(), now) => {
                return in_doubt("it was first sent before the server's records begin");
            }
            Record::Absent => ledger.open(id, progress.clone(), now),
        }
    }
    // It outlives this connection if another waits for the same message.
    let peer = peer.clone();
    tokio::spawn(async move {
        let last = match peer.service.options.forward {
            Some(service) => forward(&peer, service, message, early, &progress).await,
            None => {
                peer.log_message(message.len(), early, None);
                Status::Replied(message)
            }
        };
        progress.send_replace(Some(last));
        if may_come_twice {
            progress.closed().await;
            peer.service.ledger().close(&id);
        }
    });
    receiver
}

/// Gives the last status. The socket lasts until the reply comes, or nobody waits for it.
async fn forward(
    peer: &Peer,
    service: SocketAddr,
    message: Bytes,
    early: bool,
    progress: &Progress,
) -> Status {
    let sent = async {
        let socket = peer.connect(service).await?;
        socket.send(&message).await.map(|()| socket)
    };
    let sent = sent.await.map_err(|error| error.to_string());
    peer.log_message(message.len(), early, sent.as_ref().err().map(String::as_str));
    let socket = match sent {
        Ok(socket) => socket,
        Err(why) => return Status::NotDelivered(why),
    };
    let wait = async {
        socket.was_accepted().await?;
        progress.send_replace(Some(Status::Delivered));
        progress.closed().await;
        Ok(Status::ReplyLost("nobody waited for it".into()))
    };
    let last = tokio::select! {
        biased;
        reply = socket.next_reply() => reply.map(Status::Replied),
        last = wait => last,
        () = peer.account.shed() => Ok(Status::ReplyLost("the server was overloaded".into())),
    };
    last.unwrap_or_else(|error| {
        let why = format!("the service does not answer: {error}");
        peer.log_failed_reply(0, &why);
        Status::NotDelivered(why)
    })
}
