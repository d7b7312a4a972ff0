//! Messages on a stream, each after its length in two bytes (RFC 1035 §4.2.2).

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};

use super::message::{MAX_MESSAGE, Message};

pub(super) const MAX_FRAME: usize = 2 + MAX_MESSAGE;

/// How long a message that has begun may take to arrive.
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// One buffer, so that the length does not travel alone (RFC 7766 §8).
pub(super) fn frame(message: &Message) -> Vec<u8> {
    [&(message.bytes().len() as u16).to_be_bytes(), message.bytes()].concat()
}

/// The message in a whole DoQ stream, which must hold exactly one (RFC 9250 §4.3.3).
pub(super) fn only_message(stream: &[u8]) -> Result<&[u8], &'static str> {
    let early_end = "the stream ended before its message did";
    let (length, message) = stream.split_first_chunk().ok_or(early_end)?;
    match message.len().cmp(&u16::from_be_bytes(*length).into()) {
        std::cmp::Ordering::Less => Err(early_end),
        std::cmp::Ordering::Equal => Ok(message),
        std::cmp::Ordering::Greater => Err("the stream holds more than one message"),
    }
}

/// The next message, or `None` if the stream ends before one begins.
pub(super) async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<Vec<u8>>> {
    let high = match stream.read_u8().await {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        result => result?,
    };
    let rest = async {
        let length = u16::from_be_bytes([high, stream.read_u8().await?]);
        // It grows with what arrives, so a mere claim costs no memory.
        let mut message = Vec::new();
        if stream.take(length.into()).read_to_end(&mut message).await? < length.into() {
            return Err(io::Error::other("the connection ended in the middle of a message"));
        }
        Ok(Some(message))
    };
    let too_slow = |_| io::Error::other("the rest of a message took too long");
    tokio::time::timeout(READ_TIMEOUT, rest).await.map_err(too_slow)?
}
