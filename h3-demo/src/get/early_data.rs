//! `--require-pq-0rtt`.

use http::{Method, StatusCode};
use quic_hqrt::http3::Response;
use quic_hqrt::{EarlyData, EarlyDataReason};

use super::failure::{Code, Failure};

/// A request that can never pass is not sent, since it would have its effect and then fail.
pub(super) fn check_request(method: &Method) -> Result<(), Failure> {
    match method.is_safe() {
        true => Ok(()),
        false => Err(failure(&format!("{method} never goes as early data, so it was not sent"))),
    }
}

/// Only a connection's first request can be early. A later one passes if the connection does.
pub(super) fn check_response(response: &Response, is_new_connection: bool) -> Result<(), Failure> {
    let handshake = response.handshake();
    if handshake.early_data != EarlyData::Accepted {
        let reason = handshake.early_data_reason;
        let advice = match reason {
            Some(EarlyDataReason::NoTicket) => "; run twice with the same --ssl-sessions FILE",
            _ => "",
        };
        let reason = reason.map_or(String::new(), |reason| format!(" ({reason})"));
        Err(failure(&format!("early data was {}{reason}{advice}", handshake.early_data.as_str())))
    } else if !handshake.has_post_quantum_early_data() {
        Err(failure("the early data went on a classical ticket"))
    } else if response.status() == StatusCode::TOO_EARLY {
        Err(failure("the server answered 425 Too Early"))
    } else if is_new_connection && !response.was_early() {
        Err(failure("the request was sent again after a 425, or did not fit in the first flight"))
    } else {
        Ok(())
    }
}

fn failure(reason: &str) -> Failure {
    Code::NoPostQuantumEarlyData.because()(format!("no post-quantum 0-RTT: {reason}"))
}
