//! One query and its answer over QUIC (RFC 9250), with nothing behind the server.

use anyhow::{Context, ensure};
use hickory_proto::op::{Message, MessageType, OpCode, Query};
use hickory_proto::rr::rdata::A;
use hickory_proto::rr::{Name, RData, Record, RecordType};
use quic_hqrt::{Connection, Endpoint, RecvStream};

pub(super) const ALPN: [&str; 1] = ["doq"];

pub(super) async fn serve(endpoint: Endpoint) {
    while let Some(connection) = endpoint.accept().await {
        // The client fails if the answer stays missing.
        tokio::spawn(answer_all(connection));
    }
}

async fn answer_all(connection: Connection) -> anyhow::Result<()> {
    loop {
        let (mut send, mut receive) = connection.accept_bi().await?.assume_replay_safe();
        let mut answer = Message::new(0, MessageType::Response, OpCode::Query);
        answer.queries = read(&mut receive).await?.queries;
        answer.answers.push(Record::from_rdata(name()?, 300, RData::A(A::new(192, 0, 2, 1))));
        send.write_chunk(framed(&answer)?).await?;
        send.finish()?;
    }
}

pub(super) async fn ask(connection: &Connection) -> anyhow::Result<()> {
    let mut query = Message::new(0, MessageType::Query, OpCode::Query);
    query.queries.push(Query::query(name()?, RecordType::A));
    let (mut send, mut receive) = connection.open_bi().await?;
    send.write_chunk(framed(&query)?).await?;
    send.finish()?;
    ensure!(read(&mut receive).await?.answers.len() == 1, "the answer has no record");
    Ok(())
}

fn name() -> anyhow::Result<Name> {
    Ok(Name::from_ascii("www.example.test.")?)
}

fn framed(message: &Message) -> anyhow::Result<Vec<u8>> {
    let bytes = message.to_vec()?;
    Ok([&u16::try_from(bytes.len())?.to_be_bytes(), &bytes[..]].concat())
}

async fn read(stream: &mut RecvStream) -> anyhow::Result<Message> {
    let bytes = stream.read_to_end(u16::MAX.into()).await?;
    Ok(Message::from_vec(bytes.get(2..).context("the message is cut short")?)?)
}
